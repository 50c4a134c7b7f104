"""Where a dataset's bytes lie in its file."""

import contextlib
import functools
import io
import math
from array import array
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.io.storage import Storage
from stoker.sources.formats.hdf5.access import file_of
from stoker.sources.formats.hdf5.library import EXTENSIBLE_ARRAY, chunk_index_type
from stoker.sources.formats.hdf5.remote.stream import stream_of
from stoker.sources.model.parts import CHUNK, UNWRITTEN

MAX_CHUNKS = 100_000_000
_CHUNKS_COMPARED = 16
_LEAST_CACHED_CHUNKS = 256


def grid_of(dataset: Any, what: str) -> tuple[int, ...]:
    """The number of chunks along each axis; a contiguous dataset is one chunk."""
    sides = zip(dataset.shape, dataset.chunks or dataset.shape, strict=True)
    grid = tuple(-(-length // side) for length, side in sides)
    if math.prod(grid) > MAX_CHUNKS:
        raise DataError(f"{what} has {math.prod(grid):,} chunks; the limit is {MAX_CHUNKS:,}")
    return grid


def written_share(dataset: Any, what: str, cache: Storage | None = None) -> float:
    """The rest of the dataset holds no stored data, and reads as its fill value."""
    if dataset.chunks and dataset.size:
        cells, cached = math.prod(grid_of(dataset, what)), _cached_chunks(dataset, cache)
        return float(min((len(cached[0]) if cached else dataset.id.get_num_chunks()) / cells, 1))
    return float(bool(dataset.id.get_storage_size()))


def chunk_grid(
    dataset: Any,
    file: File | RemoteFile,
    itemsize: int | None,
    what: str,
    cache: Storage | None = None,
) -> Array | None:
    """A `CHUNK` for each cell of the dataset's grid, or None if they cannot be known.

    `itemsize` is None for chunks that went through filters, and so may have any size.
    """
    grid = np.zeros(grid_of(dataset, what), CHUNK)
    grid["offset"] = UNWRITTEN
    plain_size = math.prod(dataset.chunks or dataset.shape) * (itemsize or 0)
    if dataset.chunks:
        if (written := _written_chunks(dataset, cache)) is None:
            return None
        corners, entries, strays = written
        shift = _address_shift(dataset, file, corners, entries)
        if shift is None:
            return None
        entries[:, 0] += shift
        cells = tuple((corners // dataset.chunks).T)
        for member, values in zip(("offset", "size", "skipped"), entries.T, strict=True):
            grid[member][cells] = values
        placed = np.count_nonzero(grid["offset"] != UNWRITTEN)
        # A file that is being appended to may list chunks past its end, but then lacks none.
        if placed < min(len(entries) + strays, grid.size):
            raise DataError(f"{what} is damaged: its index puts a chunk in the wrong place")
    elif dataset.id.get_storage_size():
        grid["offset"], grid["size"] = dataset.id.get_offset(), plain_size
    is_written = grid["offset"] != UNWRITTEN
    offsets, sizes = grid["offset"][is_written], grid["size"][is_written]
    inside = (offsets >= 0) & (sizes >= 0) & (sizes <= file.size - offsets)
    if not inside.all() or not (itemsize is None or (sizes == plain_size).all()):
        raise DataError(f"{what} is damaged or cut off: its data does not lie inside the file")
    return grid


def _written_chunks(dataset: Any, cache: Storage | None) -> tuple[Array, Array, int] | None:
    """Each chunk's corner, and its offset, size and filter mask; then how many lie outside."""
    corners, entries = _cached_chunks(dataset, cache) or _reported_chunks(dataset)
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        index = chunk_index_type(dataset)
        repair = _array_index_repair() if index == EXTENSIBLE_ARRAY else _as_reported
        if index is None or repair is None:
            return None
        corners = repair(dataset, corners)
    inside = ((corners >= 0) & (corners < dataset.shape)).all(axis=1)
    return corners[inside], entries[inside], int((~inside).sum())


def _cached_chunks(dataset: Any, cache: Storage | None) -> tuple[Array, Array] | None:
    """As `_reported_chunks`. None without a cache, or if h5py lists them sooner than that would."""
    if not cache or dataset.size < _LEAST_CACHED_CHUNKS * math.prod(dataset.chunks):
        return None

    def build() -> Array:
        found = np.hstack(_reported_chunks(dataset))
        if stream := stream_of(dataset):
            stream.raise_failure()
        return found

    address = h5py.h5g.get_objinfo(dataset.id).objno
    name = f"chunks at {address}, as HDF5 {h5py.version.hdf5_version} lists them"
    found = cache.index(file_of(dataset), name, build)
    return found[:, :-3], found[:, -3:]


def _reported_chunks(dataset: Any) -> tuple[Array, Array]:
    words = array("Q")
    dataset.id.chunk_iter(
        lambda x: words.extend((*x.chunk_offset, x.byte_offset, x.size, x.filter_mask))
    )
    found = np.frombuffer(words, np.int64).reshape(-1, dataset.ndim + 3)
    return found[:, :-3], found[:, -3:]


def _as_reported(dataset: Any, corners: Array) -> Array:
    return corners


def _growing_axis_first(dataset: Any, corners: Array) -> Array:
    """An extensible array numbers chunks with the one unlimited axis first.

    HDF5 2.0.0 turns these numbers into corners as if that axis were in its own place.
    """
    axis = dataset.maxshape.index(None)
    limits = zip(dataset.maxshape, dataset.chunks, strict=True)
    grid = [-(-(limit or 1) // side) for limit, side in limits]
    places = corners // dataset.chunks
    number = places[:, axis].copy()
    for k in range(axis + 1, len(grid)):
        number = number * grid[k] + places[:, k]
    for k in reversed(range(len(grid))):
        if k != axis:
            number, places[:, k] = np.divmod(number, grid[k])
    places[:, axis] = number
    repaired: Array = places * dataset.chunks
    return repaired


@functools.cache
def _array_index_repair() -> Callable[[Any, Array], Array] | None:
    """What gives the true corners with this release of HDF5, tried on one known chunk."""
    with h5py.File(io.BytesIO(), "w", libver="latest") as file:
        trial = file.create_dataset("x", (2, 3, 2), "u1", chunks=(1, 1, 1), maxshape=(3, None, 4))
        trial[1, 2, 1] = 1
        corners, _ = _reported_chunks(trial)
        repairs = (_as_reported, _growing_axis_first)
        return next((x for x in repairs if x(trial, corners).tolist() == [[1, 2, 1]]), None)


def _address_shift(
    dataset: Any, file: File | RemoteFile, corners: Array, entries: Array
) -> int | None:
    """Some HDF5 releases count chunk addresses from the end of the user block, so look."""
    shifts = {0, dataset.file.userblock_size}
    if len(shifts) == 1 or not len(entries):
        return 0
    stream = stream_of(dataset)
    read = stream.read_at if stream else functools.partial(file.read, 0)
    for at in range(0, len(entries), len(entries) // _CHUNKS_COMPARED + 1):
        offset, size, _ = entries[at].tolist()
        extents = [(offset + shift, size) for shift in shifts]
        with stream.reading_values(extents) if stream else contextlib.nullcontext():
            _, expected = dataset.id.read_direct_chunk(tuple(corners[at].tolist()))
        shifts = {x for x in shifts if read(offset + x, len(expected)) == expected}
        if len(shifts) < 2:
            return next(iter(shifts), None)
    return None
