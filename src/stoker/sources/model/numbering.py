"""A number for each row or sample, such as that of its file, held as runs of equal numbers."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array


class Numbering(NamedTuple):
    """Numbers that count from 0 and leave none out."""

    starts: Array  # Where each run starts, and then where the last one ends.
    numbers: Array | None = None  # Of each run. None counts the runs.

    @classmethod
    def of(cls, pieces: Iterable[Array]) -> "Numbering":
        """Equal values get one number, in sorted order. A value may be a row of integers."""
        starts, values, count = [], list[Array](), 0
        for piece in pieces:
            before = values[-1][-1:] if values else piece[:1]
            differs = piece != np.concatenate([before, piece[:-1]])
            differs = differs.reshape(len(piece), -1).any(axis=1)
            differs[0] |= not values
            if differs.any():
                starts.append(count + np.flatnonzero(differs))
                values.append(piece[differs])
            count += len(piece)
        joined = np.concatenate(values)
        numbers = np.unique(joined, return_inverse=True, axis=0 if joined.ndim > 1 else None)[1]
        counts_runs = np.array_equal(numbers.ravel(), np.arange(len(joined)))
        return cls(np.concatenate([*starts, [count]]), None if counts_runs else numbers.ravel())

    @classmethod
    def chained(cls, numberings: Sequence["Numbering"]) -> "Numbering":
        """One after the other, with no number shared."""
        starts, numbers, row, number = [], [], 0, 0
        for each in numberings:
            starts.append(each.starts[:-1] + row)
            numbers.append(each.at(each.starts[:-1]) + number)
            row, number = row + int(each.starts[-1]), int(numbers[-1].max()) + 1
        counts_runs = all(each.numbers is None for each in numberings)
        joined = np.concatenate([*starts, [row]])
        return cls(joined, None if counts_runs else np.concatenate(numbers))

    @classmethod
    def crossed(cls, numberings: Sequence["Numbering"]) -> "Numbering":
        """Of the same rows. Those share a number that do so in every one of `numberings`."""
        starts = np.unique(np.concatenate([each.starts for each in numberings]))
        of_runs = cls.of([np.stack([each.at(starts[:-1]) for each in numberings], axis=1)])
        return cls(starts[of_runs.starts], of_runs.numbers)

    def at(self, rows: Any) -> Any:
        runs = np.searchsorted(self.starts, rows, side="right") - 1
        return runs if self.numbers is None else self.numbers[runs]

    def first_rows(self) -> Array:
        """The first row that has each number."""
        if self.numbers is None:
            return self.starts[:-1]
        rows: Array = self.starts[np.unique(self.numbers, return_index=True)[1]]
        return rows
