"""Finds the bytes that h5py needs to read boxes of a dataset in a remote file."""

import contextlib
import math
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.hdf5.chunks import OpenDataset, chunk_grid
from stoker.sources.formats.hdf5.remote.stream import stream_of
from stoker.sources.model.parts import UNWRITTEN, Box, dense_strides

# A box of a contiguous dataset that has more runs is fetched with the gaps between some of them.
_MOST_RUNS = 4096


class Extents:
    """Where the values of a dataset in a remote file lie, as far as that can be known."""

    def __init__(self, dataset: Any, what: str) -> None:
        stream = stream_of(dataset)
        assert stream
        self._shape, self._chunk = dataset.shape, dataset.chunks
        self._grid, self._offset = None, None
        if self._chunk:
            with contextlib.suppress(DataError):  # h5py finds the boxes that the damage spoils.
                home = stream.copy.file, dataset.file.userblock_size
                found = chunk_grid(
                    OpenDataset(dataset, self._shape, self._chunk, *home, what, None), None
                )
                self._grid = found[0] if found else None
            stream.raise_failure()
        elif dataset.size and (size := dataset.id.get_storage_size()):
            self._offset, self._itemsize = dataset.id.get_offset(), size // dataset.size

    def of(self, box: Box) -> list[tuple[int, int]]:
        """Offsets and sizes. The box has the axes in their stored order, and may lack the last."""
        slices = (*box, *[slice(None)] * len(self._shape))
        sides = [range(length)[x] for length, x in zip(self._shape, slices, strict=False)]
        if not all(sides):
            return []
        if self._grid is not None:
            pairs = zip(sides, self._chunk, strict=True)
            cells = self._grid[tuple(slice(x[0] // n, x[-1] // n + 1) for x, n in pairs)]
            return list(cells[cells["offset"] != UNWRITTEN][["offset", "size"]].tolist())
        return [] if self._offset is None else self._runs(self._offset, sides)

    def _runs(self, offset: int, sides: list[range]) -> list[tuple[int, int]]:
        strides = dense_strides(self._shape, self._itemsize)
        # Each index along the outer axes starts a run.
        outer = max((k for k, x in enumerate(sides) if len(x) < self._shape[k]), default=0)
        while math.prod(map(len, sides[:outer])) > _MOST_RUNS:
            outer -= 1
        starts: Array = np.array([offset])
        size = self._itemsize
        for axis, (side, stride) in enumerate(zip(sides, strides, strict=True)):
            starts = np.add.outer(starts, np.array(side if axis < outer else side[:1]) * stride)
            size += 0 if axis < outer else (side[-1] - side[0]) * stride
        return [(start, size) for start in starts.ravel().tolist()]
