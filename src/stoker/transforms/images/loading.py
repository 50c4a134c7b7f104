"""From a field's stored values to whole images, one at a time."""

import io
import math
from typing import TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, decode_image
from stoker.codecs.images.encoding import Announce
from stoker.errors import DataError
from stoker.fields import Array, Field, VaryingArrays
from stoker.io.byte_rows import ByteRows
from stoker.native.program import Program
from stoker.transforms.compiler.stage import Work
from stoker.transforms.images.kept import Keeping
from stoker.transforms.ragged.boxes import unboxed

# What the stored values of a field of varying size stand for.
Images: TypeAlias = Encoding | VaryingArrays


def is_encoded(images: Images) -> bool:
    """Whether a stored value is the bytes of an image file. If not, it stands for an array."""
    return isinstance(images, Encoding) and not images.rows


def is_dense(images: Images, stored: Field) -> bool:
    """Whether the stored values are the images themselves, all of one size."""
    return isinstance(images, VaryingArrays) and not (images.read or stored.dtype.hasobject)


def stored_images(
    program: Program, images: Images, stored: Field, frames: int, work: Work
) -> ByteRows | Array:
    """The bytes of each of each sample's `frames`, or else its stored value.

    They are there once `program` has run.
    """
    source, rows = work.source, work.byte_rows
    if is_dense(images, stored):
        return source.as_array(stored, work.count)
    if not is_encoded(images):
        return source.as_array(stored, work.count).reshape(-1)
    if not stored.dtype.hasobject:
        addresses = source.base + source.offsets[: work.count]
        return _split(ByteRows.in_memory(addresses, stored.nbytes, source), frames)
    if rows is None:
        program.run()
        rows = _bytes_of_objects(source.as_array(stored, work.count).reshape(-1))
    if (in_a_row := frames // math.prod(stored.shape)) > 1:
        program.run()
    return _split(rows, in_a_row)


def load_image(
    images: Images,
    stored: ByteRows | Array,
    sample: int,
    announce: Announce = lambda *_: None,
    slow_routes: set[str] | None = None,
    keeping: Keeping | None = None,
) -> Array:
    """(..., height, width). The channels of a decoded image are interleaved in memory."""
    if isinstance(images, Encoding):
        if isinstance(stored, ByteRows):
            stream = stored.stream(sample)
        else:
            assert images.rows
            stream = io.BytesIO(images.rows(int(stored[sample])).tobytes())

        def decode() -> Array:
            return np.ascontiguousarray(decode_image(stream, images, announce, slow_routes))

        with stream:
            pixels = keeping.pixels(sample, stream, images.field, decode) if keeping else decode()
        return pixels.transpose(2, 0, 1)
    assert not isinstance(stored, ByteRows)
    if images.read:
        values = images.read(int(stored[sample]))
    else:
        values = unboxed(stored[sample], as_stored(images))
        if not values.size:
            raise DataError(f"it is empty: its shape is {values.shape}")
    if not images.is_channels_last:
        return values
    values = np.moveaxis(values, -1, -3)
    return values if values.ndim == 3 else np.ascontiguousarray(values)


def as_stored(arrays: VaryingArrays) -> Field:
    if not arrays.is_channels_last:
        return arrays.field
    *leading, channels, height, width = arrays.field.shape
    return Field((*leading, height, width, channels), arrays.field.dtype)


def _split(rows: ByteRows, count: int) -> ByteRows:
    """Each row as `count` rows of equal size."""
    if count == 1:
        return rows
    pieces, sizes = ByteRows(len(rows) * count), rows.sizes() // count
    pieces.put(np.arange(len(pieces)), rows, np.arange(len(rows)).repeat(count))
    records, starts = pieces.records, np.outer(sizes, np.arange(count)).ravel()
    records["size"][:] = np.where(records["size"] < 0, records["size"], sizes.repeat(count))
    records["offset"][:] += starts
    records["address"][:] += starts * (records["address"] != 0)
    return pieces


def _bytes_of_objects(values: Array) -> ByteRows:
    rows = ByteRows(len(values))
    for index, value in enumerate(values):
        if isinstance(value, str):  # Bytes that were stored as text.
            value = value.encode(errors="surrogateescape")
        elif isinstance(value, np.ndarray | np.void):
            value = value if value.flags.c_contiguous else value.tobytes()
        elif not isinstance(value, bytes):
            cause = f"it holds {type(value).__name__}, not the bytes of an image file"
            rows.fail(index, DataError(cause))
            continue
        data = np.frombuffer(value, np.uint8)
        rows.records.set(index, address=data, size=len(data))
    return rows
