"""The disk cache behind `cache=`: runs of bytes, each in a file, and a ledger that lists them."""

__all__: list[str] = []
