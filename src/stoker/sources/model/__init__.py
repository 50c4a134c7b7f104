"""What a source is, whatever its format: stored columns, and the samples that are made of them."""

__all__: list[str] = []
