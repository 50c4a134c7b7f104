"""Turns a field's transforms into as few stages as their order allows."""

__all__: list[str] = []
