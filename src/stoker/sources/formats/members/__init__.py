"""Samples whose fields are each a file: listed one by one, or as the members of archives."""

__all__: list[str] = []
