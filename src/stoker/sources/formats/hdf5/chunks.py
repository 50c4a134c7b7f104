"""Where a dataset's bytes lie in its file."""

import contextlib
import functools
import io
import itertools
import math
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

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


class OpenDataset(NamedTuple):
    """A dataset, with what has been asked of it already."""

    dataset: Any
    shape: tuple[int, ...]
    chunk: tuple[int, ...] | None
    file: File | RemoteFile
    user_block: int
    what: str
    cache: Storage | None


def grid_of(shape: tuple[int, ...], chunk: tuple[int, ...] | None, what: str) -> tuple[int, ...]:
    """The number of chunks along each axis; a contiguous dataset is one chunk."""
    grid = tuple(-(-length // side) for length, side in zip(shape, chunk or shape, strict=True))
    if math.prod(grid) > MAX_CHUNKS:
        raise DataError(f"{what} has {math.prod(grid):,} chunks; the limit is {MAX_CHUNKS:,}")
    return grid


def written_share(dataset: Any, what: str, cache: Storage | None = None) -> float:
    """The rest of the dataset holds no stored data, and reads as its fill value."""
    if dataset.chunks and dataset.size:
        cells = math.prod(grid_of(dataset.shape, dataset.chunks, what))
        cached = _cached_chunks(dataset, cache)
        return float(min((len(cached[0]) if cached else dataset.id.get_num_chunks()) / cells, 1))
    return float(bool(dataset.id.get_storage_size()))


def chunk_grid(stored: OpenDataset, itemsize: int | None) -> tuple[Array, bool] | None:
    """A `CHUNK` for each cell of the grid, and whether all were written. None if it is unknown.

    `itemsize` is None for chunks that went through filters, and so may have any size.
    """
    dataset, shape, chunk, file, _, what, cache = stored
    cells, plain_size = grid_of(shape, chunk, what), math.prod(chunk or shape) * (itemsize or 0)
    space = dataset.id.get_space()
    if not stored.user_block and (
        few := few_chunks(dataset.id, space, shape, chunk, itemsize, file.size)
    ):
        return np.array(few, CHUNK).reshape(cells), True
    grid = np.zeros(cells, CHUNK)
    grid["offset"] = UNWRITTEN
    if chunk:
        if (written := _written_chunks(dataset, cache)) is None:
            return None
        corners, entries, strays = written
        shift = _address_shift(stored, corners, entries)
        if shift is None:
            return None
        entries[:, 0] += shift
        places = tuple((corners // chunk).T)
        for member, values in zip(("offset", "size", "skipped"), entries.T, strict=True):
            grid[member][places] = values
        placed = np.count_nonzero(grid["offset"] != UNWRITTEN)
        # A file that is being appended to may list chunks past its end, but then lacks none.
        if placed < min(len(entries) + strays, grid.size):
            raise DataError(f"{what} is damaged: its index puts a chunk in the wrong place")
    elif dataset.id.get_storage_size():
        grid["offset"], grid["size"] = dataset.id.get_offset(), plain_size
    elif (dataset.id.get_offset() or 0) > stored.user_block:  # An unwritten one has no place.
        raise DataError(f"{what} is damaged: its data has a place in the file, but no size")
    is_written = grid["offset"] != UNWRITTEN
    offsets, sizes = grid["offset"][is_written], grid["size"][is_written]
    inside = (offsets >= 0) & (sizes >= 0) & (sizes <= file.size - offsets)
    if not inside.all() or not (itemsize is None or (sizes == plain_size).all()):
        raise DataError(f"{what} is damaged or cut off: its data does not lie inside the file")
    return grid, bool(is_written.all())


def few_chunks(
    dataset: Any,
    space: Any,
    shape: tuple[int, ...],
    chunk: tuple[int, ...] | None,
    itemsize: int | None,
    file_size: int,
) -> list[tuple[int, ...]]:
    """As `chunk_grid`, in C order, where NumPy's calls would take longer than the chunks do.

    It takes the ids of a dataset and its space, in a file with no user block. It gives no chunks
    unless they are few, and all is as usual.
    """
    plain_size = math.prod(chunk or shape) * (itemsize or 0)
    if not chunk:
        offset = dataset.get_offset()
        is_sound = offset is not None and dataset.get_storage_size()
        return [(0, offset, plain_size, 0)] if is_sound and offset + plain_size <= file_size else []
    if not (corners := _few_corners(shape, chunk)) or _grows_along_a_later_axis(space):
        return []
    listed: list[Any] = []
    dataset.chunk_iter(listed.append)
    found: list[tuple[int, ...]] = [
        (0, offset, size, skipped)
        for (corner, skipped, offset, size), usual in zip(listed, corners, strict=False)
        if corner == usual and offset + size <= file_size and plain_size in (0, size)
    ]
    return found if len(found) == len(listed) == len(corners) else []


@functools.lru_cache(maxsize=64)
def _few_corners(shape: tuple[int, ...], chunk: tuple[int, ...]) -> list[tuple[int, ...]]:
    by_axis = [range(0, length, side) for length, side in zip(shape, chunk, strict=True)]
    is_few = math.prod(map(len, by_axis)) < _LEAST_CACHED_CHUNKS
    return [*itertools.product(*by_axis)] if is_few else []


def _grows_along_a_later_axis(space: Any) -> bool:
    limits = space.get_simple_extent_dims(True)
    return bool(limits.count(h5py.h5s.UNLIMITED) == 1 and limits[0] != h5py.h5s.UNLIMITED)


def _written_chunks(dataset: Any, cache: Storage | None) -> tuple[Array, Array, int] | None:
    """Each chunk's corner, and its offset, size and filter mask; then how many lie outside."""
    corners, entries = _cached_chunks(dataset, cache) or _reported_chunks(dataset)
    if _grows_along_a_later_axis(dataset.id.get_space()):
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


def _address_shift(stored: OpenDataset, corners: Array, entries: Array) -> int | None:
    """Some HDF5 releases count chunk addresses from the end of the user block, so look."""
    dataset, shifts = stored.dataset, {0, stored.user_block}
    if len(shifts) == 1 or not len(entries):
        return 0
    stream = stream_of(dataset)
    read = stream.read_at if stream else functools.partial(stored.file.read, 0)
    for at in range(0, len(entries), len(entries) // _CHUNKS_COMPARED + 1):
        offset, size, _ = entries[at].tolist()
        extents = [(offset + shift, size) for shift in shifts]
        with stream.reading_values(extents) if stream else contextlib.nullcontext():
            _, expected = dataset.id.read_direct_chunk(tuple(corners[at].tolist()))
        shifts = {x for x in shifts if read(offset + x, len(expected)) == expected}
        if len(shifts) < 2:
            return next(iter(shifts), None)
    return None
