"""Compiling shaders, and drawing with them."""

__all__: list[str] = []
