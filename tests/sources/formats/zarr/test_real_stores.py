"""Every array of the real stores, against zarr-python."""

import re
import warnings
import zipfile

import numpy as np
import pytest
import zarr

import stoker
from stoker.sources.formats.zarr.arrays import ZarrArray
from stoker.sources.formats.zarr.places import join
from tests.sources.formats.zarr.storage_support import assert_same, column, store_at

ARRAY_COUNTS = {
    "java_index_at_start.zarr": 1,
    "ome_0.4.zarr": 3,
    "ome_0.5.zarr": 3,
    "pusht.zarr": 5,
    "xcube.zarr": 8,
    "zarrita_v2_in_parent.zip": 32,
    "zarrita_v3.zip": 45,
}


def arrays_in(store, path=""):
    if isinstance(node := store.node(path), ZarrArray):
        return [node]
    return [x for name in node.children() for x in arrays_in(store, join(path, name))]


def check(array, folder, slow):
    """`slow` matches the storage of the numbers that kernels are not expected to read."""
    if "json2" in array.path:  # zarr-python cannot read it either.
        with pytest.raises(stoker.DataError, match="metadata that zarr-python refuses"):
            array.part(0)
        return
    with warnings.catch_warnings(action="ignore"):
        expected = np.asarray(zarr.open_array(folder / array.path, mode="r")[...])
    part = array.part(0 if expected.ndim else None)
    is_slow = expected.dtype.kind in "STU" or re.search(slow, array.storage)
    assert (part.index is None) == bool(is_slow), array.path
    assert_same(array.read((slice(2),)), expected[:2] if expected.ndim else expected)
    if expected.dtype.kind == "S":
        expected = np.char.decode(expected)
    assert_same(column(part), np.atleast_1d(expected))


@pytest.mark.filterwarnings("ignore:.*no chunk at all")
@pytest.mark.parametrize("name", ARRAY_COUNTS)
def test_every_array_is_what_zarr_python_reads(shared_data, tmp_path, name):
    folder = path = shared_data / "zarr" / name
    slow = "fixedscaleoffset"
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path)
        folder = tmp_path / "data.zarr" if "parent" in name else tmp_path
        for array in arrays_in(store_at(folder)):
            if "sharded" in array.path:
                check(array, folder, slow)
        slow += "|shards"  # The zip has deflated them.
    arrays = arrays_in(store_at(path))
    assert len(arrays) == ARRAY_COUNTS[name]
    for array in arrays:
        check(array, folder, slow)
