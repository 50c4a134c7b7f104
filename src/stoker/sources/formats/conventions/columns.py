"""Joins each field's variables, file after file, into columns that agree with each other."""

import collections
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.constants import (
    ConstantReader,
    RepeatedRows,
    in_one_type,
    read_attribute,
)
from stoker.sources.formats.conventions.dtypes import promote
from stoker.sources.formats.conventions.fields import Kind, Wanted, as_stored_in, naming_constant
from stoker.sources.formats.conventions.nodes import Group
from stoker.sources.formats.conventions.offsets import doubt_of_ends, read_offsets, require_inside
from stoker.sources.formats.conventions.pieces import (
    FieldInFile,
    group_place,
    piece_of,
    split_into_groups,
    summarise,
    with_time_units,
)
from stoker.sources.formats.conventions.semantics import FieldSemantics, Opened
from stoker.sources.formats.conventions.sparse import SparseJoiner, mixed_storage
from stoker.sources.model.columns import Column, Member, StoredMember
from stoker.sources.model.parts import Part, RepeatedPart


class PlainRows(NamedTuple):
    """A variable of numbers, with rows, whose meaning needs no check."""

    part: Part
    storage: str


# A format's quick way to a field in one file or group. With None, it is opened as usual.
FindPlain: TypeAlias = Callable[[Wanted], PlainRows | None]


