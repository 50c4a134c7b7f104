"""What a process still holds, once its loaders and sources are gone."""

import contextlib
import ctypes
import gc
import threading
import time
from pathlib import Path

import psutil

from stoker.io.cache.database import LEDGER_NAME


def assert_nothing_is_held(folder):
    """No worker, no shared memory, and no file in `folder` that is open or mapped."""
    assert not [x for x in threading.enumerate() if x.name == "stoker-worker"]
    deadline = time.monotonic() + 30  # A request that was under way may still fill a cache.
    while held := _held(folder):
        assert time.monotonic() < deadline, held
        time.sleep(0.05)


def _held(folder):
    gc.collect()
    held = Path("/proc/self/maps").read_text().splitlines()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.append(str(link.readlink()))
    ours = (x for x in held if str(folder) in x or "memfd:stoker" in x)
    return [x for x in ours if not x.endswith(LEDGER_NAME)]  # Those of a few caches stay open.


def holdings():
    """All that could grow. The threads for requests are a pool, and end when they are idle."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    requests = [x for x in threading.enumerate() if x.name == "stoker-request"]
    theirs = {id(y) for x in requests for y in (x, x._started, x._started._cond)}
    objects = (x for x in gc.get_objects() if id(x) not in theirs)
    return {
        "threads": process.num_threads() - len(requests),
        "descriptors": process.num_fds(),
        "megabytes": process.memory_info().rss >> 20,
        "objects": sum(str(type(x).__module__).startswith("stoker") for x in objects),
    }
