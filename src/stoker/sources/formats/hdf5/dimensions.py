"""What a dataset's axes stand for: their names, coordinates and full lengths."""

import posixpath
from typing import Any, NamedTuple

import h5py
import numpy as np

from stoker.fields import Array
from stoker.sources.formats.hdf5.access import H5PY_ERRORS
from stoker.sources.formats.hdf5.attributes import Attributes
from stoker.sources.formats.hdf5.netcdf import HIDDEN_PREFIX, is_bare_dimension
from stoker.sources.formats.hdf5.units import Units, units_of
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


class Dimensions:
    """The dimension scales of one open file. What its variables share is looked up once."""

    def __init__(self) -> None:
        self._names: dict[str, dict[Any, str]] = {}
        self._latest: tuple[Attributes | None, list[Any]] = None, []
        self._lengths: dict[Any, int] = {}
        self._coordinates: dict[Any, Coordinate | None] = {}

    def scales(self, dataset: Any, attributes: Attributes) -> list[Any]:
        if attributes is not self._latest[0]:
            self._latest = attributes, scales_of(dataset, attributes)
        return self._latest[1]

    def names(self, dataset: Any, attributes: Attributes) -> list[str]:
        """The name of each axis, or "" where it has none."""
        if "DIMENSION_LIST" not in attributes and "CLASS" not in attributes:
            labels = attributes.texts("DIMENSION_LABELS")
            return labels if len(labels) == dataset.ndim else [""] * dataset.ndim
        scales = self.scales(dataset, attributes)
        return ["" if scale is None else self._name(scale, dataset) for scale in scales]

    def length(self, scale: Any) -> int:
        """An unlimited dimension is as long as the longest variable that uses it."""
        key = _identity(scale)
        if key not in self._lengths:
            lengths = [0 if is_bare_dimension(scale) else scale.shape[0]]
            users = Attributes(scale).get("REFERENCE_LIST")
            for reference, axis in () if users is None else users.tolist():
                user = _dereference(reference, scale)
                lengths += [] if user is None else user.shape[axis : axis + 1]
            self._lengths[key] = max(lengths)
        return self._lengths[key]

    def coordinate(self, dataset: Any) -> Coordinate | None:
        key = _identity(dataset)
        if key not in self._coordinates:
            self._coordinates[key] = _read_coordinate(dataset)
        return self._coordinates[key]

    def _name(self, scale: Any, user: Any) -> str:
        # HDF5 would search the whole file for the name of an object that came from a reference.
        key, folder = _identity(scale), user.name
        while folder != "/":
            folder = posixpath.dirname(folder)
            if folder not in self._names:
                self._names[folder] = _names_by_identity(user.file[folder])
            if key in self._names[folder]:
                return self._names[folder][key]
        return Attributes(scale).text("NAME")


def scales_of(dataset: Any, attributes: Attributes) -> list[Any]:
    """The dimension scale of each axis, or None. A coordinate is that of its own first axis."""
    scales = [None] * dataset.ndim
    if attributes.text("CLASS") == "DIMENSION_SCALE" and scales:
        scales[0] = dataset
    lists = attributes.get("DIMENSION_LIST")
    if isinstance(lists, np.ndarray) and lists.shape == (dataset.ndim,) and lists.dtype == object:
        found = [_dereference(x[0], dataset) if np.size(x) else None for x in lists]
        scales = [None if x is None else h5py.Dataset(x, readonly=True) for x in found]
    return [scale if scale is not None and scale.ndim else None for scale in scales]


def other_coordinates(dataset: Any, attributes: Attributes) -> dict[str, Any]:
    """The datasets that CF's attribute "coordinates" names, such as a curved grid's latitudes."""
    found = {}
    for name in attributes.text("coordinates").split():
        group = dataset.parent
        while name not in group and group.name != "/":
            group = group.parent
        other = group.get(HIDDEN_PREFIX + name, group.get(name))
        if isinstance(other, h5py.Dataset) and other.shape is not None:
            found[name] = other
    return found


def _read_coordinate(dataset: Any) -> Coordinate | None:
    if is_bare_dimension(dataset) or dataset.dtype.kind not in "iufSO":
        return None
    side = round(_MOST_VALUES ** (1 / max(dataset.ndim, 1)))
    corner = (slice(side),) * dataset.ndim if dataset.size > _MOST_VALUES else ()
    try:
        values = np.asarray(dataset[corner])
    except H5PY_ERRORS:
        return None
    if values.dtype.kind in "SO":
        text = as_strings(values)
        if values.dtype == "S1" and values.ndim == 2:  # A row of characters for each name.
            text = text.sum(axis=1)
        return Coordinate(np.array([str(x) for x in text.flat]).reshape(text.shape))
    attributes = Attributes(dataset)
    for scale in attributes.any_numbers("scale_factor")[:1]:
        values = values * float(scale)
    for offset in attributes.any_numbers("add_offset")[:1]:
        values = values + float(offset)
    return Coordinate(values, units_of(dataset, attributes))


def _dereference(reference: Any, neighbour: Any) -> Any:
    """The dataset's id, or None: copying or deleting datasets leaves references to nothing."""
    try:
        found = h5py.h5r.dereference(reference, neighbour.id)
    except H5PY_ERRORS:
        return None
    return found if isinstance(found, h5py.h5d.DatasetID) else None


def _identity(dataset: Any) -> Any:
    status = h5py.h5g.get_objinfo(dataset.id)
    return status.fileno, status.objno


def _names_by_identity(group: Any) -> dict[Any, str]:
    statuses = {name: h5py.h5g.get_objinfo(group.id, name, follow_link=False) for name in group.id}
    return {(x.fileno, x.objno): name.decode(errors="replace") for name, x in statuses.items()}
