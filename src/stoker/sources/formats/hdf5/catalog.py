"""Lists what a file holds, for one who has yet to choose its fields."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import h5py

from stoker.io.storage import Location
from stoker.sources.formats.conventions.catalog import Catalog, Entry, as_fields
from stoker.sources.formats.hdf5.access import open_file, walk_datasets
from stoker.sources.formats.hdf5.attributes import H5Attributes
from stoker.sources.formats.hdf5.datasets import describe_storage
from stoker.sources.formats.hdf5.matlab import object_class
from stoker.sources.formats.hdf5.netcdf import is_bare_dimension
from stoker.sources.formats.hdf5.nodes import H5Group


@contextlib.contextmanager
def open_catalog(path: Location, wanted: Sequence[str] | None = None) -> Iterator[Catalog]:
    with open_file(path.absolute()) as file:
        root, entries = H5Group(file), (_entry(*found) for found in walk_datasets(file))
        yield Catalog(root, str(path), as_fields(root, entries))


def _entry(path: str, dataset: Any) -> Entry:
    has_values = dataset.size and not (
        dataset.attrs.get("MATLAB_empty") or is_bare_dimension(dataset)
    )
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        kind, has_values = "a type that NumPy lacks", False
    else:
        kind = dtype.name if dtype.isbuiltin or dtype.kind in "biufc" else str(dtype)
        if dtype.names:
            kind = f"compound: {', '.join(dtype.names)}"
        elif h5py.check_string_dtype(dtype):
            kind = "str"
        elif h5py.check_ref_dtype(dtype):
            kind, has_values = "references", False
        elif element := h5py.check_vlen_dtype(dtype):
            kind = f"ragged {element}"
    if name := object_class(H5Attributes(dataset)):
        kind, has_values = f"MATLAB {name}", False
    return Entry(path, dataset.shape, kind, describe_storage(dataset), bool(has_values))
