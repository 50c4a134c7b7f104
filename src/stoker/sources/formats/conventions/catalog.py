"""What a listing of a file shows."""

from typing import NamedTuple


class Entry(NamedTuple):
    """One variable of a file."""

    path: str
    shape: tuple[int, ...] | None
    kind: str
    storage: str
    has_values: bool
