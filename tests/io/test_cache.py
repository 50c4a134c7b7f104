"""The disk cache gives the right bytes without requests, and stays within its size."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stoker
from stoker.io.cache import entries, folder, ledger
from stoker.io.cache.batching import Batcher
from stoker.io.file import File
from stoker.io.objects import EXTENT, WHOLE, Traffic
from stoker.io.storage import Storage
from tests.io.support import check_fetch, contents, fetch, opened, unseen, write
from tests.servers.http_server import HttpServer

PIECE = 40_000


def apart(count):
    """Extents that are too far from each other to share a request."""
    return [(0, k * (PIECE + 10_000), PIECE) for k in range(count)]


def on_disk(path):
    return sum(x.stat().st_blocks * 512 for x in path.rglob("*"))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize("seed", range(3))
def test_a_second_epoch_makes_no_request_however_its_extents_are_grouped(http_server, cache, seed):
    data, random = write(http_server.folder / "a", 600_000), np.random.default_rng(seed)
    starts = random.integers(0, 560_000, 80).tolist()
    extents = np.array([(0, x, int(2 ** random.uniform(0, 15))) for x in starts])
    for epoch in range(3):
        if epoch != 1:
            file = opened(http_server, http_server.url("a"), cache=cache)
        http_server.clear()
        jobs = np.array_split(random.permutation(extents), random.integers(3, 20))
        with ThreadPoolExecutor(4) as threads:
            traffic = list(threads.map(lambda x, file=file: check_fetch(file, data, x), jobs))
        assert bool(http_server.requests) == (epoch == 0)
        assert (traffic == [Traffic()] * len(jobs)) == (epoch > 0)


def test_only_missing_extents_are_fetched_and_one_may_lie_across_entries(http_server, cache):
    data = write(http_server.folder / "a", 5 * PIECE)
    file = opened(http_server, http_server.url("a"), cache=cache)
    row = [(0, k * PIECE, PIECE) for k in range(5)]
    check_fetch(file, data, [row[0], row[3]])
    http_server.clear()
    assert check_fetch(file, data, row) == Traffic(3 * PIECE, 2)
    assert {x.range for x in http_server.requests} == {"40000-119999", "160000-199999"}
    assert check_fetch(file, data, [(0, 7, 5 * PIECE - 9), (0, 0, 0)]) == Traffic()
    assert file.read(0, 11, 10**9) == data[11:]
    assert file.read_end(0, 50_000) == (data[-50_000:], len(data))
    assert len(http_server.requests) == 2


def test_a_small_extent_of_a_large_entry_is_read_alone(http_server, cache, monkeypatch):
    data = write(http_server.folder / "a", entries.MOST_ENTRY_BYTES + 100_000)
    file = opened(http_server, http_server.url("a"), cache=cache)
    file.read(0, 0, len(data))
    counts, preadv = [], entries.os.preadv
    monkeypatch.setattr(entries.os, "preadv", lambda *x: counts.append(preadv(*x)) or counts[-1])
    extents = [(0, 5_000_001, 100), (0, entries.MOST_ENTRY_BYTES - 5, 10)]
    assert check_fetch(file, data, extents) == Traffic()
    assert 0 < sum(counts) < 100_000


def test_a_fetch_of_hits_is_two_transactions_on_other_threads(http_server, cache, monkeypatch):
    data = write(http_server.folder / "a", 2_500_000)
    file = opened(http_server, http_server.url("a"), cache=cache)
    check_fetch(file, data, apart(50))
    callers, transact = [], folder.with_database
    monkeypatch.setattr(
        folder, "with_database", lambda *x: callers.append(threading.get_ident()) or transact(*x)
    )
    assert check_fetch(file, data, apart(50)) == Traffic()
    assert len(callers) == 2
    assert threading.get_ident() not in callers


def test_unseen_objects_are_checked_in_one_round_trip_and_misses_cost_none(http_server, cache):
    keys = [f"chunk{k}" for k in range(24)]
    blobs = [write(http_server.folder / key, 1000 + k, k) for k, key in enumerate(keys)]
    whole = [(k, 0, WHOLE) for k in range(25)]
    fetch(unseen(http_server, keys, cache=cache), whole[:20])
    assert {x.method for x in http_server.requests} == {"GET"}

    http_server.clear()
    objects = unseen(http_server, [*keys, "absent"], cache=cache)
    with http_server.round_trips(0.3) as trips:
        assert contents(fetch(objects, whole)) == [*blobs, None]
    assert trips.sizes == [25]
    assert sorted(x.key for x in http_server.requests if x.method == "GET") == [
        "absent",
        *keys[20:],
    ]
    assert fetch(objects, whole).traffic == Traffic()


@pytest.mark.parametrize("how", ["fetch", "read", "read_end"])
def test_what_changed_between_runs_is_not_taken_from_the_cache(http_server, cache, how):
    def get():
        objects = unseen(http_server, ["a"], cache=cache)
        if how == "fetch":
            return contents(fetch(objects, [(0, 0, WHOLE)]))[0]
        if how == "read":
            return objects.read(0, 0, 9999)
        return (objects.read_end(0, 9999) or [None])[0]

    for seed, methods in enumerate([["GET", "HEAD"], ["HEAD", "GET", "HEAD"]]):
        data = write(http_server.folder / "a", 5000, seed)
        http_server.clear()
        assert get() == get() == data
        assert [x.method for x in http_server.requests] == methods
    (http_server.folder / "a").unlink()
    if how == "read":
        with pytest.raises(stoker.DataError, match="does not exist"):
            get()
    else:
        assert get() is None


def test_a_link_that_has_expired_opens_nothing_in_the_cache(http_server, cache):
    write(http_server.folder / "a", 100)
    fetch(unseen(http_server, ["a"], cache=cache), [(0, 0, WHOLE)])
    http_server.misbehave(status=403)
    with pytest.raises(stoker.DataError, match="403"):
        contents(fetch(unseen(http_server, ["a"], cache=cache), [(0, 0, 5), (0, 50, 5)]))


def test_equal_names_and_versions_at_two_endpoints_differ(http_server, cache, monkeypatch):
    monkeypatch.setattr("tests.servers.s3_documents.etag", lambda _: '"same"')
    with HttpServer(http_server.folder / "other") as other:
        for seed, server in enumerate([http_server, other]):
            data = write(server.folder / "a", 100, seed)
            assert opened(server, "s3://bucket/a", cache=cache).read(0, 0, 100) == data


@pytest.mark.parametrize(
    ("key", "first", "second", "are_same"),
    [
        ("a.h5", "X-Amz-Date=1&X-Amz-Signature=1", "X-Amz-Signature=2&X-Amz-Date=2", True),
        ("a", "X-Goog-Signature=1&X-Goog-Expires=1", "X-Goog-Signature=2", True),
        ("a", "Expires=1&Signature=1&Key-Pair-Id=1", "", True),
        ("a", "sv=1&se=1&sp=r&sig=1", "sv=1&se=2&sp=r&sig=2", True),
        ("a.h5", "token=1", "token=2", True),
        ("download", "token=1", "token=2", False),
        ("get.php", "token=1", "token=2", False),
        ("a.h5", "st=1", "st=2", False),
        ("a.h5", "versionId=1&X-Amz-Signature=1", "versionId=2&X-Amz-Signature=1", False),
    ],
)
def test_a_query_counts_without_its_token(key, first, second, are_same):
    one, other = (Storage().locate(f"http://127.0.0.1/{key}?{x}") for x in (first, second))
    assert (one == other) == are_same


def test_a_new_token_finds_the_bytes_and_no_file_has_a_secret(http_server, cache):
    data = write(http_server.folder / "a.bin", 5000)
    for token in ("hush-one", "hush-two"):
        http_server.clear()
        url = http_server.url("a.bin").replace("//", "//me:hush-word@") + f"?token={token}"
        assert opened(http_server, url, cache=cache).read(0, 0, 5000) == data
    assert [x.sent for x in http_server.requests] == [1]
    files = [x for x in cache.rglob("*") if x.is_file()]
    assert not [x for x in files if b"hush" in bytes(x.relative_to(cache)) + x.read_bytes()]


def test_it_stays_within_its_size_and_the_least_recently_used_go(http_server, cache):
    blobs = {name: write(http_server.folder / name, 300_000, ord(name)) for name in "abcd"}

    def is_hit(name, size=1_100_000):
        file = opened(http_server, http_server.url(name), cache=cache, cache_size=size)
        traffic = check_fetch(file, blobs[name], [(0, 0, 300_000)])
        assert on_disk(cache) <= size
        return traffic == Traffic()

    assert [is_hit(x) for x in "abcadacb"] == [0, 0, 0, 1, 0, 1, 1, 0]
    assert [is_hit(x, 500_000) for x in "bbcc"] == [1, 1, 0, 1]
    assert [is_hit(x, 200_000) for x in "aa"] == [0, 0]


def test_small_entries_count_as_what_they_take_on_disk(http_server, cache):
    data = write(http_server.folder / "a", 1_000_000)
    file = opened(http_server, http_server.url("a"), cache=cache, cache_size="300kB")
    check_fetch(file, data, [(0, x, 10) for x in range(0, len(data), 10_000)])
    assert 150_000 < on_disk(cache) <= 300_000


def test_shuffled_epochs_of_twice_its_size_hit_nearly_half_of_the_time(http_server, cache):
    data, random = write(http_server.folder / "a", 3_000_000), np.random.default_rng(0)
    hits = []
    for epoch in range(5):
        if epoch in (0, 3):
            file = opened(http_server, http_server.url("a"), cache=cache, cache_size="1.35MB")
        jobs = np.split(random.permutation(apart(60)), 15)
        hits.append(60 - sum(check_fetch(file, data, job).requests for job in jobs))
        assert on_disk(cache) <= 1_350_000
    assert min(hits[1], hits[2], hits[4]) >= 28  # By recency alone it would be about 9.


def test_a_source_makes_room_at_the_cost_of_one_that_was_opened_later(http_server, cache):
    blobs = [write(http_server.folder / name, 500_000, ord(name)) for name in "ab"]
    files = [opened(http_server, http_server.url(x), cache=cache, cache_size="600kB") for x in "ab"]
    for k in (1, 0):
        assert [check_fetch(files[k], blobs[k], apart(10)).requests for _ in "12"] == [10, 0]


def test_a_source_that_moves_on_to_other_data_gets_that_cached(http_server, cache):
    data = write(http_server.folder / "a", 200_000)
    file = opened(http_server, http_server.url("a"), cache=cache, cache_size="150kB")
    first, second = apart(2)
    check_fetch(file, data, [first])
    tries = [check_fetch(file, data, [second]) for _ in range(2 * ledger._MOST_TURNED_AWAY)]
    assert (tries[1].requests, tries[-1].requests) == (1, 0)


def test_it_survives_pickling(http_server, cache):
    data = write(http_server.folder / "a", 200_000)
    file = opened(http_server, http_server.url("a"), cache=cache)
    check_fetch(file, data, apart(2))
    assert check_fetch(pickle.loads(pickle.dumps(file)), data, apart(3)).requests == 1


def test_a_cancelled_fetch_leaves_the_cache_usable(http_server, cache):
    data = write(http_server.folder / "a", 500_000)
    file = opened(http_server, http_server.url("a"), cache=cache)
    file.fetch(np.array(apart(10), EXTENT)).cancel()
    check_fetch(file, data, apart(10))


def test_an_index_is_built_once_for_each_version_and_name(http_server, cache):
    path, built = http_server.folder / "a", []

    def index(storage, file, name="grid"):
        array = np.array([(len(built), 2, 3)] * 5, EXTENT)
        return storage.index(file, name, lambda: built.append(name) or array)["object"].tolist()

    for remote in (False, True):
        for seed in range(2):
            write(path, 100, seed)
            time.sleep(0.03)  # A younger file has no settled time.
            file = opened(http_server, http_server.url("a")) if remote else File.at(path)
            expected = [len(built)] * 5
            assert [index(Storage(cache=cache), file) for _ in "12"] == [expected] * 2
            assert index(Storage(cache=cache), file, "other") != expected
            assert index(Storage(), file) != expected
    assert len(built) == 12


def test_the_index_of_a_file_that_changed_meanwhile_is_not_kept(tmp_path, cache):
    write(tmp_path / "a", 100)
    time.sleep(0.03)
    file, storage = File.at(tmp_path / "a"), Storage(cache=cache)
    storage.index(file, "grid", lambda: write(tmp_path / "a", 100, 1) and np.zeros(1))
    assert storage.index(file, "grid", lambda: np.ones(1)) == 1


@pytest.mark.parametrize("given", [True, "", "s3://bucket/cache", __file__])
def test_a_cache_that_is_no_local_folder_is_refused(given):
    with pytest.raises(stoker.ConfigError, match="cache must be a"):
        Storage(cache=given)


def test_calls_that_come_during_a_run_share_the_next_and_outlive_a_failure():
    batcher, runs, goes_on = Batcher(), [], threading.Event()

    def work(items):
        runs.append(sorted(items))
        if len(runs) == 1:
            goes_on.wait()
            raise KeyError
        return [-x for x in items]

    with ThreadPoolExecutor(4) as threads:
        first = threads.submit(batcher.run, work, [9])
        while not runs:
            time.sleep(0.001)
        others = [threads.submit(batcher.run, work, [k, k + 3]) for k in range(3)]
        while len(batcher._waiting) < 4:
            time.sleep(0.001)
        goes_on.set()
    assert isinstance(first.exception(), KeyError)
    assert [x.result() for x in others] == [[0, -3], [-1, -4], [-2, -5]]
    assert runs == [[9], list(range(6))]
