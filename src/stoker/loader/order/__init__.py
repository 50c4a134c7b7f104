"""All the arithmetic that checkpoints replay. Its results must never change."""

__all__: list[str] = []
