"""Arrays that each have a shape of their own, and padding them into batches."""

__all__: list[str] = []
