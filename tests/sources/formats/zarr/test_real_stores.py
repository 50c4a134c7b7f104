"""Every array of the real stores, against zarr-python and xarray."""

import re
import warnings
import zipfile

import numpy as np
import pytest
import zarr

import stoker
from tests.sources.formats.zarr.support import assert_same, epoch, loaded

pytestmark = pytest.mark.filterwarnings("ignore:.*(no chunk at all|are absent)")

ARRAY_COUNTS = {
    "java_index_at_start.zarr": 1,
    "ome_0.4.zarr": 3,
    "ome_0.5.zarr": 3,
    "pusht.zarr": 5,
    "xcube.zarr": 8,
    "zarrita_v2_in_parent.zip": 32,
    "zarrita_v3.zip": 45,
}


def arrays_in(folder):
    documents = [*folder.rglob(".zarray"), *folder.rglob("zarr.json")]
    arrays = (x.parent for x in documents if '"shape"' in x.read_text().split("consolidated_")[0])
    return sorted(f"/{x.relative_to(folder)}".removesuffix(".") for x in arrays)


def check(store, folder, path, slow):
    """`slow` matches the metadata of the numbers that kernels are not expected to read."""
    if "json2" in path:  # zarr-python cannot read it either.
        with pytest.raises(stoker.DataError, match="metadata that zarr-python refuses"):
            stoker.Zarr(store, {"x": path})
        return
    with warnings.catch_warnings(action="ignore"):
        array = zarr.open_array(f"{folder}{path}", mode="r")
        expected = np.asarray(array[...])
        is_slow = expected.dtype.kind in "STU" or re.search(slow, str(array.metadata.to_dict()))
    source = stoker.Zarr(store, {"x": path}, sample_axis=0 if expected.ndim else None)
    found, loader = epoch(source, len(source) // 3 + 1)
    if expected.dtype.kind == "S":
        expected = np.char.decode(expected)
    for name in expected.dtype.names or ():
        assert_same(found[f"x.{name}"], expected[name])
    if not expected.dtype.names:
        assert_same(found["x"], np.atleast_1d(expected))
    assert bool(loader.stats().fallbacks) == bool(is_slow), path


@pytest.mark.filterwarnings("ignore:.*decode=True")
@pytest.mark.parametrize("name", ARRAY_COUNTS)
def test_every_array_is_what_zarr_python_reads(shared_data, tmp_path, name):
    folder = store = shared_data / "zarr" / name
    slow = "fixedscaleoffset"
    if store.suffix == ".zip":
        with zipfile.ZipFile(store) as archive:
            archive.extractall(tmp_path)
        folder = tmp_path / "data.zarr" if "parent" in name else tmp_path
        for path in arrays_in(folder):
            if "sharded" in path:
                check(folder, folder, path, slow)
        slow += "|sharding"  # The zip has deflated them.
    paths = arrays_in(folder)
    assert len(paths) == ARRAY_COUNTS[name]
    for path in paths:
        check(store, folder, path, slow)


def test_a_data_cube_is_decoded_as_by_xarray(shared_data):
    store = shared_data / "zarr/xcube.zarr"
    xarray = pytest.importorskip("xarray")
    dataset = xarray.open_zarr(store, chunks=None, decode_times=False, decode_timedelta=False)
    for name, variable in dataset.variables.items():
        assert_same(loaded(stoker.Zarr(store, name, decode=True), 999)[name], variable.values)


@pytest.mark.parametrize("name", ["ome_0.4.zarr", "ome_0.5.zarr"])
def test_the_levels_of_an_image_are_its_fields(shared_data, name):
    group = zarr.open_group(shared_data / "zarr" / name, mode="r")
    found = loaded(stoker.Zarr(shared_data / "zarr" / name, sample_axis=None, decode=True))
    (image,) = group.attrs.get("ome", group.attrs)["multiscales"]
    assert list(found) == [level["path"] for level in image["datasets"]]
    for level, values in found.items():
        assert_same(values[0], group[level][...])
