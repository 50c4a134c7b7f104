"""One module for each format. A format says where its data lies, and reads none of it."""

__all__: list[str] = []
