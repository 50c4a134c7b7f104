"""The positions or names along a variable's axes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.sources.formats.conventions.nodes import Variable
from stoker.sources.formats.conventions.units import Units, units_of
from stoker.sources.text import as_strings

# Of a larger coordinate, only a corner of about this many values is compared.
_MOST_VALUES = 1 << 18


class Coordinate(NamedTuple):
    """The positions or names along one or more axes."""

    values: Array
    units: Units = Units()

    def equals(self, other: "Coordinate") -> bool:
        ours, theirs = self.values, other.values
        if ours.shape != theirs.shape or not self.units.agrees_with(other.units):
            return False
        if np.array_equal(ours, theirs):
            return True
        kinds = {ours.dtype.kind, theirs.dtype.kind}
        if "f" not in kinds or not kinds <= set("iuf"):
            return False
        # One grid may be rounded to float32 in one file and to float64 in another.
        finite = ours[np.isfinite(ours)].astype(np.float64)
        slack = 1e-6 * np.abs(finite).max(initial=0)
        if finite.size > 1:
            slack = min(slack, np.ptp(finite) / finite.size / 10)
        return np.allclose(ours, theirs, rtol=0, atol=slack, equal_nan=True)

    def places_in(self, other: "Coordinate") -> Array | None:
        """Where `other` has each of these values, if it has the same ones, each of them once."""
        kinds = {self.values.dtype.kind, other.values.dtype.kind}
        if self.values.shape != other.values.shape or not (kinds <= set("iuf") or kinds == {"U"}):
            return None
        if len(np.unique(self.values)) < self.values.size:
            return None
        places = np.empty(len(self.values), np.int64)
        places[self.values.argsort()] = other.values.argsort()
        return places if self.equals(other._replace(values=other.values[places])) else None


class Coordinates:
    """The coordinates of the latest file. What its variables share is read once."""

    def __init__(self) -> None:
        self._file: Hashable = None
        self._known: dict[Hashable, Coordinate | None] = {}

    def of(self, variable: Variable) -> Coordinate | None:
        file, key = variable.identity
        if file != self._file:
            self._file, self._known = file, {}
        if key not in self._known:
            self._known[key] = read_coordinate(variable)
        return self._known[key]


def other_coordinates(variable: Variable) -> dict[str, Variable]:
    """The variables that CF's attribute "coordinates" names, such as a curved grid's latitudes."""
    names = variable.attributes.text("coordinates").split()
    return {name: other for name in names if (other := variable.nearby(name))}


def read_coordinate(variable: Variable) -> Coordinate | None:
    if variable.is_placeholder or variable.dtype.kind not in "iufSO":
        return None
    side = round(_MOST_VALUES ** (1 / max(variable.ndim, 1)))
    corner = (slice(side),) * variable.ndim if variable.size > _MOST_VALUES else ()
    if (values := variable.try_read(corner)) is None:
        return None
    if values.dtype.kind in "SO":
        text = as_strings(values)
        if values.dtype == "S1" and values.ndim == 2:  # A row of characters for each name.
            text = text.sum(axis=1)
        return Coordinate(np.array([str(x) for x in text.flat]).reshape(text.shape))
    attributes = variable.attributes
    for scale in attributes.any_numbers("scale_factor")[:1]:
        values = values * float(scale)
    for offset in attributes.any_numbers("add_offset")[:1]:
        values = values + float(offset)
    return Coordinate(values, units_of(variable))
