"""Numba as Stoker uses it: safely cached kernels, raw memory access, and GIL-free programs."""

__all__: list[str] = []
