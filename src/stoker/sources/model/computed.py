"""Parts whose rows another view gives, such as those of a user's source in a join."""

from collections.abc import Iterator, Mapping
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.sources.model.parts import RepeatedPart
from stoker.sources.model.view import View

# For each axis of a row: one index, which drops the axis, or an array of them.
Picks: TypeAlias = tuple[int | Array, ...]


class ComputedPart(RepeatedPart):
    """The field `name` of `count` samples of `view`, from its sample `first` on.

    To kernels it is all zeros. Its values are put in their place afterwards, and are never kept.
    """

    def __init__(
        self, view: View, name: str, first: int, count: int, picks: tuple[Picks, ...] = ()
    ) -> None:
        self.view, self.name, self.first, self._picks = view, name, first, picks
        field = view.fields[name]
        zero = np.zeros((), field.dtype)
        shape = self.values_in({name: np.broadcast_to(zero, (0, *field.shape))}).shape[1:]
        super().__init__(np.zeros(shape, field.dtype), count)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return ComputedPart, (self.view, self.name, self.first, self.shape[0], self._picks)

    def picked(self, picks: Picks) -> "ComputedPart":
        return ComputedPart(self.view, self.name, self.first, self.shape[0], (*self._picks, picks))

    def values_in(self, samples: Mapping[str, Array]) -> Array:
        """This part's share of some samples of its view."""
        rows = samples[self.name]
        for picks in self._picks:
            for axis, indices in reversed(list(enumerate(picks, 1))):
                rows = rows.take(indices, axis)
        return rows

    def excerpts(self) -> Iterator[bytes]:
        picks = [[np.asarray(indices).tolist() for indices in x] for x in self._picks]
        yield repr((self.view.table.digest, self.view.samples.describe(), picks)).encode()
