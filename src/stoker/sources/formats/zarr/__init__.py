"""Zarr stores of versions 2 and 3. zarr-python reads their metadata, and what kernels cannot."""

from stoker.sources.formats.zarr.source import Zarr

__all__ = ["Zarr"]
