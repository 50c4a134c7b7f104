"""Row indexes for datasets of strings and ragged rows, and what h5py makes of their bytes."""

import functools
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
from h5py import h5t

from stoker.fields import Array
from stoker.io.objects import Objects
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.formats.hdf5 import heap
from stoker.sources.formats.hdf5.dtypes import is_verbatim
from stoker.sources.model.parts import Part, RowIndex


def has_heap_references(dataset: Any) -> bool:
    """Whether the dataset's items are `heap.REFERENCE`s, to text or to plain numbers."""
    dtype, stored = dataset.dtype, dataset.id.get_type()
    if dtype.kind != "O" or dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        return False
    if h5py.check_string_dtype(dtype):
        return True
    element = h5py.check_vlen_dtype(dtype)
    is_number = isinstance(element, np.dtype) and element.kind in "iuf" and not element.metadata
    return is_number and element.isnative and is_verbatim(stored.get_super(), element)


def heap_rows(dataset: Any, file: Objects, references: Part) -> RowIndex:
    base = dataset.file.userblock_size
    if h5py.check_string_dtype(dataset.dtype):
        return RowIndex(references, _up_to_zero, file, heap.locator(base, 1))
    element = h5py.check_vlen_dtype(dataset.dtype)
    return RowIndex(references, _numbers(element), file, heap.locator(base, element.itemsize))


def padded_strings(dataset: Any, items: Part, member: tuple[str, ...]) -> RowIndex | None:
    """For fixed-length strings that are `items`, or one member of them."""
    stored, leaf = dataset.id.get_type(), leaves(items.dtype)[member]
    for name in member:
        stored = stored.get_member_type(
            stored.get_member_index(name.encode(errors="surrogateescape"))
        )
    if stored.get_class() != h5t.STRING:
        return None
    to_text = {h5t.STR_NULLTERM: _up_to_zero, h5t.STR_SPACEPAD: _without_spaces}
    place = slice(leaf.offset, leaf.offset + leaf.dtype.itemsize)
    return RowIndex(items, to_text.get(stored.get_strpad(), _without_zeros), member=place)


@functools.cache
def _numbers(dtype: np.dtype[Any]) -> Callable[[memoryview], Array]:
    return functools.partial(np.frombuffer, dtype=dtype)


def _up_to_zero(row: memoryview) -> str:
    return bytes(row).partition(b"\0")[0].decode(errors="surrogateescape")


def _without_zeros(row: memoryview) -> str:
    return bytes(row).rstrip(b"\0").decode(errors="surrogateescape")


def _without_spaces(row: memoryview) -> str:
    return bytes(row).rstrip(b" ").rstrip(b"\0").decode(errors="surrogateescape")
