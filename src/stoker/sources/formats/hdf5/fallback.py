"""Reading through h5py, for what kernels cannot read."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.sources.formats.hdf5.access import H5PY_ERRORS, open_file
from stoker.sources.formats.hdf5.filters import Filter, require_filters
from stoker.sources.formats.hdf5.virtual import (
    MOST_OPEN_SOURCES,
    require_spare_descriptor,
    split_among_sources,
)
from stoker.sources.model.parts import Box, Fallback
from stoker.sources.text import as_strings

# Files are checked once for this much data, since a virtual dataset may have thousands.
_RUN_BYTES = 2 << 20


@dataclass(frozen=True, eq=False)
class H5pyFallback(Fallback):
    """Reads boxes of one dataset through h5py. It keeps no file open, so the process may fork."""

    library, rechunker = "h5py", "h5repack"

    objects: tuple[File | RemoteFile, ...]  # The dataset's own file, then those that it draws on.
    chunk_rows: int | None
    path: str | bytes
    shape: tuple[int, ...]
    member: tuple[str, ...]
    sample_axis: int | None
    filters: tuple[Filter, ...]
    source_bounds: Array | None  # Of a virtual dataset.

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        done = 0
        try:
            require_filters(self.filters, repr(self.path))
            self._check_files()
            for results in self._read_in_runs(boxes):
                # HDF5 reads zeros past the end of a file that is truncated while it is open.
                self._check_files()
                done += len(results)
                yield from results
        except DataError as error:
            # A new error has no traceback, which would keep the reader alive.
            yield from [DataError(str(error))] * (len(boxes) - done)

    def _check_files(self) -> None:
        for file in self.objects:
            file.check()

    def _read_in_runs(self, boxes: Sequence[Box]) -> Iterator[list[Array | DataError]]:
        results: list[Array | DataError] = []
        size = 0
        try:
            with open_file(Path(self.objects[0].path)) as file:
                if self.source_bounds is not None and len(self.objects) > MOST_OPEN_SOURCES:
                    fetch = functools.partial(self._fetch_in_pieces, file, self.source_bounds)
                else:
                    fetch = functools.partial(self._fetch, file[self.path])
                for box in boxes:
                    if size >= _RUN_BYTES:
                        yield results
                        results, size = [], 0
                    results.append(values := self._read(fetch, box))
                    size += 0 if isinstance(values, DataError) else values.nbytes
        except DataError:
            self._check_files()  # It names the cause better than HDF5 does.
            raise
        yield results

    def _as_stored(self, box: Box) -> Box:
        """With the sample axis in its own place, and at least the dataset's axes."""
        slices = [*box[1:], *[slice(None)] * len(self.shape)]
        if self.sample_axis is not None:
            slices.insert(self.sample_axis, box[0])
        return tuple(slices)

    def _read(self, fetch: Callable[[Box], Array], box: Box) -> Array | DataError:
        axis, rank, slices = self.sample_axis, len(self.shape), self._as_stored(box)
        try:
            values = fetch(slices[:rank])
        except H5PY_ERRORS as error:
            return DataError(f"h5py cannot read it: {error}")
        for name in self.member:
            values = values[name]
        inner: tuple[Any, ...] = (*[slice(None)] * rank, *slices[rank : values.ndim], ...)
        values = values[inner]
        if h5py.check_string_dtype(values.dtype):
            values = as_strings(values)
        return values[np.newaxis] if axis is None else np.moveaxis(values, axis, 0)

    def _fetch(self, dataset: Any, box: Box) -> Array:
        stored = dataset.fields([self.member[0]]) if self.member else dataset
        values: Array = stored[box or ...]
        if self.source_bounds is not None:
            require_spare_descriptor()
        if not box and dataset.dtype.kind == "O" and (values.ndim or values.dtype != object):
            wrapped, values = values, np.empty((), object)  # h5py unwraps one ragged row.
            values[()] = wrapped
        return values

    def _fetch_in_pieces(self, file: Any, bounds: Array, box: Box) -> Array:
        """Opens the dataset anew for each piece, which closes the sources of the one before."""
        corners = np.array([x.indices(n)[:2] for x, n in zip(box, self.shape, strict=True)]).T
        whole = None
        for piece in split_among_sources(corners, bounds):
            values = self._fetch(file[self.path], tuple(map(slice, *piece)))
            if whole is None:
                shape = (*(corners[1] - corners[0]), *values.shape[len(box) :])
                whole = np.empty(shape, values.dtype)
            whole[tuple(map(slice, *(piece - corners[0])))] = values
        assert whole is not None
        return whole
