"""A source's stored data, whatever its format: columns that share their rows."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.io.objects import Objects
from stoker.io.remote.threads import in_parallel
from stoker.sources.model.columns import Column
from stoker.sources.model.numbering import Numbering
from stoker.sources.model.parts import Part
from stoker.sources.model.samples import digest_of

_PARTS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Table:
    """All the columns of a source.

    Within one of its parts, each column's rows lie in one file or group.
    """

    labels: tuple[str, ...]  # The name of each part: a file, or a group in a file.
    columns: tuple[Column, ...]  # No two have the same name.
    # Takes a `View` of this table and a `ReadPlan` or None, and gives the view's `Reader`.
    open_reader: Callable[[Any, Any], Any]
    parts_are_groups: bool = False  # Whether the parts are groups.
    may_map: bool = True
    # Finds the rows whose time does not follow that of the row before, and says how for each.
    time_jumps: Callable[[], dict[int, str]] | None = None
    # The part of each row, if the columns are not all cut alike. They have their own labels then.
    own_parts: Numbering | None = None
    # Takes the columns and what computes their digest, and may know it from an earlier run.
    recall_digest: Callable[[Sequence[Column], Callable[[], str]], str] | None = None

    @functools.cached_property
    def parts(self) -> Numbering:
        return self.own_parts or Numbering(self.columns[0].row_starts)

    @property
    def row_count(self) -> int:
        return int(self.parts.starts[-1])

    @functools.cached_property
    def objects(self) -> tuple[Objects, ...]:
        parts = (part for column in self.columns for part in column.parts)
        return tuple(dict.fromkeys(objects for part in parts for objects in part.objects))

    @property
    def is_remote(self) -> bool:
        return any(column.is_remote for column in self.columns)

    @property
    def rows_are_files(self) -> bool:
        return any(all(map(_rows_are_files, column.parts)) for column in self.columns)

    @functools.cached_property
    def digest(self) -> str:
        """Tells data sets apart by layout and content, wherever their files lie."""
        recall = self.recall_digest
        return recall(self.columns, self._compute_digest) if recall else self._compute_digest()

    def _compute_digest(self) -> str:
        digest = hashlib.blake2b(digest_size=16)
        parts = [part for column in self.columns for part in column.parts]
        for first in range(0, len(parts), _PARTS_AT_ONCE):
            some = parts[first : first + _PARTS_AT_ONCE]
            # A computed part asks for another table's digest. It must do so on this thread, since
            # Python 3.11 has one lock for this property of all tables.
            remote = iter(in_parallel(_excerpts_of, [x for x in some if not x.is_local]))
            for part in some:
                digest.update(_excerpts_of(part) if part.is_local else next(remote))
        for column in self.columns:
            if column.offsets:
                digest.update(digest_of(*column.offsets).encode())
            if column.row_map is not None:
                digest.update(column.row_map.describe().encode())
        return digest.hexdigest()

    def part_of(self, rows: Any) -> Any:
        return self.parts.at(rows)

    def shapes_of(self, column: Column) -> Array:
        """The column's stored shape in each of the table's parts."""
        if self.own_parts is None:
            return column.shapes
        shapes: Array = column.shapes[column.part_at(self.own_parts.first_rows())]
        return shapes

    def labels_of(self, column: Column) -> tuple[str, ...]:
        return column.labels or self.labels

    def name_row(self, row: int, column: Column | None = None) -> str:
        """Where a row lies: in one column, or else in all."""
        columns = (column,) if column else self.columns if self.own_parts else self.columns[:1]
        columns = tuple(x for x in columns if x.is_stored) or columns[:1]
        names = (self.name_own_row(int(x.own_rows(np.array([row]))[0]), x) for x in columns)
        return " and ".join(dict.fromkeys(names))

    def name_own_row(self, row: int, column: Column) -> str:
        part = int(column.row_starts.searchsorted(row, side="right")) - 1
        row -= int(column.row_starts[part])
        if named := column.parts[part].row_names:
            return named.prefix + named.names[row]
        if _rows_are_files(column.parts[part]):
            return column.parts[part].objects[0].name(row)
        return f"{self.labels_of(column)[part]}, row {row}"


def _rows_are_files(part: Part) -> bool:
    return part.row_index is not None and part.row_index.rows_are_files


def _excerpts_of(part: Part) -> bytes:
    return b"".join([repr(part.shape).encode(), *part.excerpts()])
