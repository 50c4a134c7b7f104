"""Small data sets in which every value tells its row."""

import subprocess
import sys
import textwrap
import threading
import time

import h5py
import numpy as np

import stoker

WIDTH = 64
# A loader that an earlier test left in a cycle keeps its threads until it is collected.
earlier_threads = set()


def rows_of(ids):
    return (np.asarray(ids)[:, None] * WIDTH + np.arange(WIDTH)).astype(np.int32)


def counting(count):
    return stoker.Arrays({"x": rows_of(np.arange(count)), "y": np.arange(count)})


def write_counting(folder, lengths, chunk_rows=8, **storage):
    """gzip files that continue each other, unless `storage` says otherwise."""
    storage = storage or {
        "chunks": (chunk_rows, WIDTH),
        "maxshape": (None, WIDTH),
        "compression": 1,
    }
    paths, first = [], 0
    for number, length in enumerate(lengths):
        paths.append(folder / f"part_{number}.h5")
        with h5py.File(paths[-1], "w") as file:
            file.create_dataset("x", data=rows_of(np.arange(first, first + length)), **storage)
            file["y"] = np.arange(first, first + length)
        first += length
    return paths


def checked_ids(batch):
    """The valid ids of a batch of counting data, whose values must be right."""
    ids = np.asarray(batch["y"])
    np.testing.assert_array_equal(batch["x"], rows_of(ids))
    return ids[np.asarray(batch["_valid"])].tolist() if "_valid" in batch else ids.tolist()


def order_of(batches):
    return [checked_ids(batch) for batch in batches]


def flat(nested):
    return [item for inner in nested for item in inner]


def workers(name="stoker-worker"):
    """Those that this test has started, and that still run."""
    return [x for x in threading.enumerate() if x.name == name and x not in earlier_threads]


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Slow(stoker.Source):
    """Counting data from a user's own source, with seeded delays and rows that fail."""

    def __init__(self, count, delay=0.0, broken=()):
        self.fields = {"x": stoker.Field((WIDTH,), np.int32), "y": stoker.Field((), np.int64)}
        self._count, self._delay, self._broken = count, delay, broken

    def __len__(self):
        return self._count

    def read(self, ids, out):
        time.sleep(self._delay * (int(ids[0]) * 7919 % 10) / 10)
        if np.isin(ids, self._broken).any():
            raise OSError("bad sector")
        out["x"][...], out["y"][...] = rows_of(ids), ids


def write_repeated_chunk(file, rows):
    """A large compressed dataset "x", quickly: all its chunks are copies of the first."""
    dataset = file.create_dataset("x", (rows, 4096), "u1", chunks=(32, 4096), compression=1)
    dataset[:32] = 7
    chunk = dataset.id.read_direct_chunk((0, 0))[1]
    for row in range(32, rows, 32):
        dataset.id.write_direct_chunk((row, 0), chunk)
