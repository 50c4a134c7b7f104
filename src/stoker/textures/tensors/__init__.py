"""Tensors in textures: where their bytes lie, and moving them to and from the host."""

__all__: list[str] = []
