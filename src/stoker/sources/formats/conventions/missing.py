"""Looks whether a field holds missing values that would arrive as numbers."""

import math

import numpy as np

from stoker.sources.formats.conventions.nodes import Variable
from stoker.sources.formats.conventions.packing import declares_missing
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.parts import Box

# A read costs as much as this many bytes, however small it is.
_LEAST_BYTES = 4096
# A search ends with the first remote variable, of which it reads at most this much.
_REMOTE_BYTES = 1 << 20


class MissingSearch:
    """A search of one field's files for missing values, which reads about `budget` bytes in all.

    Nearly every netCDF variable has a default fill and few use it, so that counts only if it is
    found. A mark that the writer declared counts unless all the values were seen without it.
    """

    def __init__(self, budget: int) -> None:
        self.finding = ""
        self._budget = budget
        self._is_certain = False

    def add(self, variable: Variable, what: str, as_stored: StoredMember, is_padded: bool) -> None:
        packing = as_stored.packing
        if self._is_certain or packing is None or not packing.marks_missing:
            return
        budget = self._budget
        if not variable.is_local:
            budget, self._budget = min(budget, _REMOTE_BYTES), -1
        saw_all = variable.size * variable.dtype.itemsize <= budget
        boxes: list[Box] = [()] if saw_all else _some_boxes(variable, budget)
        variable.fetch_ahead(boxes)
        for box in boxes:
            if (values := variable.try_read(box)) is None:
                saw_all = False
                break
            values = np.ravel(values).astype(variable.dtype.newbyteorder("="))
            self._budget -= max(values.nbytes, _LEAST_BYTES)
            values = values.view(as_stored.dtype.newbyteorder("="))
            missing = values[packing.is_missing(values)]
            if missing.size:
                self.finding = f"{what} holds missing values, such as {missing[0]!s}"
                self._is_certain = True
                return
        if is_padded:
            self.finding = self.finding or f"{what} is filled out with missing values"
        elif not saw_all and declares_missing(variable.attributes):
            self.finding = self.finding or f"{what} marks some values as missing"


def _some_boxes(variable: Variable, budget: int) -> list[Box]:
    """A few pieces from the first value to the last, as far as the budget allows."""
    if budget <= 0 or not variable.shape:
        return []
    sides = list(variable.chunks or variable.shape)
    for axis in range(len(sides) * (variable.chunks is None)):
        inner = math.prod(sides[axis + 1 :]) * variable.dtype.itemsize
        sides[axis] = min(max(budget // 64 // inner, 1), sides[axis])
    grid = [-(-length // side) for length, side in zip(variable.shape, sides, strict=True)]
    # Half of the budget is left for the files that follow.
    count = budget // 2 // max(math.prod(sides) * variable.dtype.itemsize, _LEAST_BYTES)
    numbers = np.unique(np.linspace(0, math.prod(grid) - 1, min(count, 64), dtype=np.int64))
    places = np.transpose(np.unravel_index(numbers, grid)).tolist()
    return [
        tuple(slice(k * side, (k + 1) * side) for k, side in zip(place, sides, strict=True))
        for place in places
    ]
