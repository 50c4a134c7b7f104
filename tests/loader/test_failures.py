"""Guarantee 7: errors arrive in order, and threads always stop."""

import gc
import os
import signal
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import psutil
import pytest

import stoker
from stoker import transforms as T
from tests.loader.support import (
    Slow,
    checked_ids,
    counting,
    flat,
    order_of,
    run_python,
    workers,
    write_counting,
)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"seed": -1},
        {"last": "keep"},
        {"shard": (2, 2)},
        {"shard": "all"},
        {"output": "tensorflow"},
        {"memory": "lots"},
        {"threads": 0},
        {"prefetch": 0},
        {"on_error": "skip"},
        {"transform": [T.ToFloat()]},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(stoker.ConfigError, match=next(iter(options))):
        stoker.Loader(counting(4), **{"batch_size": 2, **options})


def test_absurd_sizes_are_refused_or_cut_down():
    source = stoker.Arrays({"x": np.zeros((10, 8, 8), np.uint8)})
    with pytest.raises(stoker.ConfigError, match="per_sample"):
        source.patches((4, 4), per_sample=10**19)
    list(stoker.Loader(source, 2))
    before = psutil.Process().memory_info().rss
    with stoker.Loader(source, 2, prefetch=10**6, memory="200MB") as loader:
        assert len(list(loader)) == 5
        assert psutil.Process().memory_info().rss - before < 64 << 20


def test_what_is_no_source_or_an_empty_one_is_refused():
    with pytest.raises(stoker.ConfigError, match="Arrays"):
        stoker.Loader(np.zeros(4), 2)
    with pytest.raises(stoker.ConfigError, match="no samples"):
        stoker.Loader(counting(4).subset([]), 2)


def test_an_error_comes_after_the_batches_before_it_and_is_never_skipped():
    loader = stoker.Loader(Slow(40, delay=0.002, broken=[21]), 4, threads=4)
    batches = iter(loader)
    assert flat(checked_ids(next(batches)) for _ in range(5)) == list(range(20))
    for _ in range(2):
        with pytest.raises(stoker.DataError, match=r"Slow, row 21.*bad sector"):
            next(batches)
        assert not workers()
    assert loader.remaining == 20


def test_masking_marks_blanks_and_logs_only_the_damaged_sample(caplog):
    transform = {"x": [T.Map(lambda x: x + 1)]}
    (batch,) = stoker.Loader(Slow(4, broken=[2]), 4, on_error="mask", ids=True, transform=transform)
    assert batch["_valid"].tolist() == [True, True, False, True]
    assert batch["_id"].tolist() == [0, 1, 2, 3]
    assert batch["x"][:, 0].tolist() == [1, 65, 0, 193]
    assert ["row 2" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("mmap", [True, False])
def test_a_file_cut_between_two_batches_is_named(tmp_path, mmap):
    (path,) = write_counting(tmp_path, [4000], chunks=None)
    batches = iter(stoker.Loader(stoker.HDF5(path, mmap=mmap), 10, memory="100kB", prefetch=1))
    next(batches)
    os.truncate(path, 5000)
    with pytest.raises(stoker.DataError, match=r"part_0\.h5, row \d+, field '.'.*truncated"):
        order_of(batches)


def test_a_cut_amid_a_mapped_read_is_an_error_and_other_bus_errors_still_kill(
    tmp_path,
):
    code = """
        import os, sys, numpy as np, stoker
        path = sys.argv[1]
        for _ in range(20):
            np.save(path, np.ones((8000, 2048), np.uint8))
            loader = stoker.Loader(stoker.Arrays({"x": path}), 1000, shuffle=True, memory="15MB")
            try:
                for step, batch in enumerate(loader):
                    if step == 2:
                        os.truncate(path, 4096)
                    assert batch["x"][:, -1].all()
            except stoker.DataError as error:
                print("truncated" in str(error), flush=True)
        mapped = np.memmap(path, mode="r")
        os.truncate(path, 0)
        print(mapped[-1])
    """
    command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "x.npy"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.returncode) == ("True\n" * 20, -signal.SIGBUS), done.stderr


def test_a_cut_is_an_error_after_another_library_took_the_signal(tmp_path):
    code = """
        import faulthandler, os, sys, numpy as np, stoker
        path = sys.argv[1]
        np.save(path, np.ones((8000, 2048), np.uint8))
        loader = stoker.Loader(stoker.Arrays({"x": path}), 100, memory="2MB", prefetch=1)
        batches = iter(loader)
        next(batches)
        faulthandler.enable()
        next(batches)  # This one was under way already.
        os.truncate(path, 0)
        try:
            list(batches)
        except stoker.DataError as error:
            print("truncated" in str(error), flush=True)
        os.truncate(path, 8192)
        mapped = np.memmap(path, mode="r")
        os.truncate(path, 0)
        print(mapped[-1])
    """
    command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "x.npy"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.returncode) == ("True\n", -signal.SIGBUS), done.stderr
    assert "Fatal Python error: Bus error" in done.stderr


