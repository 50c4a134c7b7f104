"""Decoded images that stay in memory for later epochs.

An image is found by its *key*, which says where it lies in the source, and by its *stamp*, the
size and checksum of its bytes. The bytes are thus still read each time, and a kept image is never
stale. A JPEG is kept once for each scale that it is decoded at, since the pixels depend on that.

Ranks may share the memory, each at another address. So an image is linked by its *place*, the
offset of its pixels. It is linked once it is whole, so a rank that is killed only wastes some room.
"""

import io
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

from stoker.codecs.chunks import crc32c
from stoker.fields import Array, Field
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    atomic_load,
    atomic_store,
    compare_and_swap,
    copy_bytes,
    pointer,
    record,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record, address, struct

_STORE = struct(
    "buckets",  # By key, the place of the first of a list of IMAGEs, or 0.
    "bucket_count",
    "memory",
    "capacity",
    "used",  # The address of the count of bytes that are taken.
    "is_full",  # That of a word which is set once an image has found no room.
    "largest",  # The most bytes that one image may take, also while it is decoded.
    "tables",  # For CRCs.
)
# A whole, upright image. Its pixels follow it, with their channels interleaved.
IMAGE = struct("next", "key", "stamp", "reduction", "top", "left", "rows", "row_bytes")
IMAGE_BYTES = IMAGE.itemsize
# The `reduction` of an image that was decoded in Python.
_IN_PYTHON = 0

_BYTES_PER_BUCKET, _ALIGNMENT, _READ_BYTES = 1 << 12, 64, 1 << 18
_COUNTER_BYTES = 16


