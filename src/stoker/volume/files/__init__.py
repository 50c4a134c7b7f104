"""A scene on disk, in boxm2's format."""

__all__: list[str] = []
