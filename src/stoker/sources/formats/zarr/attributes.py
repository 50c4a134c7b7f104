"""A node's JSON attributes, as xarray understands them."""

import base64
import contextlib
import posixpath
import struct
from typing import Any

import numpy as np

from stoker.sources.formats.conventions.attributes import CONVENTIONS, Attributes
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.metadata import Document

_CONVENTIONS = frozenset([*CONVENTIONS.split(), "dtype"])
# netCDF's readers take values outside these for missing, but xarray does not.
_LIMITS = ("valid_range", "valid_min", "valid_max")


class JsonAttributes(Attributes):
    """`has_axes` says whether they belong to an array whose axes may have names."""

    def __init__(self, document: Document, has_axes: bool = False) -> None:
        self._document = document
        self.follow_conventions = has_axes or not _CONVENTIONS.isdisjoint(document)

    def __contains__(self, name: str) -> bool:
        return name in self._document

    def get(self, name: str) -> Any:
        try:
            return np.asarray(self._document[name])
        except (KeyError, ValueError):  # Lists of lists may differ in length.
            return None

    def names(self) -> list[str]:
        return list(self._document)


def declared_axes(array: ZarrArray) -> list[str] | None:
    """The names that version 3, xarray or NCZarr give its axes. An axis without one has ""."""
    names = array.dimension_names or array.attrs.get("_ARRAY_DIMENSIONS")
    if names is None and isinstance(nczarr := array.attrs.get("_nczarr_array"), dict):
        names = nczarr.get("dimension_references")
        names = [posixpath.basename(str(x)) for x in names] if isinstance(names, list) else None
    if not isinstance(names, list | tuple) or len(names) != len(array.shape):
        return None
    return [name if isinstance(name, str) else "" for name in names]


def holds_booleans(array: ZarrArray) -> bool:
    """xarray may store booleans as netCDF must: in bytes, with an attribute that says so."""
    return array.attrs.get("dtype") == "bool" and array.dtype in (np.int8, np.uint8)


def attributes_of(array: ZarrArray, fill_marks_missing: bool) -> Document:
    """Its attributes, with `_FillValue` as a plain number if it has one."""
    found = {name: value for name, value in array.attrs.items() if name not in _LIMITS}
    if array.dtype.kind != "S":  # Other text has been decoded already.
        found.pop("_Encoding", None)
    if array.dtype.kind not in "iuf" or holds_booleans(array):
        found.pop("_FillValue", None)
    elif fill_marks_missing:
        found["_FillValue"] = array.fill_value
    elif isinstance(text := found.get("_FillValue"), str):
        # JSON has no NaN, so xarray writes each float as its bytes.
        with contextlib.suppress(ValueError, struct.error):
            (found["_FillValue"],) = struct.unpack("<d", base64.b64decode(text, validate=True))
    return found
