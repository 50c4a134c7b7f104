"""Where each array of a ragged field lies, and its shape, whichever way the source gave them."""

import math
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import VARIES, Array, Field
from stoker.io.byte_rows import ByteRows
from stoker.native.records import address
from stoker.transforms.compiler.stage import Work
from stoker.transforms.ragged.boxes import unboxed


class RaggedRows(NamedTuple):
    """Dense arrays in memory. One that is damaged, or only pads a window, has a shape of zeros."""

    addresses: Array
    shapes: Array
    memory: object  # Keeps them alive.


def find_rows(work: Work, stored: Field, content: Field) -> RaggedRows:
    """Those of `work`, in C order, once its program has run. Failures go to its faults."""
    if work.byte_rows is None:
        rows, errors = _of_objects(work.source.as_array(stored, work.count).ravel(), content)
    else:
        rows, errors = _of_bytes(work.byte_rows, content)
    if work.blank is not None:
        rows.shapes[work.blank] = 0
    for index, error in errors.items():
        rows.shapes[index] = 0
        if work.blank is None or not work.blank[index]:
            work.faults.setdefault(index // math.prod(stored.shape), error)
    return rows


def _of_objects(values: Array, content: Field) -> tuple[RaggedRows, dict[int, DataError]]:
    arrays, errors = [], {}
    for index, value in enumerate(values.tolist()):
        try:
            arrays.append(unboxed(value, content))
        except DataError as error:
            errors[index] = error.with_traceback(None)
            arrays.append(np.empty((0,) * len(content.shape)))
    addresses = np.fromiter(map(address, arrays), np.int64, len(arrays))
    return RaggedRows(addresses, np.array([x.shape for x in arrays], np.int64), arrays), errors


def _of_bytes(found: ByteRows, content: Field) -> tuple[RaggedRows, dict[int, DataError]]:
    sizes, addresses = found.sizes(), found.records["address"].copy()
    memory: object = found
    if not addresses[sizes > 0].all():  # Some still lie in their files.
        memory = packed = np.empty(sizes.sum(), np.uint8)
        addresses = address(packed) + found.copy_to(packed)[:-1]
    errors = dict(found.failures())
    if found.shapes is not None:
        return RaggedRows(addresses, found.shapes.copy(), memory), errors
    shapes = np.empty((len(found), len(content.shape)), np.int64)
    shapes[:], step = content.shape, max(-content.nbytes, 1)
    shapes[:, content.shape.index(VARIES)] = sizes // step
    for index in np.flatnonzero(sizes % step).tolist():
        errors[index] = DataError(f"it is damaged: {sizes[index]} bytes make no {content}")
    return RaggedRows(addresses, shapes, memory), errors
