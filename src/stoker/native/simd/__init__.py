"""Explicit vector code, for loops that LLVM leaves scalar. A lane is one element of a vector."""

__all__: list[str] = []
