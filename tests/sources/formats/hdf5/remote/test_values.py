"""Files at URLs give what h5py reads of the local copy."""

import contextlib
import gc
import pickle
import weakref

import h5py
import numpy as np
import pytest
import xarray

import stoker
from stoker.io.storage import Storage
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.catalog import open_catalog
from stoker.sources.formats.hdf5.remote import sparse_copy, stream
from tests.sources.formats.hdf5.remote.support import LATEST, assert_like_local, remote, sent
from tests.sources.formats.hdf5.support import assert_same, numbers, opened, write

LAYOUTS = {
    "contiguous": {},
    "chunked": {"chunks": (7, 64)},
    "gzip": {"chunks": (16, 50), "compression": "gzip", "shuffle": True},
    "through h5py": {"chunks": (16, 50), "scaleoffset": 0},
}


@pytest.mark.parametrize(
    ("file_options", "axis"), [({}, 0), (LATEST, 1), ({"userblock_size": 1 << 17}, 0)], ids=str
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(http_server, tmp_path, file_options, axis, layout):
    values = numbers((400, 128), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, file_options=file_options, **LAYOUTS[layout])
    expected = {"x": np.moveaxis(values, axis, 0)}
    assert_like_local(http_server, path, sample_axis=axis, expected=expected)


def test_compounds_and_unwritten_chunks(http_server, tmp_path):
    plain = np.zeros(300, [("a", ">i2"), ("b", "f8", (2,)), ("c", "S5")])
    plain["a"], plain["b"], plain["c"] = np.arange(300), numbers((300, 2)), np.arange(300)
    mixed = np.array([(k, f"n{k}") for k in range(300)], [("k", "i4"), ("s", h5py.string_dtype())])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["plain"], file["mixed"] = plain, mixed
        file.create_dataset("half", (300,), "i2", chunks=(50,), fillvalue=-7)[:100] = 1
    source = assert_like_local(http_server, tmp_path / "a.h5")
    assert source[299]["mixed.s"] == "n299"
    assert (source[99]["half"], source[100]["half"]) == (1, -7)


def test_netcdf_files_that_differ(http_server, tmp_path):
    paths, values = [tmp_path / "a.nc", tmp_path / "b.nc"], numbers((2, 30, 40, 50))
    for number, (path, step) in enumerate(zip(paths, (1, -1), strict=True)):
        coordinates = {"time": np.arange(30) + 30 * number, "lat": np.arange(40.0)[::step]}
        data = xarray.Dataset({"t": (("time", "lat", "x"), values[number, :, ::step])}, coordinates)
        packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "zlib": bool(number)}
        data.to_netcdf(path, encoding={"t": packing})
    expected = {"t": np.concatenate(values).astype("f8")}
    assert_like_local(http_server, paths, "t", decode=True, expected=expected)
    assert_like_local(http_server, paths, "t")


@pytest.mark.parametrize(
    "name",
    [
        "hdf5/science/cmip6_noy_UKESM1.nc",
        "hdf5/science/matlab73_sine_chunked.mat",
        "hdf5/pytables/playerstats.h5",
        "hdf5/filters/test_szip.h5",
        "hdf5/types/test_string_datasets_latest.hdf5",
    ],
)
def test_real_files_in_which_every_read_misses_once(http_server, shared_data, monkeypatch, name):
    """Each miss is an error inside HDF5, which must leave it whole and nothing open."""
    monkeypatch.setattr(sparse_copy, "_HEAD_BYTES", 1)
    monkeypatch.setattr(stream, "_PAGE", 1)
    monkeypatch.setattr(stream, "_LEAST_FETCH", 1)
    http_server.folder, path = shared_data, shared_data / name
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    with open_catalog(path) as catalog:
        entries = [x for x in catalog.entries if x.has_values and x.shape]
    for entry in entries[:3]:
        assert_like_local(http_server, [path, path], entry.path, decode=True)
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == before


def test_a_miss_while_a_file_is_being_opened_leaves_nothing_in_hdf5(http_server, tmp_path):
    """HDF5 would let go of it after Python has ended, which crashes the process."""
    write(tmp_path / "a.h5", {"x": numbers((4, 3))}, file_options={"userblock_size": 1 << 17})
    url = Storage(http_server.storage_options).locate(http_server.url("a.h5"))
    trial = stream.Stream(sparse_copy.SparseCopy.with_head(url), is_trial=True)
    with contextlib.suppress(stream.Miss), open_file(trial):
        pytest.fail("its superblock lies beyond what was fetched")
    trial = weakref.ref(trial)
    gc.collect()
    assert trial() is None


def test_h5py_fetches_only_the_chunks_of_a_read_and_those_together(http_server, tmp_path):
    values = numbers((3000, 400), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, chunks=(10, 100), scaleoffset=0)
    source = remote(http_server, path)
    for copy in (source, pickle.loads(pickle.dumps(source))):
        http_server.clear()
        with http_server.round_trips() as trips:
            assert_same(copy[1234]["x"], values[1234])
        assert trips.count == 1
        assert sent(http_server) < 10 * 400 * 4


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_h5py_fetches_a_box_of_a_contiguous_dataset_together(http_server, tmp_path, axis):
    stored = h5py.h5t.STD_I32LE.copy()
    stored.set_precision(24)  # Only h5py reads such numbers.
    values = numbers((20, 18, 2000), "i4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple(values.shape))
        file["x"][...] = values
    source = remote(http_server, tmp_path / "a.h5", sample_axis=axis)
    with http_server.round_trips() as trips:
        assert_same(source[17]["x"], values.take(17, axis))
    assert trips.count == 1


def test_a_virtual_dataset_within_one_file(http_server, tmp_path):
    values = numbers((2, 50, 4))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = h5py.VirtualLayout((100, 4), "f4")
        for number, half in enumerate(values):
            file[f"half{number}"] = half
            layout[50 * number : 50 * number + 50] = h5py.VirtualSource(file[f"half{number}"])
        file.create_virtual_dataset("x", layout)
    assert_like_local(http_server, tmp_path / "a.h5", "x", expected={"x": np.concatenate(values)})


def test_windows_across_files_see_time_jump(http_server, tmp_path):
    times = [np.arange(50) + first for first in (0, 50, 500, 550)]
    paths = [write(tmp_path / f"{x[0]}.h5", {"x": x, "time": x}, chunks=(1,)) for x in times]
    source, _ = opened([http_server.url(x) for x in paths], "x")
    with http_server.round_trips() as trips, pytest.warns(stoker.StokerWarning, match="time jumps"):
        source.windows(4, across_files=True)
    assert trips.sizes == [1, 3]
