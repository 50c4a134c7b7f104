"""Files at URLs, against h5py on the local copy."""

import pickle

import h5py
import numpy as np
import pytest

import stoker
from stoker.sources.source import view_of
from tests.sources.formats.hdf5.support import assert_same, epoch, numbers, opened, write

LATEST = {"libver": "latest"}


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def remote(server, paths, *arguments, **options):
    urls = [server.url(x) for x in paths] if isinstance(paths, list) else server.url(paths)
    return stoker.HDF5(urls, *arguments, storage_options=server.storage_options, **options)


def digest(source):
    return view_of(source).table.digest


def assert_like_local(server, paths, *arguments, expected=None, **options):
    """The same values, warnings and digest as from the files themselves."""
    local, local_warnings = opened(paths, *arguments, **options)
    urls = [server.url(x) for x in paths] if isinstance(paths, list) else server.url(paths)
    source, warnings = opened(urls, *arguments, storage_options=server.storage_options, **options)
    named = {x.replace(str(server.folder), server.endpoint) for x in local_warnings}
    assert {x for x in warnings if "missing" not in x} == {x for x in named if "missing" not in x}
    assert source.fields == local.fields
    with stoker.Loader(source, 64, shuffle=True, ids=True) as loader:
        found = epoch(loader)
    for name in local.fields:
        values = local.column(name) if expected is None else expected[name]
        assert_same(found[name], values[found["_id"]])
        np.testing.assert_array_equal(source[-1][name], values[-1])
    assert len(found["_id"]) == len(local)
    assert digest(source) == digest(local)
    return source


@pytest.mark.parametrize("file_options", [{}, LATEST, {"userblock_size": 1 << 17}], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (7, 64)},
        {"chunks": (16, 50), "compression": "gzip", "shuffle": True},
        {"chunks": (16, 50), "scaleoffset": 0},
    ],
    ids=str,
)
def test_layouts(http_server, tmp_path, file_options, options):
    values = numbers((400, 128), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, file_options=file_options, **options)
    assert_like_local(http_server, path, expected={"x": values})
    assert_like_local(http_server, path, sample_axis=1, expected={"x": values.T})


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
    assert sum(x.sent for x in http_server.requests) < path.stat().st_size / 6
    assert_same(source[4321]["x"], values[4321])
    assert digest(source) == digest(stoker.HDF5(path))


def test_many_files_share_their_round_trips(http_server, tmp_path):
    paths = [tmp_path / f"part{number}.h5" for number in range(12)]
    for number, path in enumerate(paths):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=noise((160, 8192), number), chunks=(1, 8192))
            file["label"] = np.arange(160)
    with http_server.round_trips() as trips:
        remote(http_server, paths)
    assert trips.count == 2
    assert sum(x.sent for x in http_server.requests) < sum(x.stat().st_size for x in paths) / 10


def test_a_source_survives_pickling(http_server, tmp_path):
    values = numbers((40, 8), "i4")
    path = write(tmp_path / "a.h5", {"x": values}, scaleoffset=0)
    assert_same(pickle.loads(pickle.dumps(remote(http_server, path))).column("x"), values)
