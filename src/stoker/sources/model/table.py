"""A source's stored data, whatever its format: columns that share their rows."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.codecs.images import Encoding
from stoker.fields import VARIES, Array
from stoker.io.objects import Objects
from stoker.io.remote.threads import in_parallel
from stoker.sources.model.packing import Packing
from stoker.sources.model.parts import Part

_PARTS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Column:
    """One stored array, continued through all the files: a part for each."""

    name: str
    parts: tuple[Part, ...]
    storage: str = "contiguous"  # Its parts' layouts and codecs, in words.
    # For replaying an order: whether the copy that was read then was remote.
    was_remote: bool | None = None

    @functools.cached_property
    def shapes(self) -> Array:
        return np.array([part.shape for part in self.parts], np.int64)

    @functools.cached_property
    def starts(self) -> Array:
        """The first row of each part, then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.shapes[:, 0])])

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(int(n[0]) if (n == n[0]).all() else VARIES for n in self.shapes.T[1:])

    @functools.cached_property
    def row_bytes(self) -> Array:
        return np.array([part.row_bytes for part in self.parts], np.int64)

    @functools.cached_property
    def group_starts(self) -> Array:
        """The first row of each row group, then the number of rows."""
        return self.cut([part.group_rows for part in self.parts])

    @functools.cached_property
    def is_remote(self) -> bool:
        if self.was_remote is not None:
            return self.was_remote
        return not all(part.is_local for part in self.parts)

    @functools.cached_property
    def needs_whole_group(self) -> bool:
        if not self.is_variable:
            return self.is_remote or any(part.needs_whole_group for part in self.parts)
        # A row that is an object of its own takes a request anyway.
        indexes = (part.row_index for part in self.parts)
        return self.is_remote and all(
            x and x.objects is not None and not x.rows_are_files for x in indexes
        )

    @property
    def in_memory(self) -> bool:
        return self.parts[0].in_memory

    @property
    def is_stored(self) -> bool:
        """Whether it lies in files or other objects. If not, it is in memory or computed."""
        return bool(self.parts[0].objects)

    @property
    def is_variable(self) -> bool:
        """Whether its rows vary in length, and so reach a batch as Python objects."""
        return self.parts[0].dtype.hasobject

    def cut(self, rows_by_part: Sequence[int]) -> Array:
        """The starts of pieces of so many rows that never span parts, then the number of rows."""
        spans = zip(self.starts[:-1], self.starts[1:], rows_by_part, strict=True)
        return np.concatenate([*(np.arange(*span) for span in spans), self.starts[-1:]])

    def part_of(self, rows: Any) -> Any:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def name_group(self, row: int) -> str:
        """The rows, counted in their file, of the row group that holds `row`."""
        group = np.searchsorted(self.group_starts, row, side="right") - 1
        first, end = self.group_starts[group : group + 2] - self.starts[self.part_of(row)]
        return f"rows {first} to {end - 1}"


class StoredMember(NamedTuple):
    """A member as one part stores it: where it lies in an item, and in which type."""

    offset: int
    dtype: np.dtype[Any]
    packing: Packing | None = None


@dataclass(frozen=True, eq=False)
class Member:
    """The values that a field takes from a column: each item whole, or one member of a compound."""

    name: str
    column: Column
    dtype: np.dtype[Any]
    stored: tuple[StoredMember, ...]  # For each part.
    inner_shape: tuple[int, ...] = ()  # Of a member that is itself an array.
    unpacked: bool = False
    encoding: Encoding | None = None  # Set if its values stand for images.

    @classmethod
    def whole(cls, column: Column) -> "Member":
        stored = tuple(StoredMember(0, part.dtype) for part in column.parts)
        return cls(column.name, column, stored[0].dtype.newbyteorder("="), stored)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.column.row_shape + self.inner_shape


@dataclass(frozen=True, eq=False)
class Table:
    """All the columns of a source. They have the same rows, cut into the same parts."""

    labels: tuple[str, ...]  # The name of each part: a file, or a group in a file.
    columns: tuple[Column, ...]
    # Takes a `View` of this table and a `ReadPlan` or None, and gives the view's `Reader`.
    open_reader: Callable[[Any, Any], Any]
    parts_are_groups: bool = False  # Whether the parts are groups.
    may_map: bool = True
    # Finds the rows whose time does not follow that of the row before, and says how for each.
    time_jumps: Callable[[], dict[int, str]] | None = None

    @property
    def starts(self) -> Array:
        """The first row of each part, then the number of rows."""
        return self.columns[0].starts

    @functools.cached_property
    def objects(self) -> tuple[Objects, ...]:
        parts = (part for column in self.columns for part in column.parts)
        return tuple(dict.fromkeys(objects for part in parts for objects in part.objects))

    @property
    def is_remote(self) -> bool:
        return any(column.is_remote for column in self.columns)

    @property
    def rows_are_files(self) -> bool:
        index = self.columns[0].parts[0].row_index
        return index is not None and index.rows_are_files

    @functools.cached_property
    def digest(self) -> str:
        """Tells data sets apart by layout and content, wherever their files lie."""
        digest = hashlib.blake2b(digest_size=16)
        parts = [part for column in self.columns for part in column.parts]
        each = in_parallel if self.is_remote else map
        for first in range(0, len(parts), _PARTS_AT_ONCE):
            for excerpts in each(_excerpts_of, parts[first : first + _PARTS_AT_ONCE]):
                digest.update(excerpts)
        return digest.hexdigest()

    def part_of(self, rows: Any) -> Any:
        return self.columns[0].part_of(rows)

    def name_row(self, row: int) -> str:
        part = int(self.part_of(row))
        row -= int(self.starts[part])
        if self.rows_are_files:
            return self.columns[0].parts[part].objects[0].name(row)
        return f"{self.labels[part]}, row {row}"


def _excerpts_of(part: Part) -> bytes:
    return b"".join([repr(part.shape).encode(), *part.excerpts()])
