"""NumPy arrays and .npy files."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array
from stoker.io.file import File
from stoker.native.numbers import number_code
from stoker.sources.model.parts import ArrayPart, Part, check_shape
from stoker.sources.model.table import Column, Member
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource
from stoker.sources.text import as_strings

# The libraries whose arrays lie in files, or are computed, until they are asked for their values.
_LAZY_LIBRARIES = {"dask", "h5netcdf", "h5py", "netCDF4", "zarr"}


class Arrays(StoredSource):
    """Arrays or .npy files of one length, whose rows are the samples. Nothing is copied."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        if not (isinstance(arrays, Mapping) and arrays and all(isinstance(k, str) for k in arrays)):
            raise ConfigError('Arrays needs a dict of names, such as {"x": array, "y": "y.npy"}')
        parts = dict(part for name, value in arrays.items() for part in _parts(name, value))
        if len({part.shape[0] for part in parts.values()}) > 1:
            lengths = ", ".join(f"{name!r} has {part.shape[0]}" for name, part in parts.items())
            raise DataError(f"the arrays differ in their number of rows: {lengths}")
        label = " and ".join(file.name(0) for part in parts.values() for file in part.objects)
        members = {name: Member.whole(Column(name, (part,))) for name, part in parts.items()}
        super().__init__(stored_view([label or "the arrays"], members))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Part]]:
    file = File.at(value) if isinstance(value, str | os.PathLike) else None
    array = _map_npy(file) if file else _as_array(name, value)
    what = f"{file.path if file else 'array'} {name!r}"
    if not array.ndim or not len(array):
        raise DataError(f"{what} has no rows: its shape is {array.shape}")
    check_shape(array.shape, what)
    if array.dtype.names:
        for member in array.dtype.names:
            yield from _parts(f"{name}.{member}", array[member])
    elif array.dtype.kind in "SUT":
        yield name, ArrayPart(as_strings(array))
    elif number_code(array.dtype) is None:
        yield name, ArrayPart(array.astype(array.dtype.newbyteorder("="), copy=False))
    elif file and isinstance(array, np.memmap):
        strides = None if array.flags.c_contiguous else array.strides
        yield name, Part.contiguous(file, array.offset, array.shape, array.dtype, strides)
    else:
        yield name, ArrayPart(array)


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.count_nonzero(value.mask):
        raise DataError(f"{name!r} has masked values; say what stands for them, with .filled(nan)")
    if hasattr(value, "nnz") and hasattr(value, "toarray"):
        raise ConfigError(
            f"{name!r} is a sparse matrix, and Arrays takes dense ones; pass its .toarray(), or "
            "if that is too large, fill in the rows in the read() of a Source of your own"
        )
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if lazy := libraries & _LAZY_LIBRARIES:
        warn(
            f"{name!r} is an array of {min(lazy)}, which Arrays loads whole into memory; pass "
            "np.asarray() of it if that is intended. stoker.HDF5 reads HDF5 and netCDF-4 files "
            "where they lie"
        )
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{name!r} cannot be made an array: {error}") from error


def _map_npy(file: File) -> Array:
    try:
        mapped: Array = np.lib.format.open_memmap(file.path, "r")
    except Exception as error:  # A damaged header fails in Python's parser, in many ways.
        raise DataError(f"{file.path} is not a whole .npy file of plain values: {error}") from error
    return mapped
