"""What is computed from a window, and the engines that compute it on the host and on devices."""

__all__: list[str] = []
