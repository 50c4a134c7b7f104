"""Where rows come from: files, databases and programs, put in order and merged."""

__all__: list[str] = []
