"""Zarr stores, in versions 2 and 3."""

__all__: list[str] = []
