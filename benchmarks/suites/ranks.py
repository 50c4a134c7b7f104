"""Eight ranks on one machine beside one, on 1 GB of gzip rows that fit: two shuffled epochs.

Memory is PSS, in which a page that n processes share counts 1/n for each. The loader's own is what
a process gains after an epoch on a small file has loaded the libraries and the kernels. With
STOKER_SHARE_MEMORY=0, it shows what ranks take on their own.
"""

import multiprocessing
import os
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import made, photo_like, write_repeated

RANKS, ROWS, CHUNK_ROWS, BATCH, EPOCHS = 8, 327_680, 64, 512, 2


class Cost(NamedTuple):
    """What a rank took, or all of them together."""

    decoded_bytes: int
    seconds: float  # Of the processor.
    loader_bytes: int
    process_bytes: int


def run(folder: Path) -> None:
    data = made(folder / "ranks", _write)
    one, shared = _job(data, 1), _job(data, RANKS)
    print(f"\n  {'':<24}{'decoded, MB':>14}{'CPU, s':>10}{'loaders, MB':>14}{'processes, MB':>16}")
    for name, x in {"One rank": one, "Eight": shared}.items():
        print(
            f"  {name:<24}{x.decoded_bytes / 1e6:>14,.0f}{x.seconds:>10.1f}"
            f"{x.loader_bytes / 1e6:>14,.0f}{x.process_bytes / 1e6:>16,.0f}"
        )
    measure.verdict("decoding, times one's", shared.decoded_bytes / one.decoded_bytes, at_most=1.3)
    measure.verdict("memory, times one's", shared.loader_bytes / one.loader_bytes, at_most=1.3)


def _write(folder: Path) -> None:
    chunks = np.split(photo_like(16 * CHUNK_ROWS), 16)
    for name, rows in (("large", ROWS), ("small", 4 * BATCH)):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            write_repeated(file, "data", (rows, 3, 32, 32), chunks)
            file["label"] = np.arange(rows)


def _job(data: Path, ranks: int) -> Cost:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(ranks) as pool:
        together = manager.Barrier(ranks)
        arguments = [(data, rank, ranks, together) for rank in range(ranks)]
        return Cost(*map(sum, zip(*pool.starmap(_rank, arguments, 1), strict=True)))


def _rank(data: Path, rank: int, ranks: int, together: Barrier) -> Cost:
    os.environ["LOCAL_WORLD_SIZE"] = str(ranks)

    def loader(name: str) -> stoker.Loader:
        return stoker.Loader(stoker.HDF5(data / name), BATCH, shuffle=True, shard=(rank, ranks))

    sum(1 for _ in loader("small.h5"))
    together.wait()
    before, start = _pss(), time.process_time()
    together.wait()
    large = loader("large.h5")
    for _ in range(EPOCHS):
        sum(1 for _ in large)
    seconds = time.process_time() - start
    together.wait()
    after = _pss()
    together.wait()
    return Cost(large.stats().decoded_bytes, seconds, after - before, after)


def _pss() -> int:
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return 1024 * next(int(x.split()[1]) for x in lines if x.startswith("Pss:"))
