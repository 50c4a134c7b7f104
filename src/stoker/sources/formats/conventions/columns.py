"""Joins each field's variables, file after file, into columns that agree with each other."""

import collections
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.sources.formats.conventions.dtypes import leaves, promote
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.nodes import Group, Rows, Variable
from stoker.sources.formats.conventions.packing import member_with_packing
from stoker.sources.formats.conventions.semantics import FieldSemantics, Opened
from stoker.sources.model.columns import Column, Member, StoredMember
from stoker.sources.model.parts import Part


class _FieldInFile(NamedTuple):
    """One field in one file. `inner_shape` is that of an array inside a record."""

    part: Part
    as_stored: StoredMember
    inner_shape: tuple[int, ...] = ()

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.part.shape[1:] + self.inner_shape


def _summarise(storage: collections.Counter[str]) -> str:
    if len(storage) == 1:
        return next(iter(storage))
    common = [f"{words} ({n} of {storage.total()})" for words, n in storage.most_common(2)]
    return "; ".join(common + ["others"] * (len(storage) > len(common)))


class ColumnJoiner:
    """Collects each field's variable from file after file, and joins them into columns."""

    def __init__(self, wanted: list[Wanted], decode: bool, several: bool, searches: bool) -> None:
        self.labels: list[str] = []
        self._wanted = wanted
        self._decode = decode
        self._semantics = FieldSemantics(wanted, decode, several, searches)
        self._pieces: dict[Wanted, list[_FieldInFile]] = {field: [] for field in wanted}
        self._storage = {field: collections.Counter[str]() for field in wanted}

    def add(self, group: Group, label: str) -> list[Opened]:
        """Continue every field with the rows of one file or group. Returns their variables."""
        opened = {
            (path, axis): self._semantics.open(group, label, path, axis)
            for path, axis in dict.fromkeys((x.path, x.sample_axis) for x in self._wanted)
        }
        lengths = {x.path: x.rows.shape[0] for x in opened.values()}
        if len({x.rows.shape[0] for x in opened.values()}) > 1:
            found = " but ".join(f"{path!r} has {count}" for path, count in lengths.items())
            hint = self._semantics.hint(label)
            raise DataError(f"{label}: the fields differ in their number of rows: {found}{hint}")
        if not any(lengths.values()):
            return []
        self.labels.append(label)
        for field in self._wanted:
            source = opened[field.path, field.sample_axis]
            self._pieces[field].append(self._piece(source.variable, source.rows, field))
            self._check_shape(field)
            self._semantics.add(field, label, source, self._pieces[field][-1].as_stored)
            self._storage[field][source.rows.storage] += 1
        return list(opened.values())

    def finish(self) -> dict[str, Member]:
        columns: dict[tuple[Part, ...], Column] = {}
        members = {}
        for field, pieces in self._pieces.items():
            parts = tuple(piece.part for piece in pieces)
            storage = _summarise(self._storage[field])
            column = columns.setdefault(parts, Column(field.name, parts, storage))
            members[field.name] = self._member(field, column, pieces)
        self._semantics.warn()
        return members

    def _piece(self, variable: Variable, rows: Rows, field: Wanted) -> _FieldInFile:
        leaf = leaves(rows.dtype).get(field.member)
        if leaf is None:
            wanted = ".".join(field.member)
            cause = (
                f"has no member {wanted!r}" if wanted else "is compound, unlike the first file's"
            )
            raise DataError(f"{rows.what} {cause}")
        rows.require_values(leaf)
        if leaf.is_variable or rows.dtype.hasobject:
            part = rows.member(field.member, leaf)
            return _FieldInFile(part, StoredMember(0, part.dtype))
        part = rows.items
        if not field.member:
            as_stored = member_with_packing(variable, rows.what, part.dtype, self._decode)
            return _FieldInFile(part, as_stored)
        leaf = leaves(part.dtype)[field.member]
        return _FieldInFile(part, StoredMember(leaf.offset, leaf.dtype), leaf.inner_shape)

    def _check_shape(self, field: Wanted) -> None:
        first, last = self._pieces[field][0], self._pieces[field][-1]
        agree = first.inner_shape == last.inner_shape and len(first.row_shape) == len(
            last.row_shape
        )
        if not agree or (field.sample_axis is not None and first.row_shape != last.row_shape):
            raise DataError(
                f"the rows of {field.name!r} have shape {first.row_shape} in {self.labels[0]} but "
                f"{last.row_shape} in {self.labels[-1]}"
                + "; if each is one sample, such as a volume, pass sample_axis=None" * agree
                + self._semantics.hint(self.labels[-1])
            )

    def _member(self, field: Wanted, column: Column, pieces: list[_FieldInFile]) -> Member:
        by_part = self._semantics.reconcile(field, [piece.as_stored for piece in pieces])
        found: dict[np.dtype[Any], str] = {}
        for as_stored, label in zip(by_part, self.labels, strict=True):
            packing = as_stored.packing
            converted = packing and (self._decode or packing.codes)
            found.setdefault(packing.dtype if packing and converted else as_stored.dtype, label)
        dtype = promote(found, field.name)
        self._semantics.check_missing(field, dtype)
        return Member(field.name, column, dtype, by_part, pieces[0].inner_shape, self._decode)
