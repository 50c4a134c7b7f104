"""The transforms that users name."""

__all__: list[str] = []
