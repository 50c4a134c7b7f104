"""What a scene is made of: blocks of octrees, and each cell's density and appearance."""

__all__: list[str] = []
