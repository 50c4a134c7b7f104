"""Parquet, whose row groups pyarrow decodes."""

from stoker.sources.formats.parquet.source import Parquet

__all__ = ["Parquet"]
