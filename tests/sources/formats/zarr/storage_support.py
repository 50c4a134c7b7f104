"""Stores as zarr-python writes them, in every place, and sources of their arrays' bare parts."""

import warnings
import zipfile

import numpy as np
import zarr

from stoker.io.storage import Storage
from stoker.sources.formats.zarr.opening import open_stores
from stoker.sources.model.table import Column, Member
from stoker.sources.reading.stored import stored_view
from stoker.sources.source import StoredSource

VALUES = np.arange(1, 1 + 40 * 6, dtype=np.int32).reshape(40, 6)
PLACES = ["folder", "stored zip", "deflated zip", "http", "s3", "stored zip at a URL"]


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
