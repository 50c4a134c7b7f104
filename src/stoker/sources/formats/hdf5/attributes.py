"""Reads a dataset's or group's attributes, however their writer stored them."""

import re
from typing import Any

import h5py
import numpy as np

from stoker.fields import Array
from stoker.sources.formats.hdf5.access import H5PY_ERRORS
from stoker.sources.text import as_strings

_NO_NUMBERS = np.zeros(0)
# CDL, netCDF's text form, may end a number with a letter for its type, as in "1.e20f".
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)[fdlsb]?", re.IGNORECASE)
# Datasets that have none of these skip all of the work on what their numbers mean.
_CONVENTIONS = frozenset(
    b"scale_factor add_offset _Unsigned _FillValue missing_value valid_range valid_min valid_max "
    b"units unit Units UNITS standard_name positive flag_values flag_masks "
    b"coordinates _Encoding grid_mapping classes class_names "
    b"CLASS DIMENSION_LIST DIMENSION_LABELS _Netcdf4Coordinates _Netcdf4Dimid "
    b"MATLAB_class categories encoding-type".split()
)


class Attributes:
    """The attributes of one object. Their names are listed once, so a missing one costs nothing."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._names: set[bytes] = set()
        identifier = holder.id
        if h5py.h5a.get_num_attrs(identifier):
            h5py.h5a.iterate(identifier, self._names.add)
        self._values: dict[str, Any] = {}
        self.follow_conventions = not self._names.isdisjoint(_CONVENTIONS)

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._names

    def get(self, name: str) -> Any:
        """The value, or None if there is none that h5py can read."""
        if name in self and name not in self._values:
            try:
                self._values[name] = self._holder.attrs[name]
            except H5PY_ERRORS:
                return None
        return self._values.get(name)

    def texts(self, name: str) -> list[str]:
        if name not in self:
            return []
        return [x.strip() for x in as_strings(np.ravel(self.get(name))) if isinstance(x, str)]

    def text(self, name: str) -> str:
        return " ".join(self.texts(name))

    def numbers(self, name: str) -> Array:
        """The numbers that are stored as numbers."""
        if name not in self:
            return _NO_NUMBERS
        values = np.ravel(self.get(name))
        return values if values.dtype.kind in "iuf" else _NO_NUMBERS

    def any_numbers(self, name: str) -> Array:
        """The numbers, also if they are spelt out as text."""
        if name not in self:
            return _NO_NUMBERS
        words = self.text(name).replace(",", " ").split()
        matches = [_NUMBER.fullmatch(word) for word in words]
        if not words or not all(matches):
            return self.numbers(name)
        return np.array([float(match[1]) for match in matches if match])
