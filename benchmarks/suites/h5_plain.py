"""Four contiguous files, 200,000 rows of float32 (256,) and a label: shuffle, batch 512."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import h5py_peers, measure
from benchmarks.datasets import write_hdf5
from benchmarks.threads import cold_buffers, epochs, on_all_cores, shuffled_batches

ROWS, BATCH = 200_000, 512
MAPPED, MEMMAP, LIMIT = "Stoker, mapped", "Expert NumPy: np.memmap", "Limit: NumPy gather from RAM"


def run(folder: Path) -> None:
    data = np.random.default_rng(0).random((ROWS, 256), np.float32)
    paths = write_hdf5(folder, data)

    def loader(memory: str = "2GB", mmap: bool = True) -> stoker.Loader:
        return stoker.Loader(stoker.HDF5(paths, mmap=mmap), BATCH, shuffle=True, memory=memory)

    contenders = {
        "Stoker": epochs(loader()),
        MAPPED: epochs(loader("100MB")),
        "Stoker, mmap=False": epochs(loader("100MB", mmap=False)),
        MEMMAP: _memmap_gather(paths),
        h5py_peers.CAFFE: h5py_peers.caffe_way(paths, BATCH),
        "DataLoader": h5py_peers.data_loader(paths, BATCH),
        LIMIT: gather_from_ram(data, BATCH),
    }
    rates = measure.race("h5-plain", contenders)
    measure.verdict("times the np.memmap gather", rates["Stoker"] / rates[MEMMAP], at_least=1.3)
    measure.verdict("the same, mapped", rates[MAPPED] / rates[MEMMAP], at_least=1.3)
    measure.verdict("share of the gather from RAM", rates["Stoker"] / rates[LIMIT], at_least=0.9)

    def read_through() -> int:
        return sum(len(path.read_bytes()) > 0 for path in paths) * ROWS // len(paths)

    cold = {
        "Stoker": lambda: epochs(loader()),
        MAPPED: lambda: epochs(loader("100MB")),
        "Stoker, mmap=False": lambda: epochs(loader("100MB", mmap=False)),
        MEMMAP: lambda: _memmap_gather(paths),
        "Limit: reading the files in order": lambda: read_through,
    }
    del contenders
    print("\nh5-plain, one epoch with nothing in the page cache")
    for name, make in cold.items():
        print(f"  {name:<48}{np.median([_cold_rate(paths, make) for _ in range(3)]):>16,.1f} /s")


def gather_from_ram(data: np.ndarray, batch_size: int) -> measure.Contender:
    labels = np.zeros(len(data), np.int64)
    buffers = cold_buffers((batch_size, *data.shape[1:]), data.dtype)

    def gather(batches: Sequence[np.ndarray]) -> int:
        count = 0
        for ids in batches:
            data.take(ids, axis=0, out=next(buffers)[: len(ids)], mode="clip")
            count += len(labels[ids])
        return count

    return on_all_cores(gather, shuffled_batches(len(data), batch_size))


def _memmap_gather(paths: list[Path]) -> measure.Contender:
    maps = []
    for path in paths:
        with h5py.File(path) as file:
            places = [(x.dtype, "r", x.id.get_offset(), x.shape) for x in file.values()]
        maps.append([np.asarray(np.memmap(path, *place)) for place in places])
    starts = np.arange(len(paths) + 1) * (ROWS // len(paths))

    def gather(batches: Sequence[np.ndarray]) -> int:
        outs = [np.empty((BATCH, *x.shape[1:]), x.dtype) for x in maps[0]]
        for ids in batches:
            ids.sort()
            cuts = ids.searchsorted(starts).tolist()
            for arrays, start, first, end in zip(maps, starts, cuts, cuts[1:], strict=False):
                rows = ids[first:end] - start
                for array, out in zip(arrays, outs, strict=True):
                    array.take(rows, axis=0, out=out[first:end], mode="clip")
        return sum(map(len, batches))

    return on_all_cores(gather, shuffled_batches(ROWS, BATCH))


def _cold_rate(paths: list[Path], make: Callable[[], measure.Contender]) -> float:
    contender = make()
    for path in paths:
        with path.open("rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    return contender() / (time.perf_counter() - started)
