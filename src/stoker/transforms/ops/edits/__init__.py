"""Transforms that edit a floating-point copy of each sample in place."""

__all__: list[str] = []
