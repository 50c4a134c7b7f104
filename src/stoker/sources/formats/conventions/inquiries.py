"""What `semantics.py` will look up and read, for formats that fetch it for many files at once."""

from collections.abc import Callable, Iterator
from functools import partial

from stoker.sources.formats.conventions.codes import code_table
from stoker.sources.formats.conventions.coordinates import read_coordinate
from stoker.sources.formats.conventions.descriptions import describe
from stoker.sources.formats.conventions.dtypes import leaves
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.conventions.frames import column_names, has_masked_values
from stoker.sources.formats.conventions.grids import axis_order
from stoker.sources.formats.conventions.nodes import Variable
from stoker.sources.formats.conventions.semantics import is_plain
from stoker.sources.formats.conventions.units import read_all_times, units_of


def inquiries(
    field: Wanted, variable: Variable, first: Variable | None, decode: bool
) -> Iterator[Callable[[], object]]:
    """Calls that do not depend on each other, and whose results are not needed.

    `first` is the field's variable in the first file, or None if there is only one file.
    """
    if is_plain(variable, field.path):
        return
    yield partial(has_masked_values, variable)
    if first is None:
        return
    if leaf := leaves(variable.dtype).get(field.member):
        yield partial(code_table, variable, field.path, field.member, leaf.dtype)
    yield partial(column_names, variable, field.path)
    yield partial(describe, variable, False)
    yield partial(_read_times, variable, first, field.path, decode)
    for axis in range(variable.ndim):
        yield partial(_read_axis, variable, first, field.sample_axis, axis)
    for name in variable.attributes.text("coordinates").split():
        yield partial(_read_other, variable, first, field.sample_axis, name)


def _own_axis(variable: Variable, first: Variable, sample_axis: int | None) -> int | None:
    if sample_axis is None or variable.ndim != first.ndim:
        return None
    return axis_order(first.axis_names(), variable.axis_names())[sample_axis]


def _read_axis(variable: Variable, first: Variable, sample_axis: int | None, axis: int) -> None:
    coordinate = variable.axis_coordinates()[axis]
    if coordinate and axis != _own_axis(variable, first, sample_axis):
        read_coordinate(coordinate)


def _read_other(variable: Variable, first: Variable, sample_axis: int | None, name: str) -> None:
    other, axis = variable.nearby(name), _own_axis(variable, first, sample_axis)
    if other and axis is not None and variable.axis_names()[axis] not in other.axis_names():
        read_coordinate(other)


def _read_times(variable: Variable, first: Variable, path: str, decode: bool) -> None:
    units = units_of(variable, path)
    if decode and units.time_scale and not units.agrees_with(units_of(first, path)):
        read_all_times(variable)
