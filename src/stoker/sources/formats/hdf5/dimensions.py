"""HDF5's dimension scales: which a dataset's axes have, their names and their full lengths."""

import posixpath
from typing import Any

import h5py
import numpy as np

from stoker.sources.formats.hdf5.access import H5PY_ERRORS, with_headers
from stoker.sources.formats.hdf5.attributes import H5Attributes
from stoker.sources.formats.hdf5.netcdf import is_bare_dimension


class Dimensions:
    """The dimension scales of one open file. What its variables share is looked up once."""

    def __init__(self) -> None:
        self._names: dict[tuple[Any, str], dict[Any, str]] = {}
        self._lengths: dict[Any, int] = {}

    def length(self, scale: Any) -> int:
        """An unlimited dimension is as long as the longest variable that uses it."""
        key = identity(scale)
        if key not in self._lengths:
            lengths = [0 if is_bare_dimension(scale) else scale.shape[0]]
            users = H5Attributes(scale).get("REFERENCE_LIST")
            for reference, axis in () if users is None else users.tolist():
                user = _dereference(reference, scale)
                lengths += [] if user is None else user.shape[axis : axis + 1]
            self._lengths[key] = max(lengths)
        return self._lengths[key]

    def name(self, scale: Any, user: Any) -> str:
        # HDF5 would search the whole file for the name of an object that came from a reference.
        key, folder = identity(scale), user.name
        while folder != "/":
            folder = posixpath.dirname(folder)
            place = user.id.fileno, folder  # A link may have led to another file.
            if place not in self._names:
                self._names[place] = _names_by_identity(user.file[folder])
            if key in self._names[place]:
                return self._names[place][key]
        return H5Attributes(scale).text("NAME")


def scales_of(dataset: Any, attributes: H5Attributes) -> list[Any]:
    """The dimension scale of each axis, or None. A coordinate is that of its own first axis."""
    scales = [None] * dataset.ndim
    if attributes.text("CLASS") == "DIMENSION_SCALE" and scales:
        scales[0] = dataset
    lists = attributes.get("DIMENSION_LIST")
    if isinstance(lists, np.ndarray) and lists.shape == (dataset.ndim,) and lists.dtype == object:
        found = [_dereference(x[0], dataset) if np.size(x) else None for x in lists]
        scales = [None if x is None else h5py.Dataset(x, readonly=True) for x in found]
    return [scale if scale is not None and scale.ndim else None for scale in scales]


def _dereference(reference: Any, neighbour: Any) -> Any:
    """The dataset's id, or None: copying or deleting datasets leaves references to nothing."""
    try:
        found = h5py.h5r.dereference(reference, neighbour.id)
    except H5PY_ERRORS:
        return None
    return found if isinstance(found, h5py.h5d.DatasetID) else None


def identity(dataset: Any) -> tuple[Any, Any]:
    status = h5py.h5g.get_objinfo(dataset.id)
    return status.fileno, status.objno


def _names_by_identity(group: Any) -> dict[Any, str]:
    names = with_headers(group, list(group.id))
    statuses = {name: h5py.h5g.get_objinfo(group.id, name, follow_link=False) for name in names}
    return {(x.fileno, x.objno): name.decode(errors="replace") for name, x in statuses.items()}
