"""What a loader did or would do, in figures and advice."""

__all__: list[str] = []
