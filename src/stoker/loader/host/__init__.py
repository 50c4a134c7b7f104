"""Fills batches in host memory, on worker threads, ahead of the consumer."""

__all__: list[str] = []
