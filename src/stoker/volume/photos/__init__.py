"""Photographs with their cameras, and the files that they are read from."""

__all__: list[str] = []
