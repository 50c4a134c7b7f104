"""Finds strings and ragged rows in HDF5's global heap.

A dataset of variable-length values holds a reference for each: a length, the address of a heap
collection, and an index. A collection is a header, and then objects one after the other.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.codecs.chunks.integers import little_endian
from stoker.fields import Array
from stoker.io.byte_rows import BYTE_ROW, NOT_FOUND
from stoker.io.local import LOCAL_FILES, read_local
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, nth_record, record
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct

# As they are in files with 8-byte addresses and lengths.
REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("index", "<u4")])
NOWHERE = np.array((1, 2**64 - 1, 0), REFERENCE)
_REFERENCE_BYTES, _COLLECTION_AT, _INDEX_AT = REFERENCE.itemsize, 4, 12
# A collection's header and an object's both end with a size. An object's starts with its index.
_HEADER_BYTES, _SIZE_AT = 16, 8
_SIGNATURE = int.from_bytes(b"GCOL\1", "little")
_FREE_SPACE = 0  # The index of the last object.

# A row in a remote file: an `EXTENT` that holds its collection, then its own bytes and index.
_REMOTE_REFERENCE = struct("object", "offset", "size", "length", "index")
# HDF5 lets a collection grow between these sizes. A larger one holds one object, and no more.
_LEAST_BYTES, _MOST_SHARED_BYTES = 4096, 1 << 16

_EXCERPT_BYTES = 16384
_WALK = struct(
    "files",  # Or 0, for a fetched collection, whose offsets are addresses.
    "collection",  # The offset of the collection that is being walked, or 0; then where it ends.
    "end",
    "next",  # The offset of the header after the object that was found last.
    "excerpt",  # Memory with the bytes of the file from `first` up to `last`.
    "first",
    "last",
)


@functools.cache
def locator(base: int, itemsize: int) -> Callable[[Program, Array, Record], None]:
    """A row index's `locate`, for elements of `itemsize` bytes. Addresses count from `base`."""
    return functools.partial(_queue_locating, base, itemsize)


def _queue_locating(
    base: int, itemsize: int, program: Program, references: Array, rows: Record
) -> None:
    walk = Record(_WALK, excerpt=np.empty(_EXCERPT_BYTES, np.uint8))
    program.add(Meter.READ, _locate, len(rows), references, rows, base, itemsize, walk)


@Kernel
def _locate(
    count: int, references: Address, rows: int, base: int, itemsize: int, walk_at: int
) -> None:
    walk = record(walk_at, _WALK)
    for i in range(count):
        row, reference = nth_record(rows, BYTE_ROW, i), references + i * _REFERENCE_BYTES
        size = little_endian(reference, 4) * itemsize
        collection = little_endian(reference + _COLLECTION_AT, 8)
        if not size or not collection:  # It is empty, or was never written.
            continue
        failure = 0
        if row.files != walk.files or base + collection != walk.collection:
            failure = _enter(walk, row.files, base + collection)
        index = little_endian(reference + _INDEX_AT, 4)
        offset = failure if failure else _find(walk, index, size)
        row.offset, row.size = max(offset, 0), offset if offset < 0 else size


def row_sizes(references: Array, itemsize: int, file_size: int) -> Array:
    """The bytes of each row. One that cannot lie in the file has none."""
    sizes = references["length"].astype(np.int64) * itemsize
    return np.where((references["collection"] > 0) & (sizes <= file_size), sizes, 0)


