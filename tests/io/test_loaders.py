"""The cache and a server's faults, as the user of a loader meets them."""

import json
import os
import pickle
import warnings

import h5py
import numpy as np
import pytest

import stoker
from tests.sources.formats.remote_copies import bytes_sent

VALUES = np.random.default_rng(0).integers(1, 2**31, (1024, 512), np.int32)
KEPT, STREAMED = "1GB", "1500kB"


def write_hdf5(folder, **layout):
    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("x", data=VALUES, **layout)
    return stoker.HDF5, "data.h5"


def write_zarr(folder, **layout):
    import zarr

    group = zarr.open_group(folder / "data.zarr", mode="w")
    group.create_array("x", data=VALUES, chunks=(16, 512), **layout)
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(folder / "data.zarr")
    return stoker.Zarr, "data.zarr"


FORMATS = {
    "gzip": lambda x: write_hdf5(x, chunks=(16, 512), compression="gzip", compression_opts=1),
    "contiguous": write_hdf5,
    "zarr": write_zarr,
    "shards": lambda x: write_zarr(x, shards=(256, 512)),
}


@pytest.fixture(scope="module", params=FORMATS)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    return folder, *FORMATS[request.param](folder)


@pytest.fixture
def open_source(http_server, stored):
    http_server.folder, kind, name = stored
    options = http_server.storage_options
    return lambda url=http_server.s3_url, **more: kind(url(name), storage_options=options, **more)


def loader_of(source, memory, **options):
    with warnings.catch_warnings(action="ignore"):
        return stoker.Loader(
            source, 32, shuffle=True, ids=True, memory=memory, threads=2, **options
        )


def epoch(loader):
    """The ids of the samples that are valid, all of which must be right."""
    ids = []
    for batch in loader:
        valid = batch.get("_valid", slice(None))
        np.testing.assert_array_equal(batch["x"][valid], VALUES[batch["_id"][valid]])
        ids += batch["_id"][valid].tolist()
    return ids


@pytest.mark.parametrize(("memory", "url"), [(KEPT, "url"), (STREAMED, "s3_url")])
def test_a_cache_spares_all_later_requests_for_data_and_keeps_the_order(
    http_server, open_source, tmp_path, memory, url
):
    url, plain = getattr(http_server, url), loader_of(open_source(), memory)
    expected = [epoch(plain), epoch(plain)]
    loader = loader_of(open_source(url, cache=tmp_path), memory)
    assert epoch(loader) == expected[0]
    http_server.clear()
    assert epoch(loader) == expected[1]

    with http_server.round_trips(0.25) as trips:
        source = open_source(url, cache=tmp_path)
    assert trips.count <= 2
    later = loader_of(pickle.loads(pickle.dumps(source)), memory)
    assert [epoch(later), epoch(later)] == expected
    assert bytes_sent(http_server) == 0


def test_a_cache_that_is_too_small_keeps_the_order(open_source, tmp_path):
    small = open_source(cache=tmp_path, cache_size="1MB")
    plain, cached = (loader_of(x, STREAMED) for x in (open_source(), small))
    assert [epoch(cached), epoch(cached)] == [epoch(plain), epoch(plain)]


@pytest.mark.parametrize("memory", [KEPT, STREAMED])
def test_faults_that_pass_are_only_counted(http_server, open_source, memory):
    loader = loader_of(open_source(), memory)
    http_server.misbehave(method="GET", status=503, times=2)
    http_server.misbehave(method="GET", cut=True, times=1)
    assert sorted(epoch(loader)) == list(range(len(VALUES)))
    assert loader.stats().retries == 3


def replace_all(server):
    for path in server.folder.rglob("*"):
        os.utime(path, (path.stat().st_mtime - 2,) * 2)


FAULTS = {
    "503 Service Unavailable, after 4 tries": lambda x: x.misbehave(status=503),
    "403 Forbidden": lambda x: x.misbehave(status=403, code="AccessDenied", message="hush"),
    "was deleted": lambda x: x.misbehave(status=404, code="NoSuchKey"),
    "was replaced": replace_all,
    "connection is refused": lambda x: x.stop(),
}


@pytest.mark.parametrize("memory", [KEPT, STREAMED])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_that_lasts_is_raised_or_masked_by_name(
    http_server, open_source, caplog, memory, cause
):
    source = open_source()
    loader, masking = loader_of(source, memory), loader_of(source, memory, on_error="mask")
    FAULTS[cause](http_server)
    with pytest.raises(stoker.DataError, match=f"s3://bucket/data.*{cause}"):
        epoch(loader)
    assert epoch(masking) == []
    assert cause in caplog.text
    assert "hush" not in caplog.text


@pytest.mark.parametrize("memory", [KEPT, STREAMED])
def test_a_loader_goes_on_once_the_server_is_back(http_server, open_source, memory):
    loader = loader_of(open_source(), memory, on_error="mask")
    http_server.misbehave(status=503)
    assert epoch(loader) == []
    http_server.behave()
    assert sorted(epoch(loader)) == list(range(len(VALUES)))


def test_a_token_is_in_nothing_that_a_loader_shows_or_stores(http_server, open_source, tmp_path):
    http_server.misbehave(token="hush")
    source = open_source(lambda name: f"{http_server.url(name)}?token=hush", cache=tmp_path)
    loader = loader_of(source, STREAMED)
    epoch(loader)
    shown = [source, loader, loader.stats(), source.fields, json.dumps(loader.state_dict())]
    assert "hush" not in "".join(f"{x} {x!r}" for x in shown)
    assert not [x for x in tmp_path.rglob("*") if x.is_file() and b"hush" in x.read_bytes()]
    assert {x.method for x in http_server.requests} == {"GET"}


@pytest.mark.parametrize("opener", [stoker.HDF5, stoker.open])
def test_the_tokens_in_a_list_of_links_do_not_reach_the_cache(http_server, tmp_path, opener):
    write_hdf5(http_server.folder)
    line = f"{http_server.url('data.h5')}?token={'hush' * 200}\n"
    (http_server.folder / "list.txt").write_text(line)
    options = {"storage_options": http_server.storage_options, "cache": tmp_path / "cache"}
    assert len(epoch(loader_of(opener(http_server.url("list.txt"), **options), KEPT))) == 1024
    entries = [x.read_bytes() for x in (tmp_path / "cache").rglob("*") if x.is_file()]
    assert sum(map(len, entries)) > VALUES.nbytes
    assert not [x for x in entries if b"hush" in x]


@pytest.mark.parametrize("memory", ["10MB", "3MB"], ids=["kept", "streamed"])
def test_scattered_rows_of_uncompressed_data_share_requests(http_server, tmp_path, memory):
    values = np.random.default_rng(0).integers(256, size=(30_000, 1000), dtype=np.uint8)
    np.save(http_server.folder / "x.npy", values)
    options = {"storage_options": http_server.storage_options, "cache": tmp_path / "cache"}
    tenth = stoker.open(http_server.url("x.npy"), **options).subset(np.arange(0, 30_000, 10))
    loader = loader_of(tenth, memory)
    for most_requests, most_bytes in ((len(tenth) // 5, values.nbytes), (1, 0)):
        http_server.clear()
        for batch in loader:
            np.testing.assert_array_equal(batch["x"], values[10 * batch["_id"]])
        assert len(http_server.requests) <= most_requests
        assert bytes_sent(http_server) <= most_bytes
