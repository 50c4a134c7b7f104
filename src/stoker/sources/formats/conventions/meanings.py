"""Compares the fields of two sources, as `semantics.py` does the files of one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.conventions.anndata import sparse_shape
from stoker.sources.formats.conventions.codes import CodeTable, code_table
from stoker.sources.formats.conventions.coordinates import Coordinate, Coordinates
from stoker.sources.formats.conventions.descriptions import describe
from stoker.sources.formats.conventions.fields import Kind, Wanted, as_stored_in
from stoker.sources.formats.conventions.frames import gene_names
from stoker.sources.formats.conventions.grids import Grid, align, grid_of, grid_of_columns
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.semantics import is_plain
from stoker.sources.formats.conventions.timeline import TimedFiles, find_dates, has_dates
from stoker.sources.formats.conventions.units import Units, units_of
from stoker.sources.model.columns import Member
from stoker.sources.model.meanings import RowDates
from stoker.sources.ops.indexing import Index


class Said(NamedTuple):
    """What one file says of a field. The grid has only the axes of a sample."""

    grid: Grid | None = None
    units: Units = Units()
    codes: CodeTable = {}  # noqa: RUF012
    descriptions: dict[str, Any] = {}  # noqa: RUF012
    is_dated: bool = False


# Opens a source's first file or group again, and calls a function on it.
Revisit: TypeAlias = Callable[[Callable[[Group], Said]], Said]


def telling(group: Group, wanted: Sequence[Wanted]) -> list[Wanted]:
    """The fields whose numbers may have a meaning that the file gives."""

    def tells(field: Wanted) -> bool:
        if field.kind is Kind.ATTRIBUTE or field.member:
            return False
        found = group.get(field.path)
        is_telling = isinstance(found, Variable) and not is_plain(found, field.path)
        kind = as_stored_in(group, field).kind
        return kind is Kind.SPARSE or (is_telling and kind is not Kind.CATEGORICAL)

    return [*filter(tells, wanted)]


def with_meanings(
    members: dict[str, Member],
    fields: Sequence[Wanted],
    label: str,
    revisit: Revisit,
    files: TimedFiles | None,
) -> dict[str, Member]:
    return members | {
        x.name: replace(members[x.name], meaning=FileMeaning(label, x, revisit, files))
        for x in fields
    }


@dataclass(frozen=True, eq=False)
class FileMeaning:
    """The `Meaning` of a field of HDF5 files or Zarr stores."""

    label: str
    field: Wanted
    revisit: Revisit
    files: TimedFiles | None  # None if the parts are groups.
    slices: tuple[Sequence[Index], ...] = ()

    def sliced(self, indices: Sequence[Index]) -> Self:
        return replace(self, slices=(*self.slices, indices))

    def unlike(self, first: Self, *, is_cropped: bool) -> str:
        ours, theirs, found = self._said, first._said, list[str]()
        if not ours.units.agrees_with(theirs.units):
            found.append(f"the units {ours.units}, not {theirs.units}")
        shared = [code for code in ours.codes if code in theirs.codes]
        pairs = {f"the code {x} for": (ours.codes[x], theirs.codes[x]) for x in shared}
        pairs |= {x: (y, theirs.descriptions.get(x)) for x, y in ours.descriptions.items() if y}
        found += [f"{x} {a!r}, not {b!r}" for x, (a, b) in pairs.items() if b and a != b][:1]
        if ours.grid and theirs.grid:
            lies_anywhere = is_cropped or self.field.sample_axis is None
            alignment = align(theirs.grid, ours.grid, None if lies_anywhere else 0)
            found += alignment.mendable + alignment.remaining
        return self._described(first, found)

    def misordered(self, others: Sequence[Self]) -> str:
        for other in others:
            for name in self._axes.keys() & other._axes.keys():
                theirs, ours = (Grid([name], [x._axes[name]], {}) for x in (other, self))
                if found := align(theirs, ours, None).mendable:
                    return self._described(other, found)
        return ""

    @property
    def is_dated(self) -> bool:
        return self.files is not None and self.field.kind is Kind.ROWS and self._said.is_dated

    def dates(self, rows: Array) -> RowDates | None:
        try:
            return find_dates(self.files, rows) if self.files else None
        except DataError:  # The samples may still be sound.
            return None

    def _described(self, other: Self, found: list[str]) -> str:
        ours, theirs = (f"{x.field.path!r} in {x.label}" for x in (self, other))
        differences = " and ".join(dict.fromkeys(found))
        return differences and f"{ours} differs from {theirs}: it has {differences}"

    @property
    def _axes(self) -> dict[str, Coordinate | None]:
        grid = self._said.grid
        return dict(zip(grid.names, grid.coordinates, strict=True)) if grid else {}

    @functools.cached_property
    def _said(self) -> Said:
        try:
            said = self.revisit(self._read)
        except DataError:  # Reading the samples reports it, and those that are sound go on.
            return Said()
        return said._replace(grid=functools.reduce(_sliced, self.slices, said.grid))

    def _read(self, group: Group) -> Said:
        field, found = self.field, group.get(self.field.path)
        if isinstance(found, Group):
            shape = sparse_shape(found)
            genes = gene_names(found, field.path, shape[1]) if shape else None
            return Said(_without(grid_of_columns(genes), [0]))
        variable = group.variable(self.label, field.path)
        axis = None if field.sample_axis is None else field.sample_axis % variable.ndim
        grid = grid_of(variable, field.path, axis, field.group_axis, Coordinates())
        if grid and field.offsets:  # The axis that they cut comes first in each sample.
            rest = _without(grid, [axis])
            grid = Grid(["", *rest.names], [None, *rest.coordinates], {})
        elif grid:
            grid = _without(grid, [axis, field.group_axis])
        codes = code_table(variable, (), variable.dtype)
        units, descriptions = units_of(variable, field.path), describe(variable, bool(codes))
        return Said(grid, units, codes, descriptions, has_dates(variable, axis))


def _without(grid: Grid, axes: Sequence[int | None]) -> Grid:
    kept = [k for k in range(len(grid.names)) if k not in axes]
    return Grid([grid.names[k] for k in kept], [grid.coordinates[k] for k in kept], grid.others)


def _sliced(grid: Grid | None, indices: Sequence[Index]) -> Grid | None:
    if grid is None or len(grid.names) != len(indices):
        return None
    taken = Grid(grid.names, [*map(_part_of, grid.coordinates, indices)], {})
    return _without(taken, [k for k, index in enumerate(indices) if isinstance(index, int)])


def _part_of(coordinate: Coordinate | None, index: Index) -> Coordinate | None:
    """None if it is out of range, as it may be in a file that a subset leaves out."""
    if coordinate is None or coordinate.values.ndim != 1:
        return None
    try:
        return coordinate._replace(values=np.atleast_1d(coordinate.values[index]))
    except IndexError:
        return None
