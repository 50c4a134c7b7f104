"""Memory that the ranks of one machine fill together, and find by what it is to hold."""

__all__: list[str] = []
