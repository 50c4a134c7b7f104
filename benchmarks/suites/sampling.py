"""`sample` over 100 million gzip rows of two float32 and a class, one in 100 of them rare.

Each way to draw runs in a new process, with its kernels compiled already. The time runs from
opening the file. The memory is that process's growth at its peak, over the starts of two epochs;
the caller's own array of weights is not counted. It needs Linux.
"""

import itertools
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import made, write_repeated

ROWS, BATCH = 100_000_000, 4096
MEMORY = ROWS * 9 // 4
_CHUNK_ROWS, FEW_ROWS = 20_000, 2_000_000
# A draw by weights lists all its ids once a sixteenth of them have been asked for.
_BATCHES = ROWS // BATCH // 12


def run(folder: Path) -> None:
    data = made(folder / "sampling", write_rows)
    for way in ("a tenth", "weights", "balance"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, growth = process.submit(_measure, data, way).result()
        print(f"\nA draw from {ROWS:,} rows: {way}")
        measure.verdict("seconds to the first batch", seconds, at_most=3)
        measure.verdict("bytes a row beyond memory", max(growth - MEMORY, 0) / ROWS, at_most=16)


def _measure(data: Path, way: str) -> tuple[float, int]:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    weights = np.random.default_rng(0).random(ROWS, np.float32)
    _start_epochs(data / "few.h5", way, weights[:FEW_ROWS], MEMORY * FEW_ROWS // ROWS)
    before = resident("VmRSS")
    seconds = _start_epochs(data / "all.h5", way, weights, MEMORY)
    return seconds, resident("VmHWM") - before


def _start_epochs(path: Path, way: str, weights: np.ndarray, memory: int) -> float:
    start = time.perf_counter()
    arguments = {
        "a tenth": {"size": len(weights) // 10},
        "weights": {"weights": weights},
        "balance": {"balance": "label"},
    }
    source = stoker.HDF5(path).sample(**arguments[way])
    with stoker.Loader(source, BATCH, shuffle=True, memory=memory) as loader:
        next(iter(loader))
        seconds = time.perf_counter() - start
        for _ in itertools.islice(loader, _BATCHES):
            pass
    return seconds


def resident(entry: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{entry}:")[1].split()[0]) * 1024


def write_rows(folder: Path) -> None:
    random = np.random.default_rng(0)
    values = random.standard_normal((16, _CHUNK_ROWS, 2), np.float32).round(1)
    labels = (random.random((16, _CHUNK_ROWS)) < 0.01).astype(np.uint8)
    for name, rows in (("all.h5", ROWS), ("few.h5", FEW_ROWS)):
        with h5py.File(folder / name, "w") as file:
            write_repeated(file, "x", (rows, 2), values)
            write_repeated(file, "label", (rows,), labels)
