"""The fields of an HDF5 source, resolved against its first file or group."""

from typing import Any

from stoker.errors import warn
from stoker.sources.formats.conventions import fields as conventions
from stoker.sources.formats.conventions.fields import Fields, FieldsNeeded, SampleAxis, Wanted
from stoker.sources.formats.hdf5.netcdf import HIDDEN_PREFIX
from stoker.sources.formats.hdf5.nodes import H5Group, find_dataset

__all__ = ["Fields", "FieldsNeeded", "SampleAxis", "Wanted", "find_dataset", "resolve_fields"]


def resolve_fields(group: Any, label: str, fields: Fields, sample_axis: SampleAxis) -> list[Wanted]:
    wanted = conventions.resolve_fields(H5Group(group), label, fields, sample_axis)
    for name in dict.fromkeys(x.path for x in wanted) if fields is None else ():
        if (own := name.removeprefix(HIDDEN_PREFIX)) != name:
            warn(f"{label}: field {name!r} is netCDF's variable {own!r}; fields= takes that name")
    return wanted
