"""What a file says that a member's numbers stand for, for when sources are put together."""

from collections.abc import Sequence
from typing import Any, Protocol, Self


class Meaning(Protocol):
    """The units, codes and coordinates in a source's first file. They are read when compared."""

    def sliced(self, indices: Sequence[Any]) -> Self:
        """After a slice, with an index for each of the member's axes."""

    def unlike(self, first: Self, *, is_cropped: bool) -> str:
        """How it differs from `first`, which it continues, if it does. Crops may lie anywhere."""

    def misordered(self, others: Sequence[Self]) -> str:
        """Which of its axes has the coordinates of one of `others` in another order, if any."""
