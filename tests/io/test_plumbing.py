"""Merging extents, the request threads, and globs at URLs."""

import glob
import threading
import time

import numpy as np
import pytest

import stoker
from stoker.io.fetch import divide
from stoker.io.objects import EXTENT, WHOLE
from stoker.io.remote import merging, threads
from stoker.io.storage import Storage


def merged(*extents):
    return [tuple(x) for x in merging.merge(np.array(list(extents), EXTENT))]


def test_near_extents_of_one_object_share_a_request():
    assert merged() == []
    assert merged((0, 100, 10), (1, 110, 5), (0, 0, 10), (0, 99_000, 1)) == [
        (0, 0, 110, [2, 0]),
        (0, 99_000, 99_001, [3]),
        (1, 110, 115, [1]),
    ]
    assert merged((0, 0, WHOLE), (0, 0, WHOLE), (0, 5, 5)) == [
        (0, 0, WHOLE, [0, 1]),
        (0, 5, 10, [2]),
    ]


@pytest.mark.parametrize("size", [1000, 170_000, 3 << 20])
def test_a_long_row_of_extents_is_cut_into_requests_of_bounded_size(size):
    spans = merged(*((0, start, size) for start in range(0, 40 << 20, size)))
    assert max(end - start for _, start, end, _ in spans) <= merging._MOST_BYTES
    assert len(spans) <= 7


@pytest.mark.parametrize("seed", range(5))
def test_each_extent_lies_in_exactly_one_request_and_little_else_does(seed):
    random = np.random.default_rng(seed)
    sizes = (2 ** random.uniform(0, 21, 300)).astype(int) - 1
    extents = list(
        zip(random.integers(0, 3, 300), random.integers(0, 10**8, 300), sizes, strict=True)
    )
    spans = merged(*extents)
    assert sorted(k for *_, held in spans for k in held) == list(range(300))
    for number, start, end, held in spans:
        assert all(
            x == number and start <= y <= y + z <= end for x, y, z in map(extents.__getitem__, held)
        )
    assert sum(end - start for _, start, end, _ in spans) < 1.1 * sizes.sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_gaps_that_are_read_over_count_as_bytes_under_way(seed):
    random, gap = np.random.default_rng(seed), 50_000
    extents = np.zeros(500, EXTENT)
    extents["object"], extents["offset"] = random.integers(0, [[3], [10**7]], (2, 500))
    extents["size"] = 100
    for indices, nbytes in divide(np.zeros(500, int), extents, 0, 1 << 20, gap):
        requested = sum(x.end - x.start for x in merging.merge(extents[indices], gap))
        assert 10 * 100 * len(indices) < requested <= nbytes < 2 * requested


def test_all_items_run_at_once_and_the_first_error_in_order_is_raised():
    barrier = threading.Barrier(40, timeout=30)
    assert threads.in_parallel(lambda x: barrier.wait() * 0 + x, range(40)) == list(range(40))
    with pytest.raises(KeyError, match="1"):
        threads.in_parallel(lambda x: time.sleep(0.02 * (x == 1)) or {0: 0}[x], range(4))


def test_work_that_waits_for_work_needs_no_further_thread(monkeypatch):
    few = threads._RequestThreads()
    few._most = 2
    monkeypatch.setattr(threads, "submit", few.submit)

    def count(depth):
        return sum(threads.in_parallel(count, [depth - 1] * 3)) if depth else 1

    assert threads.in_background(lambda: count(4)).result(30) == 81


def test_idle_threads_end_and_others_start_later(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.001)
    pool, done = threads._RequestThreads(), threading.Semaphore(0)
    for turn in range(100):
        pool.submit(done.release)
        assert done.acquire(timeout=30)
        time.sleep(turn % 3 / 1000)
    while pool._threads:
        time.sleep(0.001)


KEYS = ["a.h5", "b.h5", ".c.h5", "d/a.h5", "d/e/a.h5", "d/e/f.npy", "d2/a.h5", ".g/a.h5", "[x].h5"]


@pytest.fixture
def storage(http_server):
    http_server.page_size = 2
    for key in KEYS:
        (http_server.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (http_server.folder / key).write_text(key)
    return Storage(http_server.storage_options)


@pytest.mark.parametrize(
    "pattern",
    [
        "*",
        "*.h5",
        ".*",
        "?.h5",
        "[ab].h5",
        "d*/a.h5",
        "*/*/*",
        "*/e",
        "**/a.h5",
        "d/**/*.npy",
        "**",
    ],
)
def test_a_glob_finds_what_it_finds_locally(http_server, storage, pattern):
    local = glob.glob(pattern, root_dir=http_server.folder, recursive=True)  # noqa: PTH207
    assert sorted(x.key for x in storage.expand(f"s3://bucket/{pattern}")) == sorted(local)


def test_a_name_is_not_a_glob_if_it_exists_and_a_glob_must_match(storage):
    assert [x.read_bytes() for x in storage.expand("s3://bucket/[x].h5")] == [b"[x].h5"]
    with pytest.raises(stoker.DataError, match=r"no file matches s3://bucket/\*.zip"):
        storage.expand("s3://bucket/*.zip")


def test_plain_http_has_no_globs(http_server, storage):
    with pytest.raises(stoker.DataError, match="cannot be listed"):
        storage.expand(http_server.url("*.h5"))


def test_a_url_acts_as_a_path(storage):
    url = storage.locate("s3://bucket/d/") / "e/f.npy"
    assert (url.name, url.stem, url.suffix, str(url.parent)) == (
        "f.npy",
        "f",
        ".npy",
        "s3://bucket/d/e",
    )
    assert [url.is_file(), url.is_dir(), url.parent.is_file(), url.parent.is_dir()] == [1, 0, 0, 1]
    assert not (url.parent / "f").exists()
    assert url in {storage.locate("s3://bucket/d/e/f.npy")}
    with pytest.raises(stoker.DataError, match="not inside it"):
        url.parent / "../a.h5"