class KeptImages:
    """The images that fit `memory`, in the order of their arrival. None ever leaves.

    Under a shuffle, no other choice of images would be found more often.
    """

    def __init__(self, index: Array, memory: Array, *, largest: int) -> None:
        words, self.memory = index.view(np.int64), memory
        self._used, is_full, buckets = words[:1], words[1:2], words[2:]
        self.record = Record(
            _STORE,
            buckets=buckets,
            bucket_count=len(buckets),
            memory=memory,
            capacity=len(memory),
            used=self._used,
            is_full=is_full,
            largest=min(largest, len(self.memory)),
            tables=crc32c.crc_tables(),
        )

    @staticmethod
    def sizes(capacity: int) -> tuple[int, int]:
        """The bytes of `index`, which must start as zeros, and of `memory`."""
        index = _COUNTER_BYTES + 8 * (capacity // _BYTES_PER_BUCKET + 1)
        return index, max(capacity - index, 0)

    @classmethod
    def allocate(cls, capacity: int) -> tuple[Array, Array]:
        """The system gives both their pages only as they are written."""
        index, memory = cls.sizes(capacity)
        return np.zeros(index, np.uint8), np.empty(memory, np.uint8)

    def used_bytes(self) -> int:
        return int(self._used[0])


class Keeping(NamedTuple):
    """Where the images of one batch may be kept, and the key of each."""

    store: KeptImages
    keys: Array
    program: Program  # Its meters count the images that are kept and reused.

    def pixels(
        self, index: int, stream: IO[bytes], field: Field, decode: Callable[[], Array]
    ) -> Array:
        """One image as (height, width, channels): a kept one, or else what `decode` gives."""
        store, key, meters = self.store.record, int(self.keys[index]), self.program.meters_address
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        if not _may_serve(store, key, size):
            return decode()
        stamp = _stamp_of_stream(stream, size)
        if not (found := _find(store, key, stamp, meters)):
            pixels = decode()
            _keep.without_gil(store, key, stamp, pixels, len(pixels), pixels[0].nbytes, meters)
            return pixels
        rest = self.store.memory[found - address(self.store.memory) :]
        rows, row_bytes = rest[:IMAGE_BYTES].view(IMAGE)[["rows", "row_bytes"]].item()
        values = rest[IMAGE_BYTES : IMAGE_BYTES + rows * row_bytes].view(field.dtype)
        return values.reshape(rows, -1, field.shape[0])


def compile_kernels() -> None:
    _ = _may_serve.address, _find.address, _keep.address


def _stamp_of_stream(stream: IO[bytes], size: int) -> int:
    crc = 0
    while piece := stream.read(_READ_BYTES):
        crc = zlib.crc32(piece, crc)
    stream.seek(0)
    return _stamp(size, crc)


@helper
def _stamp(size: int, crc: int) -> int:
    return (size & 0x7FFFFFFF) << 32 | crc


@helper
def stamp_of(store_at: int, data: int, size: int) -> int:
    tables = pointer(record(store_at, _STORE).tables, np.int64)
    return _stamp(size, crc32c.checksum_at(data, size, tables))


@helper
def _bucket(store: Any, key: int) -> int:
    at: int = store.buckets + 8 * (key % store.bucket_count)
    return at


@helper
def _image_at(store: Any, place: int) -> int:
    """The address of an IMAGE, or 0 for the end of a list."""
    return int(store.memory + place - IMAGE_BYTES) if place else 0


@helper
def may_serve(store_at: int, key: int, size: int) -> bool:
    """Whether a file of `size` bytes may be kept, now or already, so that its stamp is needed."""
    store = record(store_at, _STORE)
    at = _image_at(store, atomic_load(_bucket(store, key)))
    while at and record(at, IMAGE).key != key:
        at = _image_at(store, record(at, IMAGE).next)
    return bool(at or (size <= store.largest and not atomic_load(store.is_full)))


@helper
def find(store_at: int, key: int, stamp: int, reduction: int, meters: int) -> int:
    """The address of an IMAGE, or 0."""
    store = record(store_at, _STORE)
    at = _image_at(store, atomic_load(_bucket(store, key)))
    while at:
        image = record(at, IMAGE)
        if image.key == key and image.stamp == stamp and image.reduction == reduction:
            pointer(meters, np.int64)[Meter.REUSED_IMAGES.value] += 1
            break
        at = _image_at(store, image.next)
    return at


@helper
def has_room(store_at: int, nbytes: int, decoding_bytes: int) -> bool:
    """For an image of `nbytes`, which takes `decoding_bytes` to make."""
    store = record(store_at, _STORE)
    if decoding_bytes > store.largest:
        return False
    if atomic_load(store.used) + _taken_by(nbytes) > store.capacity:
        atomic_store(store.is_full, 1)
    return not atomic_load(store.is_full)


@helper
def _taken_by(nbytes: int) -> int:
    return IMAGE_BYTES + nbytes + -nbytes % _ALIGNMENT


@helper
def keep(store_at: int, header: tuple[int, ...], pixels: int, meters: int) -> None:
    """Copy an image in, if there is room. `header` is the members of IMAGE after the first."""
    store, nbytes = record(store_at, _STORE), header[-2] * header[-1]
    while True:
        used = atomic_load(store.used)
        if not has_room(store_at, nbytes, nbytes):
            return
        if compare_and_swap(store.used, used, used + _taken_by(nbytes)):
            break
    at = store.memory + used
    for k in range(len(header)):
        pointer(at, np.int64)[k + 1] = header[k]
    copy_bytes(at + IMAGE_BYTES, pixels, nbytes)
    image = record(at, IMAGE)
    bucket = _bucket(store, image.key)
    image.next = atomic_load(bucket)
    while not compare_and_swap(bucket, image.next, used + IMAGE_BYTES):
        image.next = atomic_load(bucket)
    pointer(meters, np.int64)[Meter.KEPT_IMAGES.value] += 1
    pointer(meters, np.int64)[Meter.KEPT_IMAGE_BYTES.value] += nbytes


@Kernel
def _may_serve(store: int, key: int, size: int) -> int:
    return int(may_serve(store, key, size))


@Kernel
def _find(store: int, key: int, stamp: int, meters: int) -> int:
    return find(store, key, stamp, _IN_PYTHON, meters)


@Kernel
def _keep(
    store: int, key: int, stamp: int, pixels: Address, rows: int, row_bytes: int, meters: int
) -> None:
    zero = np.int64(0)
    keep(store, (key, stamp, zero + _IN_PYTHON, zero, zero, rows, row_bytes), pixels, meters)  # type: ignore[arg-type]
