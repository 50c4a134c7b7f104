"""Resizing, and the geometry of images whose sizes vary, in one pass from source to batch."""

__all__: list[str] = []
