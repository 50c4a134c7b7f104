"""Where bytes lie, and how to get them. Nothing here knows what the bytes mean."""

__all__: list[str] = []
