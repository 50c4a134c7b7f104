"""Sources: where samples lie, and how to read them into given memory."""

__all__: list[str] = []
