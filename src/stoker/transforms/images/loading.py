"""From a field's stored values to whole images, one at a time."""

import io
from typing import TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, decode_image
from stoker.codecs.images.encoding import Announce
from stoker.errors import DataError
from stoker.fields import Array, Field, VaryingArrays
from stoker.io.byte_rows import ByteRows
from stoker.native.program import Program
from stoker.transforms.compiler.stage import Work

# What the stored values of a field of varying size stand for.
Images: TypeAlias = Encoding | VaryingArrays


def is_encoded(images: Images) -> bool:
    """Whether a stored value is the bytes of an image file. If not, it is a row's number."""
    return isinstance(images, Encoding) and not images.rows


def stored_images(program: Program, images: Images, stored: Field, work: Work) -> ByteRows | Array:
    """The bytes of each sample, or else its row's number. They are there once `program` has run."""
    if work.byte_rows is not None:
        return work.byte_rows
    source = work.source
    if not is_encoded(images):
        return source.as_array(stored, work.count)
    if not stored.dtype.hasobject:
        addresses = source.base + source.offsets[: work.count]
        return ByteRows.in_memory(addresses, stored.nbytes, source)
    program.run()
    return _bytes_of_objects(source.as_array(stored, work.count))


def load_image(
    images: Images,
    stored: ByteRows | Array,
    sample: int,
    announce: Announce = lambda *_: None,
    left_to_pillow: set[str] | None = None,
) -> Array:
    """(..., height, width). The channels of a decoded image are interleaved in memory."""
    if isinstance(images, Encoding):
        if isinstance(stored, ByteRows):
            stream = stored.stream(sample)
        else:
            assert images.rows
            stream = io.BytesIO(images.rows(int(stored[sample])).tobytes())
        with stream:
            pixels = decode_image(stream, images, announce, left_to_pillow)
        return np.ascontiguousarray(pixels).transpose(2, 0, 1)
    assert not isinstance(stored, ByteRows)
    values = images.read(int(stored[sample]))
    if not images.is_channels_last:
        return values
    values = np.moveaxis(values, -1, -3)
    return values if values.ndim == 3 else np.ascontiguousarray(values)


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
