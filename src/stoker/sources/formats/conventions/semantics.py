"""Gives variables as their users know them, and checks that all files mean the same by them."""

import functools
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.sources.formats.conventions.arranged import ArrangedRows, Arrangement, text_encoding
from stoker.sources.formats.conventions.codes import CommonCodes, categories_of, code_table
from stoker.sources.formats.conventions.coordinates import Coordinates
from stoker.sources.formats.conventions.descriptions import describe
from stoker.sources.formats.conventions.fields import Kind, Wanted
from stoker.sources.formats.conventions.frames import has_masked_values
from stoker.sources.formats.conventions.grids import (
    Alignment,
    Grid,
    align,
    axis_order,
    complete,
    grid_of,
)
from stoker.sources.formats.conventions.missing import MissingSearch
from stoker.sources.formats.conventions.nodes import Group, Rows, Variable
from stoker.sources.formats.conventions.packing import has_unclear_limits, meant_dtype
from stoker.sources.formats.conventions.units import CommonUnits, units_of
from stoker.sources.model.columns import StoredMember

# What opening may read, over all fields and files, to see whether any value is missing.
_SEARCH_BYTES = 32 << 20
_SCALES = ("scale_factor", "add_offset")
# Variables that may take their meaning from others beside them: AnnData's, pandas' and CF's.
_TELLING_PATH = re.compile(
    r"(^|/)(X|raw\.X|codes|block\d+_values|layers/[^/]+|[^/]*(bnds|bounds))$"
)


class Opened(NamedTuple):
    """One variable of one file, with its rows as `decode` asks for them."""

    path: str
    variable: Variable
    rows: Rows
    is_padded: bool = False


@functools.lru_cache(maxsize=1024)
def is_telling_path(path: str) -> bool:
    return bool(_TELLING_PATH.search(path))


def is_plain(variable: Variable, path: str) -> bool:
    """Whether nothing in the file can give the variable's numbers another meaning."""
    has_names = variable.dtype.metadata or variable.dtype.names  # An enum, or a table.
    return not (variable.attributes.follow_conventions or has_names or is_telling_path(path))


class _FieldState:
    """What the files so far have said about one field."""

    def __init__(self, decode: bool, search_bytes: int) -> None:
        self.parts = 0
        self.codes = CommonCodes()
        self.units = CommonUnits(decode)
        self.missing = MissingSearch(search_bytes)
        self.is_named_categorical = False  # By the user, who then expects common codes.
        self.first_by_categorical: dict[bool, str] = {}  # The first file that is one, and is not.
        self.descriptions: dict[str, tuple[Any, str]] = {}


