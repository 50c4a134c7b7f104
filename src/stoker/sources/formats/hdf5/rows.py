"""Row indexes for datasets of strings and ragged rows, and what h5py makes of their bytes."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from h5py import h5t

from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.formats.hdf5 import heap
from stoker.sources.formats.hdf5.dtypes import is_verbatim
from stoker.sources.formats.hdf5.remote.sparse_copy import HeldBytes
from stoker.sources.formats.hdf5.remote.stream import stream_of
from stoker.sources.model.columns import Column, Member, StoredMember
from stoker.sources.model.parts import UNWRITTEN, ArrayPart, Part, RowIndex
from stoker.sources.reading.column_info import usable_index
from stoker.sources.reading.immediate import try_reading
from stoker.sources.reading.stored import stored_view

_MOST_REMOTE_ROWS = 100_000_000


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


def heap_rows(dataset: Any, file: File | RemoteFile, references: Part) -> RowIndex | None:
    base, itemsize = dataset.file.userblock_size, 1
    to_value: Callable[[memoryview], Any] = _up_to_zero
    if not h5py.check_string_dtype(dataset.dtype):
        element = h5py.check_vlen_dtype(dataset.dtype)
        to_value, itemsize = _numbers(element), element.itemsize
    if (stream := stream_of(dataset)) is None:
        sizes = functools.partial(_local_sizes, references, itemsize, file.size)
        return RowIndex(references, to_value, file, heap.locator(base, itemsize), sizes=sizes)
    # Fetching ahead needs to know where every row lies, so the references are read now.
    if dataset.size > _MOST_REMOTE_ROWS or not (index := usable_index(references)):
        return None
    written = index.chunks[index.chunks["offset"] != UNWRITTEN]
    with stream.reading_values(written[["offset", "size"]].tolist()):
        if stream.is_trial:
            return None
        fetched = replace(references, index=index._replace(objects=HeldBytes(stream.copy)))
        values = _read_references(fetched)
    extents = heap.remote_references(values, itemsize, base, file.size)
    sizes = functools.partial(_remote_sizes, extents, file.size)
    return RowIndex(ArrayPart(extents), to_value, file, heap.locate_fetched, sizes=sizes)


def _local_sizes(references: Part, itemsize: int, file_size: int) -> Array:
    return heap.row_sizes(_read_references(references), itemsize, file_size)


def _remote_sizes(extents: Array, file_size: int) -> Array:
    return np.where(extents["length"] <= file_size, extents["length"], 0)


def _read_references(references: Part) -> Array:
    """All of them. Those in a damaged chunk lead nowhere."""
    column, byte = Column("references", (references,)), np.dtype(np.uint8)
    member = Member(column.name, column, byte, (StoredMember(0, byte),), (heap.REFERENCE.itemsize,))
    view = stored_view([column.name], {column.name: member})
    read = try_reading(view.table.open_reader(view, None), np.arange(references.shape[0]))
    values: Array = read.arrays[column.name].view(heap.REFERENCE)[..., 0]
    values[list(read.faults)] = heap.NOWHERE
    return values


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
