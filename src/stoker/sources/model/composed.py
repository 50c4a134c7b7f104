"""The samples and row maps that joins and concatenations are made of."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.samples import DerivedSamples, Samples

_FAR = 1 << 61  # Beyond any row.


class Chained(Samples):
    """Several sets of samples, one after the other, each with a number added to its rows."""

    def __init__(self, pieces: Sequence[Samples], shifts: Sequence[int]) -> None:
        self._pieces, self._shifts = pieces, np.array(shifts, np.int64)
        self._starts = np.cumsum([0, *map(len, pieces)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def rows(self, ids: Array) -> Array:
        return self._each(ids, lambda piece, own, _: piece.rows(own), shifted=True)

    def origins(self, ids: Array, keys: Array) -> Array | None:
        if self._pieces[0].origins(ids[:0], keys[:0]) is None:
            return None
        return self._each(ids, lambda piece, own, at: np.asarray(piece.origins(own, keys[at])))

    def origin_errors(self, ids: Array, keys: Array) -> dict[int, DataError]:
        errors: dict[int, DataError] = {}
        for number, own, places in self._by_piece(ids):
            found = self._pieces[number].origin_errors(own, keys[places])
            errors |= {int(places[at]): error for at, error in found.items()}
        return errors

    def limits(self, ids: Array) -> Ranges | None:
        def both(piece: Samples, own: Array, _: Array) -> Array:
            limits = piece.limits(own)
            return np.stack(limits, axis=1) if limits else np.tile((-_FAR, _FAR), (len(own), 1))

        return Ranges(*self._each(ids, both, shifted=True).T) if self.has_limits else None

    def describe(self) -> str:
        pieces = zip(self._pieces, self._shifts.tolist(), strict=True)
        return f"chained {[(piece.describe(), shift) for piece, shift in pieces]}"

    @property
    def ascending(self) -> bool:
        if not all(piece.ascending for piece in self._pieces):
            return False
        joints = self._starts[1:-1]
        return bool((self.rows(joints - 1) <= self.rows(joints)).all())

    @property
    def is_subset(self) -> bool:
        return any(piece.is_subset for piece in self._pieces)

    @property
    def has_limits(self) -> bool:
        return any(piece.has_limits for piece in self._pieces)

    @property
    def has_random_origins(self) -> bool:
        return any(piece.has_random_origins for piece in self._pieces)

    def _each(
        self, ids: Array, find: Callable[[Samples, Array, Array], Array], *, shifted: bool = False
    ) -> Array:
        """`find` takes a piece, some of its own ids, and their places in `ids`."""
        found = None
        for number, own, places in self._by_piece(ids):
            values = find(self._pieces[number], own, places) + self._shifts[number] * shifted
            found = np.empty((len(ids), *values.shape[1:]), np.int64) if found is None else found
            found[places] = values
        assert found is not None
        return found

    def _by_piece(self, ids: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each piece that has any: its number, its own ids, and their places in `ids`."""
        numbers = self._starts.searchsorted(ids, side="right") - 1
        order = numbers.astype(np.min_scalar_type(len(self._pieces))).argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[places[0]]) if len(places) else 0
            yield number, ids[places] - self._starts[number], places


class Through(DerivedSamples):
    """The rows that a column's row map gives for those of `first`."""

    def __init__(self, first: Samples, row_map: Samples) -> None:
        super().__init__(row_map)
        self._first = first

    def __len__(self) -> int:
        return len(self._first)

    def parent_ids(self, ids: Array) -> Array:
        return self._first.rows(ids)

    def limits(self, ids: Array) -> Ranges | None:
        rows = self._first.rows(ids)
        return limits_through(self.parent, rows, self._first.limits(ids))

    def describe(self) -> str:
        return f"{self._first.describe()}; through ({self.parent.describe()})"

    @property
    def ascending(self) -> bool:
        return self._first.ascending and self.parent.ascending

    @property
    def has_limits(self) -> bool:
        return self._first.has_limits or self.parent.has_limits


class OwnRows(DerivedSamples):
    """Samples that keep their patches, in a table that has a row for each of them."""

    def rows(self, ids: Array) -> Array:
        return ids

    def limits(self, ids: Array) -> Ranges | None:
        return None

    def describe(self) -> str:
        return f"{self.parent.describe()}; as rows"

    @property
    def ascending(self) -> bool:
        return True

    @property
    def has_limits(self) -> bool:
        return False


def limits_through(row_map: Samples, rows: Array, limits: Ranges | None) -> Ranges | None:
    """The limits of samples at some of a table's `rows`, in the rows that `row_map` gives."""
    own = row_map.limits(rows) if row_map.has_limits else None
    if limits is None:
        return own
    # A window holds only neighbours, which are neighbours in every column.
    shift = row_map.rows(rows) - rows
    first, end = limits.first + shift, limits.end + shift
    return (
        Ranges(np.maximum(first, own.first), np.minimum(end, own.end))
        if own
        else Ranges(first, end)
    )
