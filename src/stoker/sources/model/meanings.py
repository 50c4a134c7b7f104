"""What a file says that a member's numbers stand for, for when sources are put together."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from stoker.fields import Array


class RowDates(NamedTuple):
    """When some rows were taken."""

    seconds: Array  # NaN where they are missing, or were not read.
    clock: str  # Seconds can be compared only on the same one.
    show: Callable[[float], str]


class Meaning(Protocol):
    """The units, codes and coordinates in a source's first file. They are read when compared."""

    def sliced(self, indices: Sequence[Any]) -> Self:
        """After a slice, with an index for each of the member's axes."""

    def unlike(self, first: Self, *, is_cropped: bool) -> str:
        """How it differs from `first`, which it continues, if it does. Crops may lie anywhere."""

    def misordered(self, others: Sequence[Self]) -> str:
        """Which of its axes has the coordinates of one of `others` in another order, if any."""

    @property
    def is_dated(self) -> bool:
        """Whether its rows have a coordinate of dates."""

    def dates(self, rows: Array) -> RowDates | None:
        """Those of some of its column's own rows, as far as a bounded number of files tell."""
