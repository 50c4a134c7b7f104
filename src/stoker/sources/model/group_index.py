"""Where the rows of a part lie that only its format's library decodes, a row group at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from stoker.fields import Array
from stoker.io.objects import Objects

# Gives the stored bytes of an object, from an offset and of a size.
ReadBytes: TypeAlias = Callable[[int, int], bytes | Array]


class Flaw(NamedTuple):
    """Rows that have no value, although their neighbours do."""

    rows: Array  # Sorted.
    cause: str


class DecodedRows(NamedTuple):
    """Some consecutive rows of a row group."""

    values: Array  # The rows; or if they vary in length, their bytes back to back.
    bounds: Array | None = None  # Where each variable-length row starts, then the last one's end.
    flaws: Sequence[Flaw] = ()

    @property
    def row_count(self) -> int:
        return len(self.values) if self.bounds is None else len(self.bounds) - 1


class GroupIndex(NamedTuple):
    """A part's row groups, which may differ in length. Many threads decode them at once."""

    library: str  # Its name, for messages.
    objects: Objects
    extents: Array  # An `EXTENT` for each group.
    starts: Array  # The first row of each, then the number of rows.
    row_sizes: Array  # About how many bytes a decoded row of each has.
    # Gives the rows of a group, a few megabytes at a time, or raises `DataError`.
    decode: Callable[[int, ReadBytes], Iterator[DecodedRows]]
    # What a variable-length row's bytes are in a batch, such as a str.
    to_value: Callable[[memoryview], Any] | None = None
