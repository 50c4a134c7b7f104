"""A scene for other programs: as a mesh, or as points."""

__all__: list[str] = []
