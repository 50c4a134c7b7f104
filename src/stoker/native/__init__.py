"""Tools to write kernels, which are Python functions that Numba compiles to run without the GIL."""

__all__: list[str] = []
