"""What is computed from a window, and the code that computes it on the host and on devices."""

__all__: list[str] = []
