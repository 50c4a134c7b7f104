"""Tracing a whole scene: which device takes each block, and joining the blocks' images."""

__all__: list[str] = []
