"""Where a dataset's bytes lie in its file."""

import ctypes
import functools
import math
from array import array
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.storage import UNWRITTEN, File

MAX_CHUNKS = 100_000_000
_CHUNKS_COMPARED = 16


def grid_of(dataset: Any, what: str) -> tuple[int, ...]:
    """The number of chunks along each axis; a contiguous dataset is one chunk."""
    sides = zip(dataset.shape, dataset.chunks or dataset.shape, strict=True)
    grid = tuple(-(-length // side) for length, side in sides)
    if math.prod(grid) > MAX_CHUNKS:
        raise DataError(f"{what} has {math.prod(grid):,} chunks; the limit is {MAX_CHUNKS:,}")
    return grid


def chunk_table(dataset: Any, file: File, filtered: bool, what: str) -> Array | None:
    """(offset, size, filter mask) for each place in the grid, or None if they cannot be known."""
    table = np.zeros((*grid_of(dataset, what), 3), np.int64)
    table[..., 0] = UNWRITTEN
    plain_size = math.prod(dataset.chunks or dataset.shape) * dataset.dtype.itemsize
    if dataset.chunks:
        corners, entries = _written_chunks(dataset)
        shift = _address_shift(dataset, file, corners, entries)
        if shift is None:
            return None
        entries[:, 0] += shift
        table[tuple((corners // dataset.chunks).T)] = entries
    elif dataset.id.get_storage_size():
        table[...] = (dataset.id.get_offset(), plain_size, 0)
    offsets, sizes, _ = table[table[..., 0] != UNWRITTEN].T
    inside = (offsets >= 0) & (sizes >= 0) & (sizes <= file.size - offsets)
    if not inside.all() or not (filtered or (sizes == plain_size).all()):
        raise DataError(f"{what} is damaged or cut off: its data does not lie inside the file")
    return table


def leaves_edge_chunks_unfiltered(properties: Any) -> bool:
    """An option that h5py does not show. If it cannot be asked for, it is taken to be set."""
    options = ctypes.c_uint(1)
    if ask := _chunk_options_function():
        with h5py._objects.phil:
            ask(ctypes.c_int64(properties.id), ctypes.byref(options))
    return bool(options.value)


@functools.cache
def _chunk_options_function() -> Any:
    return getattr(ctypes.PyDLL(h5py.h5p.__file__), "H5Pget_chunk_opts", None)


def _written_chunks(dataset: Any) -> tuple[Array, Array]:
    words = array("Q")
    dataset.id.chunk_iter(
        lambda x: words.extend((*x.chunk_offset, x.byte_offset, x.size, x.filter_mask))
    )
    found = np.frombuffer(words, np.int64).reshape(-1, dataset.ndim + 3)
    found = found[((found[:, :-3] >= 0) & (found[:, :-3] < dataset.shape)).all(axis=1)]
    return found[:, :-3], found[:, -3:]


def _address_shift(dataset: Any, file: File, corners: Array, entries: Array) -> int | None:
    """Some HDF5 releases count chunk addresses from the end of the user block, so look."""
    shifts = {0, dataset.file.userblock_size}
    if len(shifts) == 1 or not len(entries):
        return 0
    with Path(file.path).open("rb") as stream:
        for at in range(0, len(entries), len(entries) // _CHUNKS_COMPARED + 1):
            _, expected = dataset.id.read_direct_chunk(tuple(corners[at].tolist()))
            for shift in list(shifts):
                stream.seek(entries[at, 0] + shift)
                if stream.read(len(expected)) != expected:
                    shifts.remove(shift)
            if len(shifts) < 2:
                return next(iter(shifts), None)
    return None
