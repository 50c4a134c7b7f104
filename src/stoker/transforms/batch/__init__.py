"""Steps that work on one whole batch, across its fields."""

__all__: list[str] = []