def remote_references(references: Array, itemsize: int, base: int, file_size: int) -> Array:
    """What to fetch for each row. A collection's end is bounded without reading it."""
    found = np.zeros(references.shape, _REMOTE_REFERENCE)
    found["length"] = references["length"].astype(np.int64) * itemsize
    found["length"][references["collection"] == 0] = 0
    found["index"] = references["index"]
    sizes = row_sizes(references, itemsize, file_size)
    is_stored = (sizes > 0) & (references["collection"] < file_size - base)
    starts, which = np.unique(references["collection"][is_stored], return_inverse=True)
    starts = starts.astype(np.int64) + base
    # Other writers may put more into a collection than HDF5 does, so its rows count too.
    filled = np.full(len(starts), _HEADER_BYTES)
    np.add.at(filled, which, _HEADER_BYTES + (sizes[is_stored] + 7) // 8 * 8)
    ends = np.minimum(starts + np.maximum(filled, _MOST_SHARED_BYTES), file_size)
    following = starts.searchsorted(starts + _LEAST_BYTES)
    ends = np.minimum(ends, np.append(starts, file_size)[following])
    found["offset"][is_stored], found["size"][is_stored] = starts[which], (ends - starts)[which]
    return found


def locate_fetched(program: Program, references: Array, rows: Record) -> None:
    """A remote row index's `locate`."""
    program.add(Meter.READ, _narrow, len(rows), references, rows, Record(_WALK))


@Kernel
def _narrow(count: int, references: Address, rows: int, walk_at: int) -> None:
    walk = record(walk_at, _WALK)
    for i in range(count):
        row, reference = nth_record(rows, BYTE_ROW, i), nth_record(references, _REMOTE_REFERENCE, i)
        if row.size < 0 or not reference.length:
            continue
        failure = 0
        if row.address != walk.collection or row.address + row.size != walk.last:
            failure = _enter_fetched(walk, row.address, row.size)
        address = failure if failure else _find(walk, reference.index, reference.length)
        row.address, row.size = max(address, 0), address if address < 0 else reference.length


@helper
def _enter_fetched(walk: Any, address: int, fetched: int) -> int:
    """As `_enter`, for a collection that starts in memory."""
    walk.collection = 0
    if fetched < _HEADER_BYTES or little_endian(address, 5) != _SIGNATURE:
        return NOT_FOUND
    size = min(little_endian(address + _SIZE_AT, 8), fetched)
    walk.last = address + fetched
    walk.collection, walk.end, walk.next = address, address + max(size, 0), address + _HEADER_BYTES
    return 0


@helper
def _header(walk: Any, offset: int) -> int:
    """The address of the header at `offset` of the file, or a failure."""
    if not walk.files:
        return offset
    files = record(walk.files, LOCAL_FILES)
    if not 0 < offset <= files.size - _HEADER_BYTES:
        return NOT_FOUND
    if not walk.first <= offset <= walk.last - _HEADER_BYTES:
        size, walk.last = min(_EXCERPT_BYTES, files.size - offset), 0
        failure = read_local(files, 0, offset, size, walk.excerpt)
        if failure:
            return failure
        walk.first, walk.last = offset, offset + size
    return int(walk.excerpt + offset - walk.first)


@helper
def _enter(walk: Any, files: int, collection: int) -> int:
    """Start on a collection. Returns 0 or a failure."""
    walk.files, walk.collection, walk.last = files, 0, 0
    header = _header(walk, collection)
    if header < 0:
        return header
    size = little_endian(header + _SIZE_AT, 8)
    room = record(files, LOCAL_FILES).size - collection
    if little_endian(header, 5) != _SIGNATURE or not _HEADER_BYTES <= size <= room:
        return NOT_FOUND
    walk.collection, walk.end, walk.next = collection, collection + size, collection + _HEADER_BYTES
    return 0


@helper
def _find(walk: Any, index: int, size: int) -> int:
    """The offset of an object's bytes, or a failure.

    Neighbouring rows usually have neighbouring objects, so it first goes on from the last.
    """
    for start in (walk.next, walk.collection + _HEADER_BYTES):
        offset = start
        while offset + _HEADER_BYTES <= walk.end:
            header = _header(walk, offset)
            if header < 0:
                return header
            found, found_size = little_endian(header, 2), little_endian(header + _SIZE_AT, 8)
            offset += _HEADER_BYTES
            if found == _FREE_SPACE or not 0 <= found_size <= walk.end - offset:
                break
            after = offset + (found_size + 7) // 8 * 8
            if found == index:
                walk.next = after
                return int(offset) if found_size == size else NOT_FOUND
            offset = after
    return NOT_FOUND
