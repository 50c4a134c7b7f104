"""Picks the reader for a view, and reads with it on the calling thread."""

from collections.abc import Mapping

import numpy as np

from stoker.codecs.images import decode_image
from stoker.codecs.images.allowance import one_image
from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.model.view import View
from stoker.sources.reading.custom import CustomReader
from stoker.sources.reading.groups import Groups
from stoker.sources.reading.reader import NEVER_STOPPING, Reader, Request
from stoker.sources.reading.residency import Residency
from stoker.sources.reading.stored import StoredReader


def open_reader(
    view: View, residency: Residency | None = None, groups: Groups | None = None
) -> Reader:
    if view.store.open_reader:
        reader: Reader = view.store.open_reader(view)
        return reader
    return CustomReader(view) if view.store.read else StoredReader(view, residency, groups)


def read_now(reader: Reader, ids: Array) -> dict[str, Array]:
    """New arrays of these samples. Random patches lie where seed 0 puts them in epoch 0."""
    batch, faults = try_reading(reader, ids)
    if faults:
        raise faults[min(faults)]
    return batch | {
        name: _decoded(reader, name, ids, batch[name]) for name in reader.view.encodings
    }


def require_one_size(
    view: View, name: str, sample: int, shape: tuple[int, ...], expected: tuple[int, ...]
) -> None:
    if shape != expected:
        raise ConfigError(
            f"{view.name(sample)}, field {name!r}: its shape is {shape}, and the first is "
            f"{expected}; such images make an array only in a Loader, with Resize or PadTo"
        )


def _decoded(reader: Reader, name: str, ids: Array, stored: Array) -> Array:
    view, images = reader.view, []
    encoding = view.encodings[name]
    for sample, row, value in zip(ids, view.samples.rows(ids), stored, strict=True):
        try:
            with one_image() as reserve:
                image = decode_image(value, encoding, lambda _, nbytes: reserve(nbytes))
            images.append(image.transpose(2, 0, 1))
        except DataError as error:
            raise reader.fault(row, name, str(error)) from error
        require_one_size(view, name, sample, images[-1].shape, images[0].shape)
    return np.array(images, order="C") if images else np.empty((0, encoding.channels, 0, 0), "u1")


def try_reading(
    reader: Reader, ids: Array, program: Program | None = None
) -> tuple[dict[str, Array], Mapping[int, DataError]]:
    """The stored values, and the errors of the samples that failed, by their place in `ids`."""
    fields = reader.view.fields
    batch = {name: np.empty((len(ids), *x.shape), x.dtype) for name, x in fields.items()}
    if not len(ids):
        return batch, {}
    program = program or Program()
    request = Request(ids, sample_keys(0, 0, ids), NEVER_STOPPING)
    reading = reader.read(program, request, {name: Rows.of(x) for name, x in batch.items()})
    program.run()
    return batch, reading.faults()
