"""The loader on data at a URL: what it asks for and when, and states that move between copies."""

import itertools
import time

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker.io.fetch import Fetch
from tests.loader.support import (
    WIDTH,
    checked_ids,
    flat,
    order_of,
    rows_of,
    workers,
    write_counting,
)
from tests.servers.http_server import HttpServer

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")

LENGTHS, STREAMED = (20_000, 9_001, 11_000), "6MB"
TOTAL = sum(LENGTHS)
LAYOUTS = {
    "gzip": {"chunks": (256, WIDTH), "compression": 1, "shuffle": True},
    "small chunks": {"chunks": (4, WIDTH // 2), "compression": 1},
    "plain": {"chunks": None},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    for name, storage in LAYOUTS.items():
        (folder / name).mkdir()
        write_counting(folder / name, LENGTHS, **storage)
    return folder


@pytest.fixture
def server(folder):
    """One for each test, since the requests of a loop that was left may still be on their way."""
    with HttpServer(folder) as server:
        yield server


def remote(server, layout):
    source = stoker.HDF5(server.s3_url(layout), storage_options=server.storage_options)
    server.clear()
    return source


def loader_of(source, memory, **options):
    return stoker.Loader(source, 250, **{"shuffle": True, "memory": memory} | options)


def stored_bytes(server, layout):
    return sum(path.stat().st_size for path in (server.folder / layout).iterdir())


def sent(server):
    return sum(request.sent for request in server.requests)


@pytest.mark.parametrize("memory", ["2GB", STREAMED])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_epoch_fetches_each_byte_about_once_in_few_requests(server, layout, memory):
    loader = loader_of(remote(server, layout), memory)
    assert sorted(flat(order_of(loader))) == list(range(TOTAL))
    assert sent(server) < 1.1 * stored_bytes(server, layout)
    assert len(server.requests) < TOTAL / (20 if layout == "small chunks" else 200)
    stats = loader.stats()
    assert (stats.fetched_bytes, stats.requests) == (sent(server), len(server.requests))
    assert f"{stats.requests:,} requests, 0 of them retries" in str(stats)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_fits_comes_in_the_local_order_and_is_fetched_once(server, layout):
    loader = loader_of(remote(server, layout), "2GB")
    local = loader_of(stoker.HDF5(server.folder / layout), "2GB")
    assert order_of(loader) == order_of(local)
    server.clear()
    assert order_of(loader) == order_of(local)
    assert {request.method for request in server.requests} == {"HEAD"}


@pytest.mark.parametrize("layout", ["gzip", "plain"])
def test_a_rank_fetches_only_its_share(server, layout):
    source, ids = remote(server, layout).select("x"), []
    for rank in range(4):
        server.clear()
        ids += [x["_id"] for x in loader_of(source, STREAMED, shard=(rank, 4), ids=True)]
        assert sent(server) < 0.28 * stored_bytes(server, layout)
    assert sorted(np.concatenate(ids)) == list(range(TOTAL))


def test_one_thread_has_many_requests_under_way_and_names_the_network(server):
    loader = loader_of(remote(server, "gzip"), STREAMED, threads=1)
    server.latency = 0.2
    with server.round_trips():  # However slowly the requests are made, they meet.
        order_of(loader)
    assert server.most_at_once > 30
    assert loader.stats().limit == "network"
    assert "The network is the limit" in str(loader.stats())


@pytest.mark.parametrize("memory", ["14MB", "30MB"])
def test_bytes_under_way_stay_within_their_share_of_memory(server, monkeypatch, memory):
    held, most = set(), []

    def start(fetch, start=Fetch.start):
        held.add(fetch)
        most.append(sum(x._extents["size"].sum() for x in held))
        start(fetch)

    monkeypatch.setattr(Fetch, "start", start)
    monkeypatch.setattr(Fetch, "release", lambda x, f=Fetch.release: (f(x), held.remove(x)))
    loader = loader_of(remote(server, "plain"), memory)
    order_of(loader)
    plan = loader._engine._plan
    assert plan.fetch_bytes / 2 < max(most) <= plan.fetch_bytes < sent(server)
    assert plan.fetch_bytes + plan.ring_bytes + plan.data_bytes == loader._options.memory


@settings(max_examples=12)
@given(st.data())
def test_a_state_moves_between_copies_and_the_rest_comes_exactly_once(server, data):
    layout, shuffle = data.draw(st.sampled_from(["gzip", "plain"])), data.draw(st.booleans())
    copies = [remote(server, layout), stoker.HDF5(server.folder / layout)]
    copies, seen, state = copies[:: data.draw(st.sampled_from([1, -1]))], [], None
    for source, steps in zip(copies * 2, (17, 20, 3, None), strict=True):
        memory, ranks = data.draw(st.sampled_from(["2GB", STREAMED])), data.draw(st.integers(1, 2))
        for rank in range(ranks):
            loader = loader_of(source, memory, shuffle=shuffle, shard=(rank, ranks))
            if state:
                loader.load_state_dict(state)
            seen += flat(order_of(itertools.islice(loader, steps)))
        state = loader.state_dict()
    assert sorted(seen) == list(range(TOTAL))


@pytest.mark.parametrize("memory", ["2GB", STREAMED])
def test_a_state_goes_on_bit_for_bit_whatever_the_threads(server, memory):
    source = remote(server, "gzip")
    whole = order_of(loader_of(source, memory, threads=1))
    stopped, resumed = loader_of(source, memory, prefetch=1), loader_of(source, memory, threads=5)
    first = order_of(itertools.islice(stopped, 61))
    resumed.load_state_dict(stopped.state_dict())
    assert first + order_of(resumed) == whole


@pytest.mark.parametrize("memory", ["2GB", STREAMED])
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_endless_loop_runs_across_epochs(server, memory, shuffle):
    loader = loader_of(remote(server, "gzip"), memory, loop=True, shuffle=shuffle)
    ids = flat(order_of(itertools.islice(loader, 2 * TOTAL // 250 + 1)))
    assert sorted(ids[:TOTAL]) == sorted(ids[TOTAL : 2 * TOTAL]) == list(range(TOTAL))
    if memory == "2GB":
        assert sent(server) < stored_bytes(server, "gzip")


@pytest.mark.parametrize("memory", ["2GB", STREAMED])
def test_a_loop_that_is_left_leaves_nothing_behind_and_the_next_is_whole(server, memory):
    loader = loader_of(remote(server, "plain"), memory, shuffle=False)
    server.misbehave("*part_2.h5", stall="headers", when=lambda x: x.range.startswith("1"))
    checked_ids(next(iter(loader)))
    deadline = time.monotonic() + 30
    while workers("stoker-fetcher"):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    server.behave()
    assert flat(order_of(loader)) == list(range(TOTAL))


@pytest.mark.parametrize("memory", ["2GB", STREAMED])
def test_windows_and_patches_have_their_values(server, memory):
    source = remote(server, "small chunks").subset(slice(15_000, 25_000)).select("x")
    patches = source.windows(20, stride=3, across_files=True).patches((9,))
    for batch in loader_of(patches, memory, ids=True):
        rows = np.add.outer(15_000 + 3 * batch["_id"], np.arange(20))
        columns = batch["_origin"][:, :, None] + np.arange(9)
        np.testing.assert_array_equal(batch["x"], rows[:, :, None] * WIDTH + columns)


@pytest.mark.parametrize("memory", ["2GB", STREAMED])
def test_local_and_remote_files_mix(server, memory):
    names = [f"gzip/part_{k}.h5" for k in range(3)]
    paths = [server.url(names[0]), server.folder / names[1], server.url(names[2])]
    assert sorted(flat(order_of(loader_of(stoker.HDF5(paths), memory)))) == list(range(TOTAL))


@pytest.mark.parametrize("device_memory", [None, "100MB"])
def test_batches_reach_a_device(server, opencl_device, device_memory):
    options = {"device": opencl_device, "device_memory": device_memory, "ids": True}
    loader = loader_of(remote(server, "gzip"), STREAMED, **options)
    for batch in loader:
        np.testing.assert_array_equal(batch["x"].get(), rows_of(batch["_id"].get()))
    assert loader.stats().fetched_bytes == sent(server)


def test_rows_that_are_spread_over_a_whole_array_are_not_streamed(http_server, tmp_path):
    with h5py.File(tmp_path / "last.h5", "w") as file:
        file["x"] = rows_of(np.arange(TOTAL)).T
    source = stoker.HDF5(http_server.url("last.h5"), sample_axis=1)
    with pytest.raises(stoker.ConfigError, match=r"spread over .* memory=\"(\S+ MB)\"") as refusal:
        loader_of(source, STREAMED)
    http_server.clear()
    for batch in loader_of(source, str(refusal.value).split('"')[1], shuffle=False, ids=True):
        np.testing.assert_array_equal(batch["x"], rows_of(batch["_id"]))
    assert sent(http_server) < 1.1 * (tmp_path / "last.h5").stat().st_size
