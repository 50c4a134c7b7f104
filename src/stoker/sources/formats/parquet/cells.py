"""Turns what pyarrow decodes of one leaf into rows."""

import functools
import itertools
import marshal
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import VARIES, Array, Field
from stoker.sources.formats.parquet.leaves import BYTES, TEXT, SchemaLeaf, is_list, pyarrow
from stoker.sources.model.group_index import DecodedRows, Flaw


class Cells(NamedTuple):
    """Some rows of a leaf, taken apart."""

    values: Any  # An Arrow array of all their values.
    lengths: list[Array]  # For each level of lists, that of each list. A null one has 0.
    # For each level, and then for the values: where each row's entries start, then the end.
    bounds: list[Array]
    is_null: Array  # For each row, whether it is, or holds, a null.

    @classmethod
    def of(cls, array: Any, leaf: SchemaLeaf) -> "Cells":
        pa, lengths, bounds = pyarrow(), list[Array](), [np.arange(len(array) + 1)]
        is_null = np.zeros(len(array), bool)
        while True:
            array = array.storage if isinstance(array, pa.ExtensionArray) else array
            array = array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array
            is_struct = isinstance(array, pa.StructArray)
            is_last = not (is_struct or is_list(array.type))
            if array.null_count and is_last and leaf.null_is_nan:
                array = pa.array(array.to_numpy(zero_copy_only=False))
            if array.null_count:
                nulls = np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False))
                is_null[_rows_of(nulls, bounds[-1])] = True
            if is_last:
                return cls(array, lengths, bounds, is_null)
            if is_struct:
                array = array.field(0)
                continue
            offsets, array = _opened(array)
            lengths.append(offsets[1:] - offsets[:-1])
            bounds.append(offsets[bounds[-1]])


class Form(NamedTuple):
    """What a leaf's rows become."""

    leaf: SchemaLeaf
    lengths: tuple[int, ...]  # Of each level of lists, where all rows agree on it.

    @property
    def content(self) -> Field | None:
        """The array that each row is, if it is one. Only its first axis may vary."""
        kind = self.leaf.kind
        if not isinstance(kind, np.dtype) or VARIES in self.lengths[1:]:
            return None
        return Field(self.leaf.shape or self.lengths, kind)

    @property
    def is_fixed(self) -> bool:
        return self.content is not None and VARIES not in self.lengths

    @property
    def to_value(self) -> Callable[[memoryview], Any] | None:
        if self.is_fixed:
            return None
        if content := self.content:
            return functools.partial(_to_array, content)
        return _to_lists if self.lengths else _to_text if self.leaf.kind == TEXT else bytes

    def rows(self, array: Any) -> DecodedRows:
        cells = Cells.of(array, self.leaf)
        flaws = self._flaws(cells)
        if not (content := self.content):
            values, bounds = (
                _marshalled(cells, self.leaf) if self.lengths else byte_values(cells.values)
            )
            return DecodedRows(values, bounds, flaws)
        values, bounds = _numbers(cells.values, content.dtype), cells.bounds[-1]
        if not self.is_fixed:
            if flaws:  # What is left of such a row may make no array.
                values, bounds = _without(flaws, values, bounds)
            return DecodedRows(values.view(np.uint8), bounds * values.itemsize, flaws)
        if not flaws:
            return DecodedRows(values.reshape(len(array), *content.shape))
        values, bounds = _without(flaws, values, bounds)
        rows = np.zeros((len(array), *content.shape), content.dtype)
        rows[np.diff(bounds) > 0] = values.reshape(-1, *content.shape)
        return DecodedRows(rows, None, flaws)

    def _flaws(self, cells: Cells) -> list[Flaw]:
        null = "it holds a null" if self.lengths else "it is null"
        null += "; the file may only name the image, in its path" * self.leaf.is_image
        flaws = [Flaw(np.flatnonzero(cells.is_null), null)]
        for length, lengths, bounds in zip(self.lengths, cells.lengths, cells.bounds, strict=False):
            if length != VARIES and (lengths != length).any() and self.content:
                rows = np.unique(_rows_of(np.flatnonzero(lengths != length), bounds))
                flaws.append(Flaw(rows, f"it has a list of another length than the usual {length}"))
        return [flaw for flaw in flaws if len(flaw.rows)]


def _opened(lists: Any) -> tuple[Array, Any]:
    """Where each list starts among the values of all, then their number; and those values."""
    pa = pyarrow()
    if isinstance(lists, pa.FixedSizeListArray) and not lists.null_count:
        size = lists.type.list_size
        offsets = np.arange(len(lists) + 1) * size
        return offsets, lists.values.slice(lists.offset * size, offsets[-1])
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = lists.offsets.to_numpy().astype(np.int64)
        return offsets - offsets[0], lists.values.slice(offsets[0], offsets[-1] - offsets[0])
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return np.append(0, lengths.cumsum(dtype=np.int64)), lists.flatten()


def _rows_of(entries: Array, bounds: Array) -> Array:
    return bounds.searchsorted(entries, side="right") - 1


def _without(flaws: list[Flaw], values: Array, bounds: Array) -> tuple[Array, Array]:
    """With the flawed rows emptied."""
    is_sound, counts = np.ones(len(bounds) - 1, bool), np.diff(bounds)
    is_sound[np.concatenate([flaw.rows for flaw in flaws])] = False
    return values[is_sound.repeat(counts)], np.append(0, (counts * is_sound).cumsum())


def _numbers(array: Any, dtype: np.dtype[Any]) -> Array:
    """Where a value is null, there is any number."""
    pa = pyarrow()
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # A direct cast rounds twice.
    elif pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    elif pa.types.is_date32(array.type):
        array = array.cast(pa.int32()).cast(pa.int64())
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def byte_values(array: Any) -> tuple[Array, Array]:
    array = array.cast(pyarrow().large_binary())
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return np.frombuffer(data or b"", np.uint8), bounds


def _marshalled(cells: Cells, leaf: SchemaLeaf) -> tuple[Array, Array]:
    """Lists that make no array, as bytes that only `_to_lists` reads, in this same process."""
    if isinstance(leaf.kind, np.dtype):
        items = _numbers(cells.values, leaf.kind).tolist()
    else:
        data, bounds = byte_values(cells.values)
        to_value = bytes if leaf.kind == BYTES else _to_text
        items = [to_value(data.data[a:b]) for a, b in itertools.pairwise(bounds.tolist())]
    for lengths in reversed(cells.lengths):
        items = [items[a:b] for a, b in itertools.pairwise([0, *lengths.cumsum().tolist()])]
    rows = list(map(marshal.dumps, items))
    return np.frombuffer(b"".join(rows), np.uint8), np.cumsum([0, *map(len, rows)])


def _to_lists(row: memoryview) -> Any:
    return marshal.loads(row) if len(row) else None


def _to_text(row: memoryview) -> str:
    return str(row, "utf-8", "surrogateescape")


def _to_array(content: Field, row: memoryview) -> Array:
    return np.frombuffer(row, content.dtype).reshape(content.shape)
