"""A dataset's or group's attributes, as h5py reads them."""

from typing import Any

import h5py

from stoker.sources.formats.conventions import attributes
from stoker.sources.formats.hdf5.access import H5PY_ERRORS

_OWN = "CLASS DIMENSION_LIST DIMENSION_LABELS _Netcdf4Coordinates _Netcdf4Dimid MATLAB_class"
CONVENTIONS = frozenset(f"{attributes.CONVENTIONS} {_OWN}".encode().split())


class H5Attributes(attributes.Attributes):
    """The attributes of one object. Their names are listed once, so a missing one costs nothing."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._names: set[bytes] = set()
        identifier = holder.id
        if h5py.h5a.get_num_attrs(identifier):
            h5py.h5a.iterate(identifier, self._names.add)
        self._values: dict[str, Any] = {}
        self.follow_conventions = not self._names.isdisjoint(CONVENTIONS)

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._names

    def get(self, name: str) -> Any:
        if name in self and name not in self._values:
            try:
                self._values[name] = self._holder.attrs[name]
            except H5PY_ERRORS:
                return None
        return self._values.get(name)

    def names(self) -> list[str]:
        return list(self._holder.attrs)
