"""Looks whether a field holds missing values that would arrive as numbers."""

import math
from typing import Any

import numpy as np

from stoker.sources.formats.hdf5.access import H5PY_ERRORS
from stoker.sources.formats.hdf5.datasets import Dataset
from stoker.sources.formats.hdf5.packing import declares_missing
from stoker.sources.model.parts import Box
from stoker.sources.model.table import StoredMember

# A read costs as much as this many bytes, however small it is.
_LEAST_BYTES = 4096


class MissingSearch:
    """A search of one field's files for missing values, which reads about `budget` bytes in all.

    Nearly every netCDF variable has a default fill and few use it, so that counts only if it is
    found. A mark that the writer declared counts unless all the values were seen without it.
    """

    def __init__(self, budget: int) -> None:
        self.finding = ""
        self._budget = budget
        self._is_certain = False

    def add(self, dataset: Dataset, as_stored: StoredMember, is_padded: bool) -> None:
        packing = as_stored.packing
        if self._is_certain or packing is None or not packing.marks_missing:
            return
        saw_all = dataset.h5.nbytes <= self._budget
        for box in [()] if saw_all else self._some_boxes(dataset.h5):
            try:
                values = np.ravel(dataset.h5[box]).astype(dataset.dtype.newbyteorder("="))
            except H5PY_ERRORS:  # Reading the samples reports it, if Stoker cannot read it either.
                saw_all = False
                break
            self._budget -= max(values.nbytes, _LEAST_BYTES)
            values = values.view(as_stored.dtype.newbyteorder("="))
            missing = values[packing.is_missing(values)]
            if missing.size:
                self.finding = f"{dataset.what} holds missing values, such as {missing[0]!s}"
                self._is_certain = True
                return
        if is_padded:
            self.finding = self.finding or f"{dataset.what} is filled out with missing values"
        elif not saw_all and declares_missing(dataset.attributes):
            self.finding = self.finding or f"{dataset.what} marks some values as missing"

    def _some_boxes(self, dataset: Any) -> list[Box]:
        """A few pieces from the first value to the last, as far as the budget allows."""
        if self._budget <= 0 or not dataset.shape:
            return []
        sides = list(dataset.chunks or dataset.shape)
        for axis in range(len(sides) * (dataset.chunks is None)):
            inner = math.prod(sides[axis + 1 :]) * dataset.dtype.itemsize
            sides[axis] = min(max(self._budget // 64 // inner, 1), sides[axis])
        grid = [-(-length // side) for length, side in zip(dataset.shape, sides, strict=True)]
        # Half of the budget is left for the files that follow.
        count = self._budget // 2 // max(math.prod(sides) * dataset.dtype.itemsize, _LEAST_BYTES)
        numbers = np.unique(np.linspace(0, math.prod(grid) - 1, min(count, 64), dtype=np.int64))
        places = np.transpose(np.unravel_index(numbers, grid)).tolist()
        return [
            tuple(slice(k * side, (k + 1) * side) for k, side in zip(place, sides, strict=True))
            for place in places
        ]
