"""What a source's methods do: most make a new view of the same stored data."""

__all__: list[str] = []
