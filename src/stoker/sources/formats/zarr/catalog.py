"""Lists what a store holds, for one who has yet to choose its fields."""

from collections.abc import Iterator

from stoker.errors import DataError
from stoker.sources.formats.conventions.catalog import Entry, as_fields
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.lookups import Lookups
from stoker.sources.formats.zarr.nodes import root_of
from stoker.sources.formats.zarr.stores import Store


def list_arrays(store: Store) -> Iterator[Entry]:
    """Every array, by the path that `fields` takes. Opening one that has no shape says why."""
    root = root_of(Lookups(store))
    return as_fields(root, (_entry(path, variable.array) for path, variable in root.walk()))


def _entry(path: str, array: ZarrArray) -> Entry:
    try:
        dtype, shape, storage = array.dtype, array.shape, array.storage
    except DataError as error:
        return Entry(path, None, "unreadable", str(error).removeprefix(f"{array.what} "), True)
    kind = dtype.name if dtype.kind in "biufcmM" else str(dtype)
    if dtype.names:
        kind = f"structured: {', '.join(dtype.names)}"
    elif dtype.kind in "STU":
        kind = "str"
    return Entry(path, shape, kind, storage, 0 not in shape)
