"""The variables that MATLAB's v7.3 files do not store as their values."""

from typing import Any

from stoker.errors import DataError
from stoker.sources.formats.hdf5.attributes import H5Attributes


def object_class(attributes: H5Attributes) -> str:
    """The class of a string, table, datetime or other object, whose dataset is only a handle."""
    if "MATLAB_object_decode" not in attributes:
        return ""
    return attributes.text("MATLAB_class") or "object"


def refuse_matlab_object(attributes: H5Attributes, what: str) -> None:
    if name := object_class(attributes):
        raise DataError(
            f"{what} is a MATLAB {name}, an object that only MATLAB can read; save its values as "
            "a numeric or char array"
        )


def refuse_matlab_group(group: Any, what: str) -> None:
    """Name the variables that are stored as groups, though MATLAB shows them as one array."""
    attributes = H5Attributes(group)
    refuse_matlab_object(attributes, what)
    if "MATLAB_sparse" in attributes:
        raise DataError(f"{what} is a sparse MATLAB matrix, stored as no array; save full() of it")
    if attributes.text("MATLAB_class") == "struct":
        raise DataError(f"{what} is a MATLAB struct; name its fields, which are {list(group)}")
