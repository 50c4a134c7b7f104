"""Values that are read on opening, and repeated for all the rows of their file or group."""

import functools
import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.native.numbers import number_code
from stoker.sources.formats.conventions.arguments import split_attribute
from stoker.sources.formats.conventions.arranged import ArrangedRows
from stoker.sources.formats.conventions.dtypes import Leaf
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.nodes import Group, Rows, Variable
from stoker.sources.formats.conventions.semantics import Opened
from stoker.sources.model.parts import Box, Fallback, Part, RepeatedPart, check_shape
from stoker.sources.text import as_strings

_LISTED_NAMES = 30


class RepeatedRows:
    """`count` rows that are all the same `row`, in place of a variable's own."""

    storage = "constant"

    def __init__(self, row: Array, count: int, what: str) -> None:
        self._row, self.what = row, what
        self.shape, self.dtype = (count, *row.shape), row.dtype

    @classmethod
    def zeros_for(cls, rows: Rows) -> "RepeatedRows":
        """For a variable without values, since a part must have a row."""
        zeros = cls(np.zeros(rows.shape[1:], rows.dtype), 1, rows.what)
        zeros.storage = rows.storage
        return zeros

    @functools.cached_property
    def items(self) -> Part:
        return RepeatedPart(self._row, self.shape[0])

    def member(self, path: tuple[str, ...], leaf: Leaf) -> Part:
        row = self._row
        for name in path:
            row = row[name]
        return RepeatedPart(as_strings(row) if leaf.is_variable else row, self.shape[0])

    def library_reader(self, path: tuple[str, ...]) -> Fallback:
        return _InMemory(self.member(path, Leaf(0, self.dtype, ())).values())

    def require_values(self, leaf: Leaf) -> None:
        """The variable's own rows have been asked."""


@dataclass(eq=False)
class _InMemory(Fallback):
    """Gives boxes of values that have been read already."""

    values: Array
    library, rechunker, chunk_rows, objects = "", "", None, ()

    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        return (self.values[box] for box in boxes)


class ConstantReader:
    """Reads the constants of file after file. Equal ones, such as a static field, are held once."""

    def __init__(self) -> None:
        self._held: dict[Hashable, Array] = {}
        self._latest: dict[str, tuple[Hashable, Array]] = {}  # All of a file's groups may ask.

    def repeated(self, opened: Opened, count: int) -> Opened:
        """A variable that was opened as one row, with `count` of them."""
        identity, row = self._latest.get(opened.path, (None, None))
        if row is None or identity != opened.variable.identity:
            row = self._shared(_values_of(opened))
            self._latest[opened.path] = opened.variable.identity, row
        return opened._replace(rows=RepeatedRows(row, count, opened.rows.what))

    def _shared(self, row: Array) -> Array:
        if row.dtype.hasobject:
            return row
        row = np.asarray(row, row.dtype.newbyteorder("="), order="C")
        content = hashlib.blake2b(row.reshape(-1).view(np.uint8).data).digest()
        return self._held.setdefault((row.shape, row.dtype, content), row)


def _values_of(opened: Opened) -> Array:
    rows = opened.rows
    values = opened.variable.load(rows.what)
    if isinstance(rows, ArrangedRows):
        stored = RepeatedRows(values, 1, rows.what).library_reader(())
        (arranged,) = rows.arranging(stored, ()).read([(slice(0, 1),)])
        assert not isinstance(arranged, DataError)
        return arranged[0, ...]
    return values


def read_attribute(group: Group, label: str, field: Wanted) -> Array:
    """Numbers, or an object array of `str`."""
    path, name = split_attribute(field.path)
    holder = group.get(path) if path else group
    start, place = f"{label}: constant {field.name!r}", f" of {path!r}" * bool(path)
    if holder is None:
        raise DataError(f"{start} is an attribute{place}, but there is no such {group.noun}")
    attributes = holder.stored_attributes if isinstance(holder, Variable) else holder.attributes
    if not name or name not in attributes:
        known = ", ".join(map(repr, attributes.names()[:_LISTED_NAMES])) or "none"
        raise DataError(f"{start}: the attribute {name!r}{place} is missing; there are: {known}")
    value = as_constant(attributes.get(name))
    if value is None:
        raise DataError(f"{start} is the attribute {name!r}{place}, which is no numbers or text")
    check_shape((1, *value.shape), start)
    return value


def as_constant(attribute: Any) -> Array | None:
    """None unless it is numbers or text."""
    value = np.asarray(attribute)
    if number_code(value.dtype) or value.dtype.kind == "c":
        return value
    text = as_strings(value)
    return text if all(isinstance(x, str) for x in text.flat) else None


def in_one_type(values: list[Array]) -> list[Array]:
    """Writers store 1 as an integer and 1.5 as a float. Those that would change keep their type."""
    if not all(x.dtype.kind in "iufc" for x in values):
        return values
    dtype = np.result_type(*{x.dtype for x in values})
    is_exact = (x.dtype.kind not in "iu" or x.astype(dtype).tolist() == x.tolist() for x in values)
    return [x.astype(dtype) for x in values] if all(is_exact) else values
