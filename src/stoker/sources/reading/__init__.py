"""Reads any view. Chunks are loaded into buffers, and samples are gathered from there."""

__all__: list[str] = []
