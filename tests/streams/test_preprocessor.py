"""Stepping, waiting, resetting and stopping."""

import gc
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stoker
from stoker import streams
from stoker.devices.protocol import ComputeQueue
from tests.streams.support import HOUR, all_windows, on_host, pushed, walk, write_csv


def rows_of(windows):
    return [on_host(window.values)[0].tolist() for window in windows]


@pytest.fixture
def counting(tmp_path):
    """A file whose rows hold 0 to 49."""
    return write_csv(tmp_path / "counting.csv", HOUR * np.arange(50), np.arange(50.0))


def test_windows_are_full_move_by_block_and_end_with_the_rest(any_device):
    windows = all_windows(pushed(range(11)), 4, block=3, device=any_device)
    assert rows_of(windows) == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9], [7, 8, 9, 10]]
    assert [window.time for window in windows] == [3, 6, 9, 10]
    assert windows[0].loc is windows[0].scale is None


def test_a_feed_shorter_than_the_window_gives_nothing():
    assert all_windows(pushed(range(4)), 4, [streams.Diff()]) == []


def test_a_time_out_differs_from_the_end_and_loses_nothing():
    feed = streams.Push("x")
    with streams.Preprocessor(feed, 3) as preprocessor:
        feed.push([1, 2], [10, 20])
        assert preprocessor.step(timeout=0.01) is None
        feed.push([3, 4], [30, 40])
        feed.close()
        assert rows_of(preprocessor.step(timeout=0) for _ in "ab") == [[10, 20, 30], [20, 30, 40]]
        for _ in range(2):
            with pytest.raises(streams.EndOfStream):
                preprocessor.step(timeout=0)


def test_kept_windows_never_change(any_device):
    windows = all_windows(pushed(range(200)), 3, device=any_device)
    assert rows_of(windows) == [[n, n + 1, n + 2] for n in range(198)]


def test_a_kept_view_outlives_its_window_on_a_device(compute_device):
    with streams.Preprocessor(pushed(range(30)), 3, device=compute_device) as preprocessor:
        view = preprocessor.step().values[0]
        for _ in preprocessor:
            pass
    assert view.get().tolist() == [0, 1, 2]


def test_only_new_rows_are_uploaded(compute_device, monkeypatch):
    times, values = walk(200, 3)
    stages = [streams.Diff(), streams.ZScore()]
    sizes, upload = [], ComputeQueue.upload

    def counting_upload(queue, target, source, offset=0):
        sizes.append(source.nbytes)
        upload(queue, target, source, offset)

    with streams.Preprocessor(
        pushed(times, values), 19, stages, block=6, device=compute_device
    ) as p:
        p.step()
        monkeypatch.setattr(ComputeQueue, "upload", counting_upload)
        assert len(list(p)) == 30
    assert sum(sizes) == values[20:].nbytes


def test_reset_starts_clean_at_the_offset(any_device, counting):
    feed = streams.read(counting)
    with streams.Preprocessor(feed, 2, [streams.RollingMin(2)], device=any_device) as p:
        assert len(list(p)) == 48
        p.reset(offset=10)
        assert rows_of([p.step(), p.step()]) == [[10, 11], [11, 12]]
        p.reset()
        assert rows_of([p.step()]) == [[0, 1]]
        p.reset(offset=1000)
        assert list(p) == []


def test_reset_on_a_push_counts_from_the_next_row():
    with streams.Preprocessor(pushed(range(20)), 2) as preprocessor:
        preprocessor.step()
        preprocessor.reset(offset=3)
        assert rows_of([preprocessor.step()]) == [[5, 6]]


def test_the_window_fills_again_after_a_gap(any_device):
    times = [0, 1, 2, 3, 10, 11, 20, 21, 22]
    windows = all_windows(pushed(times), 3, block=2, max_gap=1, device=any_device)
    assert rows_of(windows) == [[0, 1, 2], [1, 2, 3], [20, 21, 22]]


def test_a_gap_between_two_pushes_is_seen():
    feed = streams.Push("x")
    with streams.Preprocessor(feed, 2, max_gap="1h") as preprocessor:
        seen = []
        for hour in (0, 1, 3, 4):
            feed.push(hour * HOUR, hour)
            seen.append(preprocessor.step(timeout=0) is not None)
    assert seen == [False, True, False, True]


def test_nanoseconds_of_the_present_day_are_kept():
    now = 1_790_000_000_123_456_789
    assert [w.time for w in all_windows(pushed([now, now + 1], [1, 2]), 1)] == [now, now + 1]


@pytest.mark.parametrize("kind", ["push", "file"])
def test_close_ends_a_step_that_waits_on_another_thread(kind, counting):
    feed = streams.Push("x") if kind == "push" else streams.read(counting, follow=True, poll=60)
    preprocessor = streams.Preprocessor(feed, 100)
    assert preprocessor.step(timeout=0.1) is None
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(preprocessor.step)
        threading.Timer(0.05, preprocessor.close).start()
        assert isinstance(waiting.exception(timeout=20), streams.EndOfStream)


def test_threads_stop_on_close_reset_and_collection(counting):
    gc.collect()
    before = set(threading.enumerate())
    feed = streams.read(counting, follow=True, poll=60)
    preprocessor = streams.Preprocessor(streams.align([feed, feed]), 2)
    for _ in range(3):
        preprocessor.step()
        preprocessor.reset()
    workers = set(threading.enumerate()) - before
    assert 2 <= len(workers) <= 8
    del preprocessor
    for worker in workers:
        worker.join(20)
    assert not any(worker.is_alive() for worker in workers)


def test_importing_is_light_and_an_open_preprocessor_lets_the_process_end(counting):
    program = f"""
import sys
from stoker import streams
assert not {{"pandas", "pyarrow", "sqlalchemy", "pyopencl", "cupy"}} & set(sys.modules)
live = streams.Preprocessor(streams.read({str(counting)!r}, follow=True), 100)
assert live.step(timeout=0.2) is None
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_memory_stays_flat():
    feed, values = streams.Push(["a", "b"]), np.ones((1000, 2))
    stages, sizes = [streams.Diff(), streams.ZScore()], []
    with streams.Preprocessor(feed, 500, stages, block=500) as preprocessor:
        for start in range(0, 600_000, 1000):
            feed.push(np.arange(start, start + 1000), values)
            while preprocessor.step(timeout=0):
                pass
            if start == 10_000:
                tracemalloc.start()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert 0 < max(sizes) < 200_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 0}, "depth must be"),
        ({"depth": 4, "block": 5}, "block=5 exceeds depth=4"),
        ({"depth": 10**12}, "over the limit"),
        ({"depth": 4, "max_gap": "soon"}, "max_gap must be a positive duration"),
        ({"depth": 4, "max_gap": "5"}, "max_gap must be"),
        ({"depth": 4, "max_gap": 0.5}, "max_gap must be"),
        ({"depth": 4, "device": "tpu"}, "unknown device"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(stoker.StokerError, match=message):
        streams.Preprocessor(pushed([1]), **options)
