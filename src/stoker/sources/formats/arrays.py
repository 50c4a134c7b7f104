"""NumPy arrays and .npy files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array
from stoker.io.remote.threads import in_parallel
from stoker.io.remote.url import Url
from stoker.io.storage import DEFAULT_CACHE_SIZE, PathOrUrl, Storage, StorageOptions
from stoker.native.numbers import number_code
from stoker.sources.formats.npy import NpyFile
from stoker.sources.formats.uneven_arrays import content_of, flattened, sparse_member
from stoker.sources.model.columns import Column, Member
from stoker.sources.model.parts import ArrayPart, Part, check_shape
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource
from stoker.sources.text import as_strings

# The libraries whose arrays lie in files, or are computed, until they are asked for their values.
_LAZY_LIBRARIES = {"dask", "h5netcdf", "h5py", "netCDF4", "zarr"}


class Arrays(StoredSource):
    """Arrays or .npy files of one length, whose rows are the samples.

    NumPy arrays of numbers are not copied. A record's members become the fields `"name.member"`,
    and text becomes `str`.

    Args:
        arrays: For each name in the batch, an array, or the path or URL of a .npy file. A SciPy CSR
            matrix gives dense rows, and a list of arrays or lists that differ in length ragged
            ones.
        storage_options: obstore's settings for URLs, such as keys, a region or an endpoint.
        cache: A local folder that keeps fetched bytes from one run to the next.
        cache_size: The most that `cache` holds, in bytes or as text such as `"20GB"`.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        *,
        storage_options: StorageOptions = None,
        cache: PathOrUrl | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        if not (isinstance(arrays, Mapping) and arrays and all(isinstance(k, str) for k in arrays)):
            raise ConfigError('Arrays needs a dict of names, such as {"x": array, "y": "y.npy"}')
        files = _open_files(arrays, Storage(storage_options, cache, cache_size))
        members: dict[str, Member] = {}
        for name, value in arrays.items():
            found = _members_of_file(name, files[name]) if name in files else _members(name, value)
            members.update((member.name, member) for member in found)
        counts = {name: int(member.column.row_starts[-1]) for name, member in members.items()}
        if len(set(counts.values())) > 1:
            lengths = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise DataError(f"the arrays differ in their number of rows: {lengths}")
        parts = (member.column.parts[0] for member in members.values())
        label = " and ".join(file.name(0) for part in parts for file in part.objects)
        super().__init__(stored_view([label or "the arrays"], members))


def _open_files(arrays: Mapping[str, Any], storage: Storage) -> dict[str, NpyFile]:
    """Of those that are paths or URLs. The latter are asked for all at once."""
    named = {name: x for name, x in arrays.items() if isinstance(x, str | os.PathLike | Url)}
    places = {name: storage.locate(x) for name, x in named.items()}
    urls = [x for x in places.values() if isinstance(x, Url)]
    remote = iter(in_parallel(NpyFile.at, urls))
    return {
        name: next(remote) if isinstance(x, Url) else NpyFile.at(x) for name, x in places.items()
    }


def _members_of_file(name: str, stored: NpyFile) -> Iterator[Member]:
    _check_rows(stored.shape, f"{stored.file.path} {name!r}")
    if number_code(stored.dtype) is None:
        yield from _members(name, stored.array())
    else:
        yield Member.whole(Column(name, (stored.part(),)))


def _members(name: str, value: Any) -> Iterator[Member]:
    if hasattr(value, "nnz") and hasattr(value, "toarray"):
        _check_rows(value.shape, f"array {name!r}")
        yield sparse_member(name, value)
        return
    array, offsets = flattened(name, value) or (_as_array(name, value), None)
    for field, part in _parts(name, array):
        member = Member.whole(Column(field, (part,), offsets=offsets))
        yield replace(member, ragged=content_of(part.values())) if part.dtype.hasobject else member


def _parts(name: str, array: Array) -> Iterator[tuple[str, Part]]:
    _check_rows(array.shape, f"array {name!r}")
    if array.dtype.names:
        for member in array.dtype.names:
            yield from _parts(f"{name}.{member}", array[member])
    elif array.dtype.kind in "SUT":
        yield name, ArrayPart(as_strings(array))
    elif number_code(array.dtype) is None:
        yield name, ArrayPart(array.astype(array.dtype.newbyteorder("="), copy=False))
    else:
        yield name, ArrayPart(array)


def _check_rows(shape: tuple[int, ...], what: str) -> None:
    if not shape or not shape[0]:
        raise DataError(f"{what} has no rows: its shape is {shape}")
    check_shape(shape, what)


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.count_nonzero(value.mask):
        raise DataError(f"{name!r} has masked values; say what stands for them, with .filled(nan)")
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if lazy := libraries & _LAZY_LIBRARIES:
        warn(
            f"{name!r} is an array of {min(lazy)}, which Arrays loads whole into memory; pass "
            "np.asarray() of it if that is intended. stoker.HDF5 and stoker.Zarr read such files "
            "where they lie"
        )
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        advice = " For ragged rows, make each row an array." * isinstance(value, list | tuple)
        raise ConfigError(f"{name!r} cannot be made an array: {error}{advice}") from error
