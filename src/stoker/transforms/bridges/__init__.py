"""Other libraries' transforms: translated into Stoker's, or run a sample at a time."""

__all__: list[str] = []
