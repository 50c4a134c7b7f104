"""Lists what a store holds, for one who has yet to choose its fields."""

import contextlib
from collections.abc import Iterator, Sequence

from stoker.errors import DataError
from stoker.io.storage import Location, Storage
from stoker.sources.formats.conventions.catalog import Catalog, Entry, as_fields
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.lookups import Lookups
from stoker.sources.formats.zarr.nodes import root_of
from stoker.sources.formats.zarr.opening import open_stores


@contextlib.contextmanager
def open_catalog(path: Location, wanted: Sequence[str] | None = None) -> Iterator[Catalog]:
    """Every array, by the path that `fields` takes. Opening one that has no shape says why."""
    store = open_stores(path, Storage(), wanted)[0]
    root = root_of(Lookups(store))
    entries = (_entry(name, variable.array) for name, variable in root.walk())
    yield Catalog(root, store.label, as_fields(root, entries))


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
