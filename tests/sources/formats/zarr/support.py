"""Stores as zarr-python writes them, in every place, and sources of their arrays' bare parts."""

import warnings
import zipfile

import numpy as np
import pytest
import zarr

import stoker
from stoker.io.storage import Storage
from stoker.sources.formats.zarr.opening import open_stores
from stoker.sources.model.columns import Column, Member
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

VALUES = np.arange(1, 1 + 40 * 6, dtype=np.int32).reshape(40, 6)
PLACES = ["folder", "stored zip", "deflated zip", "http", "s3", "stored zip at a URL"]

both_versions = pytest.mark.parametrize("version", [2, 3])
quiet_writers = pytest.mark.filterwarnings("ignore:.*(Zarr (format|version) 3|V3) specification")


class OneArray(StoredSource):
    """The field "x" is the part as it is, with no convention applied."""

    def __init__(self, part):
        super().__init__(stored_view(["store"], {"x": Member.whole(Column("x", (part,)))}))


def write(path, values=VALUES, name=None, **options):
    options = {"chunks": (4, *values.shape[1:]), "dtype": values.dtype} | options
    with warnings.catch_warnings(action="ignore"):
        array = zarr.create_array(path, name=name, shape=values.shape, **options)
        array[...] = values
    return path


def zipped(folder, method=zipfile.ZIP_STORED, parent=""):
    path = folder.with_name(f"{folder.name}.{method}.zip")
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, f"{parent}{file.relative_to(folder)}")
    return path


def put(folder, place, server):
    """The path or URL of a folder's copy in one of `PLACES`."""
    if "zip" in place:
        folder = zipped(folder, zipfile.ZIP_DEFLATED * ("deflated" in place))
    if place == "s3":
        return server.s3_url(folder)
    return server.url(folder) if place == "http" or "URL" in place else folder


def write_arrays(path, version=3, chunk_rows=4, **arrays):
    group = zarr.open_group(path, zarr_format=version)
    for name, values in arrays.items():
        chunks = (chunk_rows, *values.shape[1:])
        write(group.store, values, name, zarr_format=version, chunks=chunks)
    return path


def source_at(folder, place, server, *arguments, **options):
    """The public source of a folder's copy in one of `PLACES`."""
    location = put(folder, place, server)
    return stoker.Zarr(location, *arguments, storage_options=server.storage_options, **options)


def epoch(source, batch_size=7, **options):
    """Every field of a shuffled epoch, put back in the samples' order, and the loader."""
    with stoker.Loader(source, batch_size, shuffle=True, ids=True, threads=2, **options) as loader:
        batches = [{name: values.copy() for name, values in batch.items()} for batch in loader]
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    ids = joined.pop("_id")
    assert sorted(ids) == list(range(len(source)))
    return {name: values[ids.argsort()] for name, values in joined.items()}, loader


def loaded(source, *arguments, **options):
    return epoch(source, *arguments, **options)[0]


def is_streamed(loader):
    return loader._engine._plan.streaming is not None


def store_at(location, server=None, wanted=None, **options):
    (store,) = open_stores(location, Storage(server and server.storage_options, **options), wanted)
    return store


def array_at(location, server=None, path=""):
    return store_at(location, server, [path]).node(path)


def column(part):
    return OneArray(part).column("x")


def both_routes(part):
    """The values as a source gives them, and as the fallback does."""
    (values,) = part.fallback.read([(slice(0, part.shape[0]),)])
    if isinstance(values, Exception):
        raise values
    return column(part), values


def assert_same(found, expected):
    """Bit for bit, but for the byte order."""
    assert found.shape == expected.shape
    if expected.dtype.kind in "OTUS":
        assert found.tolist() == expected.tolist()
    else:
        native = expected.dtype.newbyteorder("=")
        assert found.dtype.newbyteorder("=") == native
        assert found.astype(native).tobytes() == expected.astype(native).tobytes()
