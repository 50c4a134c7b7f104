"""Reads samples on the calling thread, for whatever is not a loader's batch."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from stoker.codecs.images import decode_image
from stoker.codecs.images.semaphore import one_image
from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import blank_rows
from stoker.sources.reading.reader import Reader, Request, row_fault


class StoredValues(NamedTuple):
    """Some samples as they are stored, by field, and the errors of those that failed, by index."""

    arrays: dict[str, Array]
    byte_rows: dict[str, ByteRows]
    faults: Mapping[int, DataError]


def read_now(reader: Reader, ids: Array) -> dict[str, Array]:
    """New arrays of these samples. Random patches lie where seed 0 puts them in epoch 0."""
    view = reader.view
    arrays, byte_rows, faults = try_reading(reader, ids, as_bytes=view.encodings)
    if faults:
        raise faults[min(faults)]
    arrays |= {name: _decoded(view, name, ids, rows) for name, rows in byte_rows.items()}
    return {name: arrays[name] for name in view.fields}


def try_reading(
    reader: Reader, ids: Array, program: Program | None = None, as_bytes: Collection[str] = ()
) -> StoredValues:
    """`as_bytes` names those of the reader's `byte_fields` that are wanted as `ByteRows`."""
    fields = {name: x for name, x in reader.view.fields.items() if name not in as_bytes}
    arrays = {name: np.empty((len(ids), *x.shape), x.dtype) for name, x in fields.items()}
    if not len(ids):
        return StoredValues(arrays, {name: ByteRows(0) for name in as_bytes}, {})
    program, request = program or Program(), Request(ids, sample_keys(0, 0, ids))
    read = reader.read(
        program, request, {name: SampleAddresses.of(x) for name, x in arrays.items()}
    )
    program.run()
    return StoredValues(arrays, read.byte_rows, read.faults())


def require_one_size(
    view: View, name: str, sample: int, shape: tuple[int, ...], expected: tuple[int, ...]
) -> None:
    if shape != expected:
        raise ConfigError(
            f"{view.name(sample)}, field {name!r}: its shape is {shape}, and the first is "
            f"{expected}; such images make an array only in a Loader, with Resize or PadTo"
        )


def _decoded(view: View, name: str, ids: Array, encoded: ByteRows) -> Array:
    """A window has several frames. Those that only pad it are black."""
    encoding, outer = view.encodings[name], view.layouts[name].outer_shape
    frames, rows, images = math.prod(outer), view.samples.rows(ids), []
    is_blank = blank_rows(view, name, ids)
    real = np.arange(len(encoded)) if is_blank is None else np.flatnonzero(~is_blank)
    for index in real.tolist():
        sample, row = ids[index // frames], rows[index // frames]
        try:
            with one_image() as reserve, encoded.stream(index) as stream:
                image = decode_image(stream, encoding, lambda _, nbytes: reserve(nbytes))
            images.append(image.transpose(2, 0, 1))
        except DataError as error:
            frame = f"frame {index % frames}: " * bool(outer)
            raise row_fault(view, row, name, f"{frame}{error}") from error
        require_one_size(view, name, sample, images[-1].shape, images[0].shape)
    shape = images[0].shape if images else (encoding.channels, 0, 0)
    every = np.zeros((len(encoded), *shape), encoding.field.dtype)
    for index, image in zip(real.tolist(), images, strict=True):
        every[index] = image
    return every.reshape(len(ids), *outer, *shape)
