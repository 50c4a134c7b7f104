"""Bytes to arrays."""

__all__: list[str] = []
