"""What joining a field will look up and read, for formats that fetch it for many files at once."""

import posixpath
from collections.abc import Callable, Iterator
from functools import partial

from stoker.sources.formats.conventions.codes import categories_of
from stoker.sources.formats.conventions.constants import read_attribute
from stoker.sources.formats.conventions.coordinates import read_coordinate
from stoker.sources.formats.conventions.descriptions import describe
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.formats.conventions.fields import Kind, Wanted, as_stored_in
from stoker.sources.formats.conventions.frames import (
    column_names,
    gene_names,
    has_masked_values,
    labels_in,
)
from stoker.sources.formats.conventions.grids import axis_order
from stoker.sources.formats.conventions.nodes import Group, Variable
from stoker.sources.formats.conventions.semantics import is_plain
from stoker.sources.formats.conventions.units import read_all_times, units_of


def variables_of(group: Group, field: Wanted) -> list[Wanted]:
    """The variables whose chunks the field is read from in one file, each as a field."""
    field = as_stored_in(group, field)
    if field.kind is Kind.SPARSE:
        paths = (posixpath.join(field.path, name) for name in ("data", "indices"))
        return [field._replace(path=path, kind=Kind.ROWS) for path in paths]
    if field.kind is Kind.CATEGORICAL:
        field = field._replace(kind=Kind.ROWS)
    return [] if field.kind is Kind.ATTRIBUTE else [field._replace(offsets="")]


def readings(group: Group, field: Wanted, several: bool) -> Iterator[Callable[[Group], object]]:
    """What is read of the group beside those variables, in calls that do not need each other."""
    field = as_stored_in(group, field)
    if field.offsets:
        yield partial(_load, field.offsets)
    if field.kind is Kind.CONSTANT:
        yield partial(_load, field.path)
    elif field.kind is Kind.ATTRIBUTE:
        yield lambda group: read_attribute(group, "", field)
    elif field.kind is Kind.CATEGORICAL and not field.member:
        path = posixpath.join(posixpath.dirname(field.path), "categories")
        yield lambda group: labels_in(group.get(path))
    elif field.kind is Kind.SPARSE:
        yield partial(_load, posixpath.join(field.path, "indptr"))
        if several:
            yield partial(_read_genes, field.path)


def _load(path: str, group: Group) -> None:
    if isinstance(variable := group.get(path), Variable) and variable.size:
        variable.load(path)


def _read_genes(path: str, group: Group) -> None:
    if matrix := group.get(path):
        gene_names(matrix, path, 0)


def inquiries(
    field: Wanted, variable: Variable, first: Variable | None, decode: bool
) -> Iterator[Callable[[], object]]:
    """Calls that do not depend on each other, and whose results are not needed.

    `first` is the field's variable in the first file, or None if there is only one file.
    """
    if is_plain(variable, field.path):
        return
    yield partial(has_masked_values, variable)
    if leaf := leaves(variable.dtype).get(field.member):
        yield partial(categories_of, variable, field.path, field.member, leaf.dtype)
    if first is None:
        return
    yield partial(column_names, variable, field.path)
    yield partial(describe, variable, False)
    yield partial(_read_times, variable, first, field.path, decode)
    for axis in range(variable.ndim):
        yield partial(_read_axis, variable, first, field, axis)
    for name in variable.attributes.text("coordinates").split():
        yield partial(_read_other, variable, first, field.sample_axis, name)


def _own_axis(variable: Variable, first: Variable, sample_axis: int | None) -> int | None:
    if sample_axis is None or variable.ndim != first.ndim:
        return None
    return axis_order(first.axis_names(), variable.axis_names())[sample_axis]


def _read_axis(variable: Variable, first: Variable, field: Wanted, axis: int) -> None:
    coordinate = variable.axis_coordinates()[axis]
    free = (_own_axis(variable, first, x) for x in (field.sample_axis, field.group_axis))
    if coordinate and axis not in free:
        read_coordinate(coordinate)


def _read_other(variable: Variable, first: Variable, sample_axis: int | None, name: str) -> None:
    other, axis = variable.nearby(name), _own_axis(variable, first, sample_axis)
    if other and axis is not None and variable.axis_names()[axis] not in other.axis_names():
        read_coordinate(other)


def _read_times(variable: Variable, first: Variable, path: str, decode: bool) -> None:
    units = units_of(variable, path)
    if decode and units.time_scale and not units.agrees_with(units_of(first, path)):
        read_all_times(variable)
