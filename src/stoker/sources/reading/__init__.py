"""Reads any view. Rows are brought onto shelves, chunk by chunk, and gathered from there."""

__all__: list[str] = []
