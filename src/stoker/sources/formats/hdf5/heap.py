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
_REFERENCE_BYTES, _COLLECTION_AT, _INDEX_AT = REFERENCE.itemsize, 4, 12
# A collection's header and an object's both end with a size. An object's starts with its index.
_HEADER_BYTES, _SIZE_AT = 16, 8
_SIGNATURE = int.from_bytes(b"GCOL\1", "little")
_FREE_SPACE = 0  # The index of the last object.

_EXCERPT_BYTES = 16384
_WALK = struct(
    "files",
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


@helper
def _header(walk: Any, offset: int) -> int:
    """The address of the header at `offset` of the file, or a failure."""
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
