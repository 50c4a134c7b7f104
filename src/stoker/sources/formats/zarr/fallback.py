"""Decoding through zarr-python, for what kernels cannot decode. The bytes come by Stoker's way."""

import collections
import itertools
import math
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.zarr.chunks import Chunks
from stoker.sources.formats.zarr.places import each
from stoker.sources.model.parts import Box, Fallback
from stoker.sources.text import as_strings

# Boxes are filled, and chunks are fetched, about this much at a time.
_RUN_BYTES = 16 << 20
_MOST_FETCHED = 128
# Text is asked for batch by batch, so its last chunks are kept: at least one, and up to this much.
_KEPT_BYTES = 64 << 20


class BoxReader:
    """Reads boxes of an array with its own axes. With `as_objects`, text is `str` objects."""

    def __init__(self, chunks: Chunks, as_objects: bool) -> None:
        self._chunks, self._as_objects = chunks, as_objects
        self._one_chunk = chunks.one_chunk  # Parsed now, since that is not safe on other threads.
        self._fill = self._convert(chunks.metadata.fill)
        self._kept: collections.OrderedDict[int, tuple[Array, int, int]] = collections.OrderedDict()
        self._kept_bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BoxReader, (self._chunks, self._as_objects)

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        """Each box may leave out the last axes. A chunk is decoded once for a run of boxes."""
        shape, size = self._chunks.metadata.shape, 0
        run: list[list[range]] = []
        for box in boxes:
            sides = itertools.chain(box, itertools.repeat(slice(None)))
            run.append([range(length)[side] for length, side in zip(shape, sides, strict=False)])
            size += math.prod(map(len, run[-1])) * self._fill.itemsize
            if size >= _RUN_BYTES:
                yield from self._read_run(run)
                run, size = [], 0
        yield from self._read_run(run)

    def _read_run(self, boxes: list[list[range]]) -> list[Array | DataError]:
        results: list[Array | DataError] = [
            np.empty([*map(len, box)], self._fill.dtype) for box in boxes
        ]
        uses = collections.defaultdict(list)
        for number, box in enumerate(boxes):
            for cell, source, target in self._overlaps(box):
                uses[cell].append((number, source, target))
        for cell, values in self._decoded(sorted(uses)):
            for number, source, target in uses[cell]:
                if isinstance(result := results[number], DataError):
                    continue
                if isinstance(values, DataError):
                    results[number] = values
                else:
                    result[target or ...] = values[source or ...]
        self._chunks.warn_of_absent()
        return results

    def _overlaps(self, box: list[range]) -> Iterator[tuple[int, Box, Box]]:
        """Each chunk under a box, and where what they share lies in the chunk and in the box."""
        axes = []
        for axis, (wanted, side) in enumerate(zip(box, self._chunks.shape, strict=True)):
            stride, pieces = math.prod(self._chunks.grid[axis + 1 :]), []
            for start in range(wanted.start // side * side, wanted.stop if wanted else 0, side):
                low, high = max(start, wanted.start), min(start + side, wanted.stop)
                source = slice(low - start, high - start)
                target = slice(low - wanted.start, high - wanted.start)
                pieces.append((start // side * stride, source, target))
            axes.append(pieces)
        for piece in itertools.product(*axes):
            yield sum(x[0] for x in piece), tuple(x[1] for x in piece), tuple(x[2] for x in piece)

    def _decoded(self, cells: list[int]) -> Iterator[tuple[int, Array | DataError]]:
        missing = []
        for cell in cells:
            if (values := self._recall(cell)) is None:
                missing.append(cell)
            else:
                yield cell, values
        step = min(_RUN_BYTES // self._chunks.nbytes + 1, _MOST_FETCHED)
        for first in range(0, len(missing), step):
            some = missing[first : first + step]
            fetched = each(self._fetch, some, self._chunks.entries.objects.is_local)
            for cell, stored in zip(some, fetched, strict=True):
                yield cell, stored if isinstance(stored, DataError) else self._decode(cell, *stored)

    def _fetch(self, cell: int) -> tuple[bytes | None, int] | DataError:
        try:
            stamp = self._chunks.check(cell) if self._as_objects else 0
            return self._chunks.read(cell), stamp
        except DataError as error:  # A new one has no traceback, which would keep the reader alive.
            return DataError(str(error))

    def _decode(self, cell: int, stored: bytes | None, stamp: int) -> Array | DataError:
        if stored is None:
            return np.broadcast_to(self._fill, self._chunks.shape)
        try:
            values = self._convert(self._one_chunk.decode(stored))
        except Exception as error:  # Each codec has errors of its own.
            cause = str(error) or type(error).__name__
            return DataError(f"zarr-python cannot decode {self._chunks.name(cell)}: {cause}")
        if self._as_objects:
            self._keep(cell, values, stamp)
        return values

    def _convert(self, values: Array) -> Array:
        return as_strings(values) if self._as_objects and values.dtype.kind in "STU" else values

    def _recall(self, cell: int) -> Array | None:
        with self._lock:
            if cell not in self._kept:
                return None
            self._kept.move_to_end(cell)
            values, stamp, _ = self._kept[cell]
        try:
            return values if self._chunks.check(cell) == stamp else None
        except DataError:  # Reading it again reports that.
            return None

    def _keep(self, cell: int, values: Array, stamp: int) -> None:
        nbytes = values.nbytes + sum(map(sys.getsizeof, values.flat))
        with self._lock:
            self._kept_bytes += nbytes - (self._kept.pop(cell)[2] if cell in self._kept else 0)
            self._kept[cell] = values, stamp, nbytes
            while self._kept_bytes > _KEPT_BYTES and len(self._kept) > 1:
                self._kept_bytes -= self._kept.popitem(last=False)[1][2]


class ZarrFallback(Fallback):
    """Reads boxes of an array with its sample axis first."""

    library, rechunker = "zarr-python", "rechunker"

    def __init__(self, chunks: Chunks, sample_axis: int | None, as_objects: bool) -> None:
        self.chunks, self.sample_axis = chunks, sample_axis
        self.objects = (chunks.entries.objects,)
        self.chunk_rows = 1 if sample_axis is None else chunks.shape[sample_axis]
        self._reader = BoxReader(chunks, as_objects)

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        axis = self.sample_axis
        for values in self._reader.read([self._with_own_axes(box) for box in boxes]):
            if isinstance(values, DataError):
                yield values
            else:
                yield values[np.newaxis] if axis is None else np.moveaxis(values, axis, 0)

    def _with_own_axes(self, box: Box) -> Box:
        slices = [*box[1:], *[slice(None)] * len(self.chunks.shape)]
        if self.sample_axis is not None:
            slices.insert(self.sample_axis, box[0])
        return tuple(slices)