class FieldSemantics:
    """The keeper of what a source's numbers mean, while its files are opened one by one.

    For each file or group, `open` its variables and then `add` its fields. `several` says whether
    there can be anything to compare, and `searches` whether values are read to see if any is
    missing. Each kind of doubt gives one warning for each field.
    """

    def __init__(self, wanted: list[Wanted], decode: bool, several: bool, searches: bool) -> None:
        self._decode, self._several = decode, several
        budget = _SEARCH_BYTES // max(len(wanted), 1) if searches else -1
        self._fields = {x.name: _FieldState(decode, budget) for x in wanted}
        self._grids: dict[tuple[str, int | None], tuple[Grid, str]] = {}
        self._coordinates = Coordinates()
        self._doubts: dict[tuple[str, str], str] = {}
        self._hint = ("", "")

    def open(self, group: Group, label: str, field: Wanted) -> Opened:
        path, axis = field.path, field.sample_axis
        variable = group.variable(label, path)
        opened = Opened(path, variable, variable.rows(axis, f"{label}: {path!r}"))
        if is_plain(variable, path):
            return opened
        alignment = self._align(opened, label, field) if self._several else None
        return self._arranged(opened, label, axis, alignment)

    def add(self, field: Wanted, label: str, opened: Opened, as_stored: StoredMember) -> None:
        variable, state = opened.variable, self._fields[field.name]
        number, state.parts = state.parts, state.parts + 1
        if as_stored.packing and not (self._decode and as_stored.packing.dtype.kind == "f"):
            state.missing.add(variable, opened.rows.what, as_stored, opened.is_padded)
        state.is_named_categorical |= field.kind is Kind.CATEGORICAL
        if is_plain(variable, field.path):
            state.first_by_categorical.setdefault(False, label)
            return
        table = code_table(variable, field.member, as_stored.dtype) if self._several else {}
        names = (
            None if table else categories_of(variable, field.path, field.member, as_stored.dtype)
        )
        state.first_by_categorical.setdefault(names is not None, label)
        state.codes.add(number, label, table := table or dict(enumerate(names or ())))
        if self._several and not field.member:
            self._compare_attributes(field, number, label, variable, as_stored, bool(table))
        if not field.member:
            self._check_encoding(field.name, label, variable, as_stored)

    def add_plain(self, field: Wanted, label: str) -> None:
        """As `add`, for a variable with axes that can raise no new doubt, and is no time."""
        state = self._fields[field.name]
        state.parts += 1
        state.first_by_categorical.setdefault(False, label)

    def hint(self, label: str) -> str:
        """For an error about the shapes in this file: how `decode` would mend them, if it would."""
        return f"; {self._hint[1]}" if self._hint[0] == label else ""

    def reconcile(self, field: Wanted, by_part: list[StoredMember]) -> tuple[StoredMember, ...]:
        """The field in each part, with its times on one scale and its codes in one table."""
        state = self._fields[field.name]
        if problem := state.units.lacking(len(by_part)):
            self._doubt(field.name, "units", f"field {field.name!r} {problem}")
        by_part, are_categories = (
            state.units.apply(by_part),
            False not in state.first_by_categorical,
        )
        by_part, renumbered = state.codes.apply(by_part, self._decode, are_categories)
        if renumbered and not state.is_named_categorical:
            self._doubt(field.name, "codes", f"field {field.name!r} {renumbered}")
        return tuple(by_part)

    def categories(self, field: Wanted) -> tuple[Hashable, ...] | None:
        """After `reconcile`: the name of each code, if it is a categorical in every file."""
        state = self._fields[field.name]
        first, names = state.first_by_categorical, state.codes.names
        if len(first) > 1:
            found = (
                f"field {field.name!r} is a categorical in {first[True]} but not in {first[False]}"
            )
            if state.is_named_categorical:
                raise DataError(f"{found}; store it as one in every file")
            self._doubt(field.name, "categorical", f"{found}; its numbers are joined as they are")
        return None if False in first else tuple(names[code] for code in range(len(names)))

    def check_missing(self, field: Wanted, dtype: np.dtype[Any]) -> None:
        finding = self._fields[field.name].missing.finding
        if not finding or (self._decode and dtype.kind == "f"):
            return
        remedy = (
            "moments() leaves them out, but integers have no NaN"
            if self._decode
            else "moments() leaves them out, and decode=True makes them NaN in floats"
        )
        if (field.name, "packed") not in self._doubts:
            self._doubt(field.name, "missing", f"{finding}, which arrive as numbers; {remedy}")

    @property
    def doubts(self) -> list[str]:
        return list(self._doubts.values())

    def _doubt(self, name: str, kind: str, message: str) -> None:
        self._doubts.setdefault((name, kind), message)

    def _needs_decode(self, label: str, path: str, kind: str, message: str) -> None:
        self._doubt(path, kind, message)
        self._hint = (label, message)

    def _align(self, opened: Opened, label: str, field: Wanted) -> Alignment | None:
        """Compare the variable's axes with the first file's. None if they need no change."""
        path, variable, rows = opened.path, opened.variable, opened.rows
        axis, own_group_axis = field.sample_axis, field.group_axis
        first, first_label = self._grids.get((path, axis), (None, ""))
        if first and len(first.names) != variable.ndim:  # The shapes are refused later.
            return None
        if first and own_group_axis is not None:
            own_group_axis = axis_order(first.names, variable.axis_names())[own_group_axis]
        own_axis = first_axis = None if axis is None else axis % variable.ndim
        if first and first_axis is not None:
            own_axis = axis_order(first.names, variable.axis_names())[first_axis]
        grid = grid_of(variable, path, own_axis, own_group_axis, self._coordinates)
        if grid is None or not rows.shape[0]:
            return None
        if first is None:
            self._grids[path, axis] = grid, label
            return None
        alignment = align(first, grid, first_axis)
        if complete(first, grid, alignment.order):
            self._grids[path, axis] = first, label
        start = f"{rows.what} differs from that in {first_label}: it has"
        if alignment.remaining:
            found = " and ".join(dict.fromkeys(alignment.remaining))
            self._doubt(path, "grid", f"{start} {found}; the files are joined as they are")
        if not alignment.mendable:
            return None
        found = f"{start} {' and '.join(alignment.mendable)}"
        if not self._decode:
            self._needs_decode(label, path, "order", f"{found}; decode=True puts it in that order")
            return None
        route = f"on {variable.library}'s slower route"
        self._doubt(path, "order", f"{found}; it is put in that order, {route}")
        return alignment

    def _arranged(
        self, opened: Opened, label: str, axis: int | None, alignment: Alignment | None
    ) -> Opened:
        path, variable, what = opened.path, opened.variable, opened.rows.what
        order, places = alignment[:2] if alignment else (list(range(variable.ndim)), {})
        axis = None if axis is None else order[axis]
        shape, encoding = variable.full_shape(), text_encoding(variable)
        if variable.dtype == "S1" and order[-1:] in ([], [axis]):  # Each sample is one character.
            encoding = ""
        is_short = shape != variable.shape
        if not (alignment or is_short or encoding):
            return opened
        if self._decode and not variable.dtype.names:
            fill = variable.padding() if is_short else None
            how = Arrangement(order, places, shape, fill, encoding, variable.repacking)
            return Opened(
                path, variable, ArrangedRows(variable.rows(axis, what), axis, how), is_short
            )
        if self._decode:
            self._doubts[path, "order"] = (
                f"{what} is compound, so it is read as stored, though it is shorter than its "
                "dimensions or not in the first file's order"
            )
        elif is_short:
            found = f"{what} is stored as {variable.shape}, but its dimensions are {shape}"
            self._needs_decode(label, path, "short", f"{found}; decode=True fills it out")
        elif encoding:
            found = f"{what} is {encoding} text, stored as bytes"
            self._needs_decode(label, path, "text", f"{found}; decode=True gives its strings")
        return opened

    def _compare_attributes(
        self,
        field: Wanted,
        number: int,
        label: str,
        variable: Variable,
        as_stored: StoredMember,
        has_code_table: bool,
    ) -> None:
        state, units = self._fields[field.name], units_of(variable, field.path)
        if problem := state.units.add(number, label, variable, units, as_stored):
            self._doubt(field.name, "units", f"field {field.name!r} {problem}")
        for key, value in describe(variable, has_code_table).items():
            if not value:
                continue
            first, first_label = state.descriptions.setdefault(key, (value, label))
            if value != first:
                found = f"{key} {first!r} in {first_label} but {value!r} in {label}"
                self._doubt(field.name, key, f"field {field.name!r} has {found}")

    def _check_encoding(
        self, name: str, label: str, variable: Variable, as_stored: StoredMember
    ) -> None:
        """Note where the values that arrive are not those that the file's users see."""
        attributes, where = variable.attributes, f"the values of {name!r} in {label}"
        meant = meant_dtype(variable, variable.dtype)
        if not self._decode and as_stored.packing and as_stored.packing.is_scaled:
            self._doubt(name, "packed", f"{where} are packed; decode=True gives the real ones")
        elif not self._decode and meant != variable.dtype:
            found = f"are {meant.name} stored as {variable.dtype.name}"
            self._doubt(name, "sign", f"{where} {found}; decode=True gives the real ones")
        elif has_unclear_limits(attributes, variable.dtype):
            found = "are packed integers with a valid range in floats, which is not applied"
            self._doubt(name, "limits", f"{where} {found}: it may bound stored or real values")
        if variable.dtype.kind == "O" and any(x in attributes for x in _SCALES):
            self._doubt(name, "packed", f"{where} are packed, and ragged rows arrive as stored")
        if attributes.text("MATLAB_class") == "char":
            self._doubt(name, "text", f"{where} are MATLAB's text, and arrive as UTF-16 codes")
        if has_masked_values(variable):
            mask = f"the {variable.parent.noun} 'mask' beside them"
            self._doubt(name, "mask", f"{where} have gaps; {mask} says where")
