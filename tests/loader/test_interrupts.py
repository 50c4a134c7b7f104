"""Ctrl-C is never dropped and loses no batch, and `close` frees at once."""

import contextlib
import gc
import itertools
import os
import random
import signal
import sys
import sysconfig
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import stoker
from stoker import transforms as T
from stoker.cleanup import when_collected
from stoker.io.remote.threads import in_background
from stoker.prefetch.pool import Pool
from stoker.prefetch.ring import Ring
from tests.interrupting import interrupt_at
from tests.loader.support import Slow, checked_ids, counting, workers, write_counting
from tests.sources.formats.hdf5.support import damage

pytestmark = pytest.mark.usefixtures("no_gc_callbacks", "no_earlier_garbage")


@pytest.mark.parametrize("options", [{}, {"loop": True}, {"as_tuple": True, "last": "pad"}])
def test_an_interrupt_anywhere_in_next_loses_no_batch(options):
    def make():
        return stoker.Loader(counting(22), 4, shuffle=True, threads=1, prefetch=1, **options)

    def ids(batch):
        return (batch[1] if "as_tuple" in options else batch["y"]).tolist()

    reference, expected, states = make(), [], [make().state_dict()]
    for batch in itertools.islice(reference, 7):
        expected.append(ids(batch))
        states.append(reference.state_dict())
    for before in (2, 5):
        for moment in itertools.count():
            loader = make()
            batches = iter(loader)
            found = [ids(next(batches)) for _ in range(before)]
            try:
                with interrupt_at(moment):
                    next(batches)
                break
            except KeyboardInterrupt:
                assert loader.state_dict() == states[before]
            found += map(ids, itertools.islice(batches, 7 - before))
            assert found == expected
        assert moment > 5


def test_real_signals_all_arrive_and_lose_no_batch(compressed, monkeypatch):
    dropped, draw = [], random.Random(0)

    def note_dropped(failure):
        # Without the GIL, an ended thread is freed at any later moment, and Python's own weak set
        # of threads may then drop an interrupt.
        module = failure.exc_traceback.tb_frame.f_globals["__name__"]
        if module == "_weakrefset" and sysconfig.get_config_var("Py_GIL_DISABLED"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        else:
            dropped.append(failure)

    monkeypatch.setattr(sys, "unraisablehook", note_dropped)
    options = {"shuffle": True, "loop": True, "threads": 2, "prefetch": 2}
    batches, received = iter(stoker.Loader(compressed, 16, **options)), []
    received.append(next(batches))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(30):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, draw.uniform(0.001, 0.005))
                for batch in batches:
                    received += [batch]  # No call comes between, so no signal does.
                    received[-1] = {"y": batch["y"].copy()}
                    assert not dropped and len(received) < 200_000
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    for batch, expected in zip(received, stoker.Loader(compressed, 16, **options), strict=False):
        assert batch["y"].tolist() == expected["y"].tolist()


def test_no_python_runs_as_a_lease_ends():
    ring = Ring(list, 1)
    leases, calls = [ring.lease()], []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    del leases
    sys.setprofile(None)
    assert not calls


def test_no_python_runs_as_a_source_goes_whose_plans_were_kept():
    sources, calls = [counting(100).sample(50)], []
    sources[0].column("y")
    with stoker.Loader(sources[0], 2, shuffle=True) as loader:
        next(iter(loader))
    del loader
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del sources
    sys.setprofile(None)
    assert not calls


def test_an_interrupt_while_a_break_stops_the_threads_arrives(monkeypatch):
    close, signals = Pool.close, [signal.SIGINT]

    def interrupted(pool):
        if signals:
            signal.raise_signal(signals.pop())
        close(pool)

    def leave_early():
        for _ in stoker.Loader(counting(100), 2):
            break
        os.getpid()

    monkeypatch.setattr(Pool, "close", interrupted)
    with pytest.raises(KeyboardInterrupt):
        leave_early()
    assert not workers()


def test_an_interrupted_release_is_finished_and_the_interrupt_arrives():
    owners, calls = [np.zeros(1)], []

    def release():
        calls.append(1)
        if len(calls) == 1:
            signal.raise_signal(signal.SIGINT)

    when_collected(owners[0], release)
    with pytest.raises(KeyboardInterrupt):
        owners.clear()
    assert len(calls) == 2


def refuse(batch):
    if len(batch) > 2:
        raise ValueError("no")
    return batch


def failing(kind, folder):
    """A source, and the options with which a loader fails on it."""
    if kind == "read":
        return Slow(2000, broken=range(0, 2000, 500)), {}
    storage = {"chunks": (8, 64), "scaleoffset": 0, "fletcher32": False} if kind == "h5py" else {}
    (path,) = write_counting(folder, [1200 if storage else 8000], **storage)
    if kind == "Map":
        return stoker.HDF5(path), {"transform": {"x": [T.Map(refuse)]}}
    source = stoker.HDF5(path)
    if kind == "h5py":
        return source, {"cut": path, "prefetch": 1}  # So that it is not all read before the cut.
    damage(path, "x", 100)
    return stoker.HDF5(path), {}


def open_descriptors():
    """Each number with its file, since a new file may get the number of an old connection."""
    found = set()
    for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):  # The listing's own is closed by now.
            found.add((number, os.fstat(number).st_ino))
    return found


@pytest.mark.parametrize("on_error", ["raise", "mask"])
@pytest.mark.parametrize("kind", ["Map", "read", "chunk", "h5py"])
def test_close_frees_at_once_after_an_error(tmp_path, kind, on_error, any_device, caplog):
    source, options = failing(kind, tmp_path)
    cut = options.pop("cut", None)
    loader = stoker.Loader(source, 100, threads=2, on_error=on_error, device=any_device, **options)
    gc.collect()
    descriptors, kept = open_descriptors(), None
    gc.disable()
    try:
        batches = iter(loader)
        try:
            for _ in range(1 if cut else 0):
                next(batches)
                os.truncate(cut, 5000)
            all(batches)
        except stoker.StokerError as error:
            kept = error  # As a notebook keeps the last one.
        assert kept or "masked" in caplog.text
        pipeline = loader._engine._pipeline
        reader = weakref.ref(getattr(pipeline, "host", pipeline).reader)
        pipeline = weakref.ref(pipeline)
        loader.close()
        assert (pipeline(), reader()) == (None, None)
        assert any_device.kind != "cpu" or not open_descriptors() - descriptors
    finally:
        gc.enable()


def test_closed_loaders_that_failed_leave_no_memory(tmp_path):
    source, options = failing("Map", tmp_path)

    def attempt():
        with contextlib.suppress(stoker.StokerError), stoker.Loader(source, 2000, **options) as x:
            list(x)

    attempt()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            attempt()
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_threads_that_cannot_start_are_named_and_tried_again(monkeypatch):
    def fail(thread):
        raise RuntimeError("can't start new thread")

    loader = stoker.Loader(counting(10), 5)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", fail)
        with pytest.raises(stoker.ConfigError, match="fewer threads"):
            next(iter(loader))
    assert [checked_ids(batch) for batch in loader] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


@pytest.mark.parametrize("kind", ["request", "task"])
def test_a_wait_notices_an_interrupt_that_did_not_wake_it(kind):
    """One that comes just before the wait has the same effect as one sent to another thread."""
    left, gave_up, pool = threading.Event(), [], Pool(1)

    def work():
        left.wait(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        if not left.wait(20):
            gave_up.append(True)

    with pytest.raises(KeyboardInterrupt):
        (in_background if kind == "request" else pool.submit)(work).result()
    left.set()
    pool.close()
    assert not gave_up