@pytest.mark.parametrize("ending", ["break", "raise", "close", "collect"])
def test_threads_stop(ending):
    loader = stoker.Loader(counting(4000), 4, prefetch=4)
    if ending in ("break", "raise"):
        try:
            for _ in loader:
                assert workers()
                if ending == "break":
                    break
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            pass
    else:
        running = iter(loader)
        next(running)
        assert workers()
        if ending == "close":
            loader.close()
            with pytest.raises(stoker.StokerError, match="closed"):
                next(running)
        else:
            loader.cycle = running
            del loader, running
            gc.collect()
    assert not workers()


def test_a_thousand_first_batches_leak_nothing(compressed):
    loader, process = stoker.Loader(compressed, 8, shuffle=True, memory="600kB"), psutil.Process()

    def usage(rounds):
        for _ in range(rounds):
            next(iter(loader))
        return len(workers()), process.num_fds(), process.memory_info().rss

    gc.collect()
    (threads, descriptors, resident), after = usage(50), usage(1000)
    assert after[0] == threads == 0
    assert after[1] <= descriptors
    assert after[2] - resident < 8e6


# One long sleep would miss a signal that comes just before it.
@pytest.mark.parametrize("ending", ["pass", "raise ValueError", "while True: time.sleep(0.1)"])
def test_the_process_ends_promptly_with_a_full_ring(ending):
    code = (
        "import time, numpy, stoker\n"
        "batches = iter(stoker.Loader(stoker.Arrays({'x': numpy.zeros(999)}), 4, loop=True))\n"
        f"next(batches); print(flush=True)\n{ending}"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        try:
            assert process.stdout.readline() == b"\n"
            if "sleep" in ending:
                process.send_signal(signal.SIGINT)
            assert process.wait(timeout=20) == {"p": 0, "r": 1, "w": -signal.SIGINT}[ending[0]]
        finally:
            process.kill()


def test_forked_children_finish_the_parents_loop_and_start_their_own(tmp_path):
    code = """
        import os, sys, stoker
        from tests.loader.support import flat, order_of, checked_ids
        loader = stoker.Loader(stoker.HDF5(sys.argv[1]), 16, shuffle=True, memory="600kB")
        running = iter(loader)
        first = checked_ids(next(running))
        children = []
        while len(children) < 4 and (child := os.fork()):
            children.append(child)
        assert sorted(first + flat(order_of(running))) == list(range(3000))
        assert sorted(flat(order_of(loader))) == list(range(3000))
        if child:
            print([os.waitpid(child, 0)[1] for child in children])
    """
    write_counting(tmp_path, [1500, 1500])
    assert run_python(code, tmp_path) == "[0, 0, 0, 0]\n"


def test_importing_loads_no_framework_and_no_driver():
    code = "import sys, stoker; print(*sys.modules)"
    loaded = set(run_python(code).split())
    assert not loaded & {"torch", "jax", "cupy", "pyopencl", "moderngl", "pandas"}


@pytest.mark.filterwarnings("ignore:only .* row groups")
@pytest.mark.parametrize("memory", ["2GB", "100kB"])
@pytest.mark.parametrize("storage", [{}, {"chunks": None}], ids=["gzip", "contiguous"])
def test_a_file_deleted_after_opening_is_named_or_masked(tmp_path, storage, memory):
    paths = write_counting(tmp_path, [300, 300], **storage)
    source, options = stoker.HDF5(paths), {"shuffle": True, "memory": memory}
    paths[0].unlink()
    with pytest.raises(stoker.DataError, match=r"part_0\.h5: No such file"):
        list(stoker.Loader(source, 10, **options))
    masked = stoker.Loader(source, 10, on_error="mask", **options)
    kept = np.concatenate([batch["y"][batch["_valid"]] for batch in masked])
    assert sorted(kept) == list(range(300, 600))


def test_a_file_rewritten_at_the_same_size_is_named_and_a_touched_one_is_not(tmp_path):
    def write(names):
        with h5py.File(tmp_path / "data.h5", "w") as file:
            for name in names:
                file[name] = np.full(100, ord(name))

    write("ab")
    source = stoker.HDF5(tmp_path / "data.h5")
    os.utime(tmp_path / "data.h5", (0, 0))
    assert next(iter(stoker.Loader(source, 1)))["a"] == ord("a")
    write("ba")
    with pytest.raises(stoker.DataError, match=r"data\.h5 was rewritten"):
        next(iter(stoker.Loader(source, 1)))


def test_a_read_that_returns_arrays_instead_of_filling_them_is_named():
    class Returning(Slow):
        def read(self, ids, out):
            return {name: np.ones_like(values) for name, values in out.items()}

    with pytest.raises(stoker.DataError, match="not return new ones"):
        next(iter(stoker.Loader(Returning(4), 2)))
