"""One stored array through all of a source's files, and the values that fields take from it."""

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stoker.codecs.images import Encoding
from stoker.fields import VARIES, Array, Field
from stoker.sources.model.alike import AlikeParts, ChunkSummary
from stoker.sources.model.faults import KnownFaults
from stoker.sources.model.meanings import Meaning
from stoker.sources.model.packing import Packing
from stoker.sources.model.parts import Part
from stoker.sources.model.ranges import Ranges, ramps
from stoker.sources.model.samples import Samples, Shifted


@dataclass(frozen=True, eq=False)
class Column:
    """One stored array, continued through all the files: a part for each."""

    name: str
    parts: tuple[Part, ...]
    storage: str = "contiguous"  # Its parts' layouts and codecs, in words.
    # For replaying an order: whether the copy that was read then was remote.
    was_remote: bool | None = None
    # For ragged rows that are stored flat: for each part, the stored row at which each of its rows
    # starts, and then where the last one ends. They never fall.
    offsets: tuple[Array, ...] | None = None
    # Which of its rows stands beside each of the table's, if not that of the same number.
    row_map: Samples | None = None
    labels: tuple[str, ...] = ()  # The name of each part, if they are not the table's parts.

    @functools.cached_property
    def alike(self) -> AlikeParts:
        return AlikeParts.among(self.parts)

    @functools.cached_property
    def chunk_summary(self) -> ChunkSummary:
        return ChunkSummary.of(self.parts)

    @functools.cached_property
    def largest_encoded_chunk(self) -> int:
        """As it is stored."""
        is_encoded = self.alike.each(lambda part: bool(part.index and part.index.codecs), bool)
        return int(self.chunk_summary.largest[is_encoded].max()) if is_encoded.any() else 0

    @functools.cached_property
    def can_map(self) -> bool:
        examples = self.alike.examples
        return all(x.can_map for x in examples) and bool(self.chunk_summary.is_complete.all())

    @functools.cached_property
    def shapes(self) -> Array:
        return self.alike.each(lambda part: part.shape)

    @functools.cached_property
    def starts(self) -> Array:
        """The first stored row of each part, then the number of them."""
        return np.concatenate([[0], np.cumsum(self.shapes[:, 0])])

    @functools.cached_property
    def row_starts(self) -> Array:
        """As `starts`, but counting each ragged row once."""
        if self.offsets is None:
            return self.starts
        return np.cumsum([0, *(len(offsets) - 1 for offsets in self.offsets)])

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(int(n[0]) if (n == n[0]).all() else VARIES for n in self.shapes.T[1:])

    @functools.cached_property
    def row_bytes(self) -> Array:
        return self.alike.each(lambda part: part.row_bytes)

    @functools.cached_property
    def group_starts(self) -> Array:
        """The first row of each row group, then the number of rows."""
        return self.cut(self.alike.each(lambda part: part.group_rows))

    @functools.cached_property
    def is_remote(self) -> bool:
        if self.was_remote is not None:
            return self.was_remote
        return not all(part.is_local for part in self.alike.examples)

    @functools.cached_property
    def needs_whole_group(self) -> bool:
        if not self.is_variable:
            return self.is_remote or any(part.needs_whole_group for part in self.alike.examples)
        if self.has_group_index:
            return True
        # A row that is an object of its own takes a request anyway.
        indexes = (part.row_index for part in self.parts)
        return self.is_remote and all(
            x and x.objects is not None and not x.rows_are_files for x in indexes
        )

    @functools.cached_property
    def has_group_index(self) -> bool:
        return any(part.groups for part in self.alike.examples)

    @functools.cached_property
    def in_archive(self) -> bool:
        return all(part.row_index and part.row_index.in_archive for part in self.parts)

    @functools.cached_property
    def in_memory(self) -> bool:
        return all(part.in_memory for part in self.parts)

    @functools.cached_property
    def is_stored(self) -> bool:
        """Whether any of it lies in files or other objects. If not, it is in memory or computed."""
        return any(part.objects for part in self.parts)

    @property
    def is_variable(self) -> bool:
        """Whether its rows vary in length, and so reach a batch as Python objects."""
        return self.parts[0].dtype.hasobject

    def cut(self, rows_by_part: Sequence[int] | Array) -> Array:
        """The starts of pieces of so many rows that never span parts, then the number of rows."""
        if not self.has_group_index:
            steps = np.asarray(rows_by_part)
            counts = -(-self.shapes[:, 0] // steps)
            firsts = self.starts[:-1].repeat(counts) + ramps(counts) * steps.repeat(counts)
            return np.append(firsts, self.starts[-1])
        parts = zip(self.parts, self.starts[:-1], rows_by_part, strict=True)
        return np.concatenate([*(first + x.cut(n) for x, first, n in parts), self.starts[-1:]])

    def part_of(self, rows: Any) -> Any:
        """Takes stored rows."""
        return np.searchsorted(self.starts, rows, side="right") - 1

    def own_rows(self, table_rows: Array) -> Array:
        return table_rows if self.row_map is None else self.row_map.rows(table_rows)

    def part_at(self, table_rows: Array) -> Array:
        return self.row_starts.searchsorted(self.own_rows(table_rows), side="right") - 1

    def stored_rows(self, rows: Array) -> Ranges:
        """Where some of its own ragged rows lie. Any may be empty."""
        at = rows + self.row_starts.searchsorted(rows, side="right") - 1
        return Ranges(self._bounds[at], self._bounds[at + 1])

    @functools.cached_property
    def _bounds(self) -> Array:
        assert self.offsets
        if len(self.offsets) == 1:
            return self.offsets[0]
        return np.concatenate([x + y for x, y in zip(self.offsets, self.starts, strict=False)])

    def only(self, part: int) -> "Column":
        """One part alone. Only those of the table's rows that lie in it can be read."""
        one = slice(part, part + 1)
        return replace(
            self,
            parts=self.parts[one],
            offsets=self.offsets and self.offsets[one],
            row_map=Shifted(self.row_map, -int(self.row_starts[part])),
            labels=self.labels[one],
        )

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
    faults: KnownFaults | None = None

    def with_code_count(self, count: int) -> "StoredMember":
        """For codes that join a larger table. A count that is known already is the file's own."""
        packing = self.packing or Packing(self.dtype.newbyteorder("="))
        return self._replace(packing=packing._replace(code_count=packing.code_count or count))


class Sparse(NamedTuple):
    """What makes a member's ragged rows dense: each value goes to the place that its index names.

    Values for one place add up.
    """

    indices: "Member"  # Integers, in a column with the same offsets.
    width: int  # Of a dense row.
    widths: tuple[int, ...]  # For each part, how many indices it has room for.
    # For each part, the int64 place of each index, or -1 to leave it out. None changes nothing.
    places: tuple[Array | None, ...]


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
    sparse: Sparse | None = None
    # If its values are Python objects that are all arrays: their shape, and their stored type.
    ragged: Field | None = None
    categories: tuple[Hashable, ...] | None = None  # If its values are codes: the name of each.
    meaning: Meaning | None = None

    @classmethod
    def whole(cls, column: Column, faults: Sequence[KnownFaults | None] = ()) -> "Member":
        """`faults`, if given, has an entry for each part."""
        pairs = itertools.zip_longest(column.parts, faults)
        stored = tuple(StoredMember(0, part.dtype, faults=known) for part, known in pairs)
        return cls(column.name, column, stored[0].dtype.newbyteorder("="), stored)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.sparse:
            return (self.sparse.width,)
        return (
            (VARIES,) * (self.column.offsets is not None) + self.column.row_shape + self.inner_shape
        )

    @property
    def has_packing(self) -> bool:
        """Whether being `unpacked` changes its values."""
        packings = (as_stored.packing for as_stored in set(self.stored))
        return any(
            x and (x.is_scaled or x.marks_missing or x.rescale != (1, 0, 1)) for x in packings
        )

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column, self.sparse.indices.column) if self.sparse else (self.column,)

    def moved(self, columns: Mapping[Column, Column]) -> "Member":
        """The same values in other columns that have the same parts, or just one of them."""
        column = columns.get(self.column, self.column)
        parts = slice(None)
        if len(column.parts) < len(self.stored):
            assert isinstance(column.row_map, Shifted)
            first = int(self.column.row_starts.searchsorted(-column.row_map.shift))
            parts = slice(first, first + 1)
        if sparse := self.sparse:
            indices = sparse.indices.moved(columns)
            sparse = Sparse(indices, sparse.width, sparse.widths[parts], sparse.places[parts])
        return replace(self, column=column, stored=self.stored[parts], sparse=sparse)