class ColumnJoiner:
    """Collects each field's variable from file after file, and joins them into columns.

    A group that `groups` names is a file here. Those along a `group_axis` are split off at the end.
    """

    def __init__(self, wanted: list[Wanted], decode: bool, several: bool, searches: bool) -> None:
        self._wanted, self._decode = wanted, decode
        self._variables = [x for x in wanted if x.kind in (Kind.ROWS, Kind.CONSTANT)]
        by_variable = collections.defaultdict(list)
        for x in wanted:
            if x.kind is Kind.ROWS and not (x.member or x.offsets) and x.group_axis is None:
                by_variable[x.path, x.sample_axis].append(x)
        self._may_be_plain = list(by_variable.values())  # Those of one variable share its part.
        self._sparse = {
            x: SparseJoiner(x, decode, several) for x in wanted if x.kind is Kind.SPARSE
        }
        self._attributes: dict[Wanted, list[Array]] = {
            x: [] for x in wanted if x.kind is Kind.ATTRIBUTE
        }
        self._semantics = FieldSemantics(self._variables, decode, several, searches)
        self._constants = ConstantReader()
        self._pieces: dict[Wanted, list[FieldInFile]] = {field: [] for field in wanted}
        self._storage = {field: collections.Counter[str]() for field in wanted}
        self._offsets: dict[str, list[Array]] = collections.defaultdict(list)
        self._doubt_of_offsets = ""
        self.files: list[str] = []  # The labels of those that have rows.
        self.was_plain = False  # Whether `find_plain` described all of the last one added.
        self._row_counts: list[int] = []
        self._group_counts: list[int] = []  # Only with a group axis.

    @property
    def labels(self) -> list[str]:
        """The name of each part."""
        pairs = zip(self.files, self._group_counts, strict=False)
        return [f"{label}[{k}]" for label, count in pairs for k in range(count)] or self.files

    @property
    def doubts(self) -> list[str]:
        """After `finish`: what to warn of."""
        doubts = [x for joiner in self._sparse.values() for x in joiner.doubts]
        return [*doubts, *self._semantics.doubts, *filter(None, [self._doubt_of_offsets])]

    def add(
        self, group: Group, label: str, find_plain: FindPlain | None = None
    ) -> list[Opened] | None:
        """Continue every field with one file or group. None if it has no rows.

        Otherwise it returns the variables, except those that `find_plain` has described.
        """
        plain = self._find_plain(find_plain) if find_plain else {}
        counts = {x.part.shape[0] for x in plain.values()}
        self.was_plain = len(plain) == len(self._wanted) and len(counts) == 1
        if self.was_plain:
            self.files.append(label)
            self._row_counts.append(counts.pop())
            self._add_plain(plain, label)
            return []

        stored = {x: as_stored_in(group, x) for x in self._variables if x not in plain}
        opened = self._open(group, label, {x: y for x, y in stored.items() if x.kind is Kind.ROWS})
        ragged = {x.offsets: x.name for x in reversed(opened) if x.offsets}
        offsets = {path: read_offsets(group, label, path, name) for path, name in ragged.items()}
        matrices = {field: joiner.open(group, label) for field, joiner in self._sparse.items()}

        lengths = [(repr(x.path), len(matrix.offsets) - 1) for x, matrix in matrices.items()]
        for field in (x for x in self._variables if x in opened or x in plain):
            if field in plain:
                lengths.append((repr(field.path), plain[field].part.shape[0]))
            elif field.offsets:
                require_inside(cuts := offsets[field.offsets], opened[field].rows, field.name)
                lengths.append((f"{field.name!r}, with {len(cuts)} offsets,", len(cuts) - 1))
            else:
                lengths.append((repr(field.path), opened[field].rows.shape[0]))
        if not (count := self._agreed(label, "rows", lengths)):
            return None
        if not (plain or matrices) and all(x.offsets for x in opened):  # Nothing else counts rows.
            for field, source in opened.items():
                doubt = doubt_of_ends(offsets[field.offsets], source.rows, field.name)
                self._doubt_of_offsets = self._doubt_of_offsets or doubt
        constants = {x: y for x, y in stored.items() if x.kind is Kind.CONSTANT}
        for field, source in self._open(group, label, constants).items():
            opened[field] = self._constants.repeated(source, count)
        self._count_groups(label, opened)

        self.files.append(label)
        self._row_counts.append(count)
        self._add_plain(plain, label)
        for field, source in opened.items():
            self._add_piece(field, piece_of(source, stored[field], self._decode))
            self._semantics.add(stored[field], label, source, self._pieces[field][-1].as_stored)
            self._storage[field][source.rows.storage] += 1
        for path, cuts in offsets.items():
            self._offsets[path].append(cuts)
        for field, matrix in matrices.items():
            self._sparse[field].add(matrix, label)
        for field, values in self._attributes.items():
            values.append(read_attribute(group, label, field))
        found = [*opened.values(), *(y for x in matrices.values() for y in (x.data, x.indices))]
        return list({id(x.variable): x for x in found if x.variable.size}.values())

    def finish(self) -> dict[str, Member]:
        for field, values in self._attributes.items():
            for value, count in zip(in_one_type(values), self._row_counts, strict=True):
                part = RepeatedPart(value, count)
                self._add_piece(field, FieldInFile(part, StoredMember(0, part.dtype)))
                self._storage[field][RepeatedRows.storage] += 1
        columns: dict[Hashable, Column] = {}
        members = {}
        for field, pieces in self._pieces.items():
            if field in self._sparse:
                members[field.name] = self._sparse[field].finish()
                continue
            # The members of a compound share one column.
            key = tuple(piece.part for piece in pieces), field.offsets, field.group_axis
            if key not in columns:
                columns[key] = self._column(field, key[0])
            members[field.name] = self._member(field, columns[key], pieces)
        return members

    def _find_plain(self, find: FindPlain) -> dict[Wanted, PlainRows]:
        return {x: rows for same in self._may_be_plain if (rows := find(same[0])) for x in same}

    def _add_plain(self, plain: dict[Wanted, PlainRows], label: str) -> None:
        for field, (part, storage) in plain.items():
            self._add_piece(field, FieldInFile(part, _as_it_is(part.dtype)))
            self._semantics.add_plain(field, label)
            self._storage[field][storage] += 1

    def _open(self, group: Group, label: str, fields: dict[Wanted, Wanted]) -> dict[Wanted, Opened]:
        """Takes how the file stores each field. A variable that several use is opened once."""
        once: dict[Hashable, Opened] = {}
        for field, stored in fields.items():
            if stored.kind is Kind.SPARSE:
                raise mixed_storage(field.name, label, next(iter(self.files), "the first file"))
            if (key := (stored.path, stored.sample_axis)) not in once:
                with naming_constant(field):
                    once[key] = self._semantics.open(group, label, stored)
        return {field: once[x.path, x.sample_axis] for field, x in fields.items()}

    def _agreed(self, label: str, what: str, counts: list[tuple[str, int]]) -> int:
        """The number of `what` that each of the named fields has."""
        if len({count for _, count in counts}) > 1:
            found = " but ".join(f"{name} has {count}" for name, count in dict.fromkeys(counts))
            hint = self._semantics.hint(label)
            raise DataError(f"{label}: the fields differ in their number of {what}: {found}{hint}")
        return counts[0][1] if counts else 1

    def _count_groups(self, label: str, opened: dict[Wanted, Opened]) -> None:
        counts = []
        for field, source in opened.items():
            if field.group_axis is not None:
                if group_place(field) >= len(source.rows.shape):
                    raise DataError(f"{source.rows.what} has fewer axes than in the first file")
                counts.append((repr(field.path), source.rows.shape[group_place(field)]))
        if counts:
            self._group_counts.append(self._agreed(label, "groups", counts))

    def _add_piece(self, field: Wanted, last: FieldInFile) -> None:
        pieces = self._pieces[field]
        pieces.append(last)
        first, label = pieces[0], self.files[len(pieces) - 1]
        if first.part.shape[1:] == last.part.shape[1:] and first.inner_shape == last.inner_shape:
            return
        hint = self._semantics.hint(label)
        # Rows may differ in their lengths, unless that is only because they are not decoded.
        is_mendable = hint and field.sample_axis is not None and first.row_shape != last.row_shape
        ranks = len(first.row_shape), len(last.row_shape)
        if first.inner_shape != last.inner_shape or ranks[0] != ranks[1] or is_mendable:
            raise DataError(
                f"the rows of {field.name!r} have shape {first.row_shape} in {self.files[0]} but "
                f"{last.row_shape} in {label}{hint}"
            )

    def _for_each_group(self, by_file: tuple[Any, ...]) -> tuple[Any, ...]:
        pairs = zip(by_file, self._group_counts, strict=False)
        return tuple(value for value, count in pairs for _ in range(count)) or by_file

    def _column(self, field: Wanted, parts: tuple[Part, ...]) -> Column:
        if field.group_axis is None:
            parts = self._for_each_group(parts)
        else:
            parts = tuple(x for part in parts for x in split_into_groups(part, group_place(field)))
        offsets = tuple(self._offsets[field.offsets]) if field.offsets else None
        return Column(field.name, parts, summarise(self._storage[field]), offsets=offsets)

    def _member(self, field: Wanted, column: Column, pieces: list[FieldInFile]) -> Member:
        by_file, categories = tuple(piece.as_stored for piece in pieces), None
        if field.kind is not Kind.ATTRIBUTE:
            by_file = self._semantics.reconcile(field, list(by_file))
            categories = self._semantics.categories(field)
        found: dict[np.dtype[Any], str] = {}
        for as_stored, label in zip(by_file, self.files, strict=True):
            packing = as_stored.packing
            converted = packing and (self._decode or packing.codes)
            found.setdefault(packing.dtype if packing and converted else as_stored.dtype, label)
        dtype = promote(found, field.name)
        if field.kind is not Kind.ATTRIBUTE:
            self._semantics.check_missing(field, dtype)
        by_file = tuple(map(with_time_units, by_file, (piece.time_units for piece in pieces)))
        ragged, *others = {piece.ragged for piece in pieces}
        return Member(
            field.name,
            column,
            dtype,
            self._for_each_group(by_file),
            pieces[0].inner_shape,
            self._decode,
            ragged=None if others else ragged,
            categories=categories,
        )


@functools.cache
def _as_it_is(dtype: np.dtype[Any]) -> StoredMember:
    return StoredMember(0, dtype)
