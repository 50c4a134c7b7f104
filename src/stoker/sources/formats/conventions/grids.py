"""Compares the axes of a variable with those that it has in the first file."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.sources.formats.conventions.coordinates import (
    Coordinate,
    Coordinates,
    other_coordinates,
)
from stoker.sources.formats.conventions.frames import column_names
from stoker.sources.formats.conventions.nodes import Variable

_SYNONYMS = {"latitude": "lat", "longitude": "lon"}


class Grid(NamedTuple):
    """The axes of one variable, in their stored order. That of the samples has no coordinate."""

    names: list[str]
    coordinates: list[Coordinate | None]
    # Coordinates that are no axis's own, with the names of their axes.
    others: dict[str, tuple[list[str], Coordinate]]


class Alignment(NamedTuple):
    """How one file's grid differs from the first file's."""

    order: list[int]  # For each of the first file's axes, the one that matches it here.
    places: dict[int, Array]  # By stored axis, the indices that give the first file's order.
    mendable: list[str]  # What these two mend, in words.
    remaining: list[str]


def grid_of(
    variable: Variable,
    path: str,
    sample_axis: int | None,
    group_axis: int | None,
    known: Coordinates,
) -> Grid | None:
    """None if nothing says what the axes stand for."""
    if labels := column_names(variable, path):
        return grid_of_columns(None if 1 in (sample_axis, group_axis) else labels)
    if not variable.attributes.follow_conventions:
        return None
    names = variable.axis_names()
    coordinates = [
        None if scale is None or axis in (sample_axis, group_axis) else known.of(scale)
        for axis, scale in enumerate(variable.axis_coordinates())
    ]
    others = {}
    for name, other in other_coordinates(variable).items():
        axes = other.axis_names()
        # Whatever varies with the samples differs between files by right.
        if sample_axis is None or names[sample_axis] in axes or name in names:
            continue
        if group_axis is not None and names[group_axis] in axes:
            continue
        coordinate = known.of(other)
        if coordinate and (axes or " since " not in coordinate.units.text):
            others[name] = (axes, coordinate)
    return Grid(names, coordinates, others) if any(names) or others else None


def grid_of_columns(labels: Sequence[Hashable] | None) -> Grid:
    """That of a matrix whose columns have names."""
    columns = None if labels is None else Coordinate(np.array([str(x) for x in labels]))
    return Grid(["obs", "var"], [None, columns], {})


def axis_order(first: list[str], names: list[str]) -> list[int]:
    """Where each of the first file's axes lies among `names`, if they are the same axes."""
    first, names = ([_SYNONYMS.get(x.lower(), x) for x in axes] for axes in (first, names))
    if sorted(first) == sorted(names) and len(set(first)) == len(first):
        return [names.index(name) for name in first]
    return list(range(len(names)))


def complete(first: Grid, grid: Grid, order: list[int]) -> bool:
    """Give `first` the coordinates that only `grid` has, for later files. Says if there are any."""
    if len(first.names) != len(grid.names):
        return False
    added = {name: other for name, other in grid.others.items() if name not in first.others}
    first.others.update(added)
    lacking = [k for k, x in enumerate(first.coordinates) if x is None]
    for position in lacking:
        first.coordinates[position] = grid.coordinates[order[position]]
    return bool(added) or any(first.coordinates[k] is not None for k in lacking)


def align(first: Grid, grid: Grid, sample_axis: int | None) -> Alignment:
    """`sample_axis` counts in the first file. Without one, each file may lie anywhere."""
    order = axis_order(first.names, grid.names)
    found = Alignment(order, {}, [], [])
    if len(first.names) != len(order):
        return found
    axes = f"the axes {tuple(grid.names)}, not {tuple(first.names)}"
    if order != sorted(order):
        found.mendable.append(axes)
    for position, axis in enumerate(order):
        name, wanted, here = grid.names[axis], first.coordinates[position], grid.coordinates[axis]
        if wanted is None or here is None:
            renamed = name and first.names[position] not in ("", name)
            moved = name in first.names or first.names[position] in grid.names
            if renamed and moved:
                found.remaining.append(axes)
        elif wanted.equals(here):
            continue
        elif wanted.values.ndim == 1 and (places := wanted.places_in(here)) is not None:
            found.places[axis] = places
            how = "reversed" if (np.diff(places) == -1).all() else "in another order"
            found.mendable.append(f"{name!r} {how}")
        elif sample_axis is not None:
            found.remaining.append(_difference(name, wanted, here))
        elif _direction(wanted) * _direction(here) < 0:
            found.remaining.append(f"{name!r} running the other way")
    for name in first.others.keys() & grid.others.keys():
        (wanted_axes, wanted), (own_axes, here) = first.others[name], grid.others[name]
        here = _arranged(here, own_axes, wanted_axes, grid.names, found.places)
        if not wanted.equals(here):
            found.remaining.append(_difference(name, wanted, here))
    return found


def _arranged(
    coordinate: Coordinate,
    axes: list[str],
    wanted_axes: list[str],
    names: list[str],
    places: dict[int, Array],
) -> Coordinate:
    """The coordinate, put in the first file's order as the values are."""
    values = coordinate.values
    if values.ndim != len(axes):
        return coordinate
    for axis, indices in places.items():
        if names[axis] in axes and values.shape[own := axes.index(names[axis])] == len(indices):
            values = values.take(indices, own)
    return coordinate._replace(values=values.transpose(axis_order(wanted_axes, axes)))


def _direction(coordinate: Coordinate) -> int:
    values = coordinate.values
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "iuf":
        return 0
    return int((values[1:] > values[:-1]).all()) - int((values[1:] < values[:-1]).all())


def _difference(name: str, wanted: Coordinate, here: Coordinate) -> str:
    if not wanted.units.agrees_with(here.units):
        return f"{name!r} in {here.units}, not {wanted.units}"
    if wanted.values.shape != here.values.shape:
        return f"{name!r} of another length"
    pairs = zip(here.values.ravel().tolist(), wanted.values.ravel().tolist(), strict=True)
    ours, theirs = next(pair for pair in pairs if str(pair[0]) != str(pair[1]))
    return f"other coordinates along {name!r}, such as {ours!r} for {theirs!r}"
