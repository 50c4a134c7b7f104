"""What opening costs."""

import time

import h5py
import numpy as np
import pytest
import xarray

import stoker
from stoker.sources.formats.hdf5 import chunks
from stoker.sources.formats.hdf5.remote import trials
from tests.sources.formats.hdf5.remote.support import LATEST, digest, noise, remote, sent
from tests.sources.formats.hdf5.support import assert_same, write


def write_parts(folder, count):
    paths = [folder / f"part{number}.h5" for number in range(count)]
    for number, path in enumerate(paths):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=noise((300, 4096), number), chunks=(1, 4096))
            file["label"] = np.arange(300)
    return paths


@pytest.mark.parametrize(
    ("file_options", "maxshape", "most_trips"),
    [
        ({}, None, 3),
        ({"userblock_size": 512}, None, 4),
        (LATEST, None, 2),
        (LATEST, (None, 512), 3),
        (LATEST, (None, None), 4),
    ],
    ids=["B-tree", "user block", "fixed array", "extensible array", "B-tree 2"],
)
def test_an_index_takes_round_trips_by_its_depth(
    http_server, tmp_path, file_options, maxshape, most_trips
):
    values = noise((6000, 512))
    options = {"chunks": (1, 512), "maxshape": maxshape, "fletcher32": True}
    path = write(tmp_path / "a.h5", {"x": values}, file_options=file_options, **options)
    with http_server.round_trips() as trips:
        source = remote(http_server, path)
    assert trips.count <= most_trips
    assert sent(http_server) < path.stat().st_size / 6
    assert_same(source[4321]["x"], values[4321])
    assert digest(source) == digest(stoker.HDF5(path))


def test_many_files_share_their_round_trips(http_server, tmp_path):
    paths = write_parts(tmp_path, 12)
    with http_server.round_trips() as trips:
        remote(http_server, paths)
    assert trips.count == 2
    assert sent(http_server) < sum(x.stat().st_size for x in paths) / 10


def test_later_files_wait_for_room(http_server, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_FILES", 3)
    monkeypatch.setattr(trials, "_MOST_BYTES", 1)
    paths = write_parts(tmp_path, 5)
    source = remote(http_server, paths)
    order = [x.key for x in http_server.requests if x.range != "0-65535"]
    assert order == sorted(order)
    assert "part4.h5" not in [x.key for x in http_server.requests[:10]]
    assert digest(source) == digest(stoker.HDF5(paths))


@pytest.mark.parametrize("file_options", [{}, LATEST], ids=str)
def test_many_groups(http_server, tmp_path, file_options):
    with h5py.File(tmp_path / "a.h5", "w", **file_options) as file:
        for number in range(100):
            group = file.create_group(f"data/demo_{number}")
            group.create_dataset("x", data=noise((4, 1 << 16), number), chunks=(1, 1 << 16))
            group["y"] = np.full(4, number)
    with http_server.round_trips(0.2) as trips:
        source = remote(http_server, tmp_path / "a.h5", groups="data/demo_*")
    assert trips.count <= 7
    assert sent(http_server) < (tmp_path / "a.h5").stat().st_size / 6
    assert_same(source.column("y"), np.arange(100).repeat(4))


def test_netcdf_files_share_the_round_trips_for_headers_and_coordinates(http_server, tmp_path):
    paths = [tmp_path / f"{number}.nc" for number in range(6)]
    notes = {f"note{k}": "text" for k in range(20)}
    for path in paths:
        variables = {x: (("time", "lat"), noise((40, 5000)).astype("i2"), notes) for x in "uv"}
        data = xarray.Dataset(variables, {"lat": np.arange(5000.0), "time": np.arange(40)})
        encoding = {"lat": {"chunksizes": (50,)}, "u": {"_FillValue": -1}}
        data.to_netcdf(path, unlimited_dims=["time"], encoding=encoding)
    with http_server.round_trips(0.2) as trips:
        remote(http_server, paths, ["u", "v"], decode=True)
    assert trips.count <= 6


def test_opening_again_with_a_cache(http_server, tmp_path):
    paths, options = write_parts(tmp_path, 3), {"cache": tmp_path / "cache"}
    options["storage_options"] = http_server.storage_options
    for given in ([http_server.url(x) for x in paths], http_server.s3_url("part*.h5")):
        stoker.HDF5(given, **options)
        with http_server.round_trips() as trips:
            stoker.HDF5(given, **options)
        assert trips.count <= 2
        write(paths[1], {"data": noise((7, 4096), len(given)), "label": np.arange(7)})
        assert_same(stoker.HDF5(given, **options)[303]["data"], noise((7, 4096), len(given))[3])


def test_a_cache_keeps_the_indexes_of_local_files(tmp_path, monkeypatch):
    values, cache = noise((2, 2000, 4)), tmp_path / "cache"
    path = write(tmp_path / "a.h5", {"x": values[0], "y": values[1]}, chunks=(1, 4))
    time.sleep(0.03)  # Nothing is kept of a file that has only just changed.
    stoker.HDF5(path, cache=cache)
    with monkeypatch.context() as patch:
        patch.setattr(chunks, "_reported_chunks", lambda _: pytest.fail("h5py read the index"))
        source = stoker.HDF5(path, cache=cache)
    assert_same(source.column("x"), values[0])
    assert_same(source.column("y"), values[1])
    write(path, {"y": values[0], "x": values[1]}, chunks=(1, 4), fletcher32=True)
    time.sleep(0.03)
    assert_same(stoker.HDF5(path, cache=cache).column("x"), values[1])
