"""The fields of an HDF5 source, resolved against its first file or group."""

from typing import Any

from stoker.errors import warn
from stoker.sources.formats.conventions import fields as conventions
from stoker.sources.formats.conventions.arguments import SourceArguments
from stoker.sources.formats.conventions.fields import Wanted
from stoker.sources.formats.hdf5.netcdf import HIDDEN_PREFIX
from stoker.sources.formats.hdf5.nodes import H5Group


def resolve_fields(group: Any, label: str, request: SourceArguments) -> list[Wanted]:
    wanted = conventions.resolve_fields(H5Group(group), label, request)
    for name in dict.fromkeys(x.path for x in wanted) if request.fields is None else ():
        if (own := name.removeprefix(HIDDEN_PREFIX)) != name:
            warn(f"{label}: field {name!r} is netCDF's variable {own!r}; fields= takes that name")
    return wanted
