"""The worker pool, the ring of leased slots and the budgeted cache that every product shares."""

__all__: list[str] = []
