"""How the netCDF library stores its variables and dimensions as HDF5 datasets."""

import posixpath
from typing import Any

import h5py
import numpy as np

from stoker.sources.formats.hdf5.access import follow
from stoker.sources.formats.hdf5.attributes import H5Attributes

# A variable that has the name of a dimension, but is not its coordinate, is stored under this.
HIDDEN_PREFIX = "_nc4_non_coord_"
_BARE = "This is a netCDF dimension but not"
# NC_FILL_BYTE to NC_FILL_DOUBLE.
_DEFAULT_FILLS: dict[str, float] = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}


def is_bare_dimension(dataset: Any) -> bool:
    """netCDF stores a dimension that has no coordinates as a dataset that is never written."""
    return h5py.h5a.exists(dataset.id, b"NAME") and _BARE in H5Attributes(dataset).text("NAME")


def variable_named(group: Any, path: str, dataset: Any) -> Any:
    """What netCDF's users know by `path`, at which `dataset` lies."""
    if not is_bare_dimension(dataset):
        return dataset
    folder, name = posixpath.split(path)
    hidden = follow(group, posixpath.join(folder, HIDDEN_PREFIX + name))
    return hidden if isinstance(hidden, h5py.Dataset) else dataset


def is_variable(dataset: Any, attributes: H5Attributes) -> bool:
    """Whether netCDF wrote the dataset. Other writers use HDF5's dimension scales too."""
    if "_Netcdf4Coordinates" in attributes or "_Netcdf4Dimid" in attributes:
        return True
    if dataset.shape and "DIMENSION_LIST" not in attributes and "CLASS" not in attributes:
        return False
    # Releases before 4.4.1 left no attribute on the file.
    return "_NCProperties" in dataset.file.attrs or _has_default_fill(dataset)


def default_fill(dataset: Any) -> float | None:
    """What stands for a missing value in a variable that has no `_FillValue`."""
    dtype = dataset.dtype
    # Bytes have no value to spare, so readers take their default as data.
    return _DEFAULT_FILLS.get(dtype.str[1:]) if dtype.itemsize > 1 else None


def padding(dataset: Any, attributes: H5Attributes) -> Any:
    """What netCDF reads past the end of a variable that is shorter than its dimension."""
    if dataset.dtype.kind in "OS":
        return attributes.text("_FillValue")
    declared = attributes.numbers("_FillValue")
    fill = declared[0] if declared.size else _DEFAULT_FILLS.get(dataset.dtype.str[1:], 0)
    return np.array(fill).astype(dataset.dtype)


def _has_default_fill(dataset: Any) -> bool:
    default = _DEFAULT_FILLS.get(dataset.dtype.str[1:])
    return default is not None and bool(dataset.fillvalue == default)
