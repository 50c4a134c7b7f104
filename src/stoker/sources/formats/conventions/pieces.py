"""One field in one file: the part that holds it, and the parts of that file's groups."""

import collections
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import VARIES, Field
from stoker.sources.formats.conventions.constants import RepeatedRows
from stoker.sources.formats.conventions.dtypes import Leaf, leaves
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.packing import member_with_packing
from stoker.sources.formats.conventions.semantics import Opened
from stoker.sources.formats.conventions.units import time_units_of
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.packing import Packing, TimeUnits
from stoker.sources.model.parts import Part
from stoker.sources.model.picking import picked


class FieldInFile(NamedTuple):
    """One field in one file. `inner_shape` is that of an array inside a record."""

    part: Part
    as_stored: StoredMember
    inner_shape: tuple[int, ...] = ()
    ragged: Field | None = None
    time_units: TimeUnits | None = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.part.shape[1:] + self.inner_shape


def piece_of(opened: Opened, field: Wanted, decode: bool) -> FieldInFile:
    rows = opened.rows
    leaf = leaves(rows.dtype).get(field.member)
    if leaf is None:
        wanted = ".".join(field.member)
        cause = f"has no member {wanted!r}" if wanted else "is compound, unlike the first file's"
        raise DataError(f"{rows.what} {cause}")
    rows.require_values(leaf)
    if leaf.is_variable and field.offsets:
        raise DataError(f"{rows.what} holds text or ragged rows, but offsets cut only numbers")
    if not rows.shape[0]:
        rows = RepeatedRows.zeros_for(rows)
    if leaf.is_variable or rows.dtype.hasobject:
        part = rows.member(field.member, leaf)
        return FieldInFile(part, StoredMember(0, part.dtype), ragged=ragged_content(leaf))
    part = rows.items
    if not field.member:
        as_stored = member_with_packing(opened.variable, rows.what, part.dtype, decode)
        return FieldInFile(part, as_stored, time_units=time_units_of(opened.variable, opened.path))
    leaf = leaves(part.dtype)[field.member]
    return FieldInFile(part, StoredMember(leaf.offset, leaf.dtype), leaf.inner_shape)


def with_time_units(as_stored: StoredMember, units: TimeUnits | None) -> StoredMember:
    if units is None:
        return as_stored
    packing = as_stored.packing or Packing(as_stored.dtype.newbyteorder("="))
    return as_stored._replace(packing=packing._replace(time_units=units))


def ragged_content(leaf: Leaf) -> Field | None:
    """What each value is, if h5py marks the type as arrays of numbers of any length."""
    element = leaf.dtype.metadata.get("vlen") if leaf.dtype.metadata else None
    if isinstance(element, np.dtype) and element.kind in "biufc":
        return Field((VARIES,), element)
    return None


def group_place(field: Wanted) -> int:
    """Which axis of a part is the field's group axis."""
    assert field.group_axis is not None
    return field.group_axis + (field.sample_axis is None or field.group_axis < field.sample_axis)


def split_into_groups(part: Part, axis: int) -> list[Part]:
    """A part for each index on an axis, which they lack."""
    whole = [range(length) for length in part.shape]
    return [picked(part, (*whole[1:axis], k, *whole[axis + 1 :])) for k in range(part.shape[axis])]


def summarise(storage: collections.Counter[str]) -> str:
    """How a column's parts are stored, in words."""
    if len(storage) == 1:
        return next(iter(storage))
    common = [f"{words} ({n} of {storage.total()})" for words, n in storage.most_common(2)]
    return "; ".join(common + ["others"] * (len(storage) > len(common)))
