"""What comes before the first batch: opening many files or groups, and splitting many rows.

Each file or group has 16 rows: `x` in four gzip chunks, and a contiguous `y`. h5py's own cost is
that of opening it and asking where those lie. The splits run in new processes, with their kernels
compiled already; their memory is the process's growth at its peak. It needs Linux.
"""

import contextlib
import multiprocessing
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import made
from benchmarks.suites import sampling

FILES, FEW = 100_000, 500
_MEMORIES = {"streamed": sampling.MEMORY, "kept": sampling.ROWS * 20}


def run(folder: Path) -> None:
    data = made(folder / "opening", _write_files)
    run_beside_h5py(data)
    run_with_cache(data / "many", folder / "cache")
    run_splits(made(folder / "sampling", sampling.write_rows))


def run_beside_h5py(data: Path) -> None:
    plain = [data / "many" / f"part_{number}.h5" for number in range(FEW)]
    with_units, groups = [data / "units.h5"] * FEW, data / "groups.h5"
    races = {
        "Files": (lambda: stoker.HDF5(plain), lambda: _ask_files(plain)),
        "Groups": (lambda: stoker.HDF5(groups, groups="demo_*"), lambda: _ask_groups(groups)),
        "Files whose datasets have units": (
            lambda: stoker.HDF5(with_units),
            lambda: _ask_files(with_units, "units"),
        ),
    }
    for title, (ours, theirs) in races.items():
        rates = measure.race(title, {"Stoker": lambda f=ours: len(f()) / 16, "h5py": theirs})
        measure.verdict("times h5py's cost", rates["h5py"] / rates["Stoker"], at_most=2)


def run_with_cache(files: Path, cache: Path) -> None:
    for title in ("with an empty cache", "from the cache"):
        print(f"\nSeconds for {FILES:,} files, {title}")
        with _timed("opening", 3 if title == "from the cache" else None):
            source = stoker.HDF5(files, cache=cache)
        with _timed("then the first batch"):
            next(iter(loader := stoker.Loader(source, 256, shuffle=True)))
        with _timed("then state_dict()"):
            loader.state_dict()
        loader.close()
        del source, loader


def run_splits(data: Path) -> None:
    for route, memory in _MEMORIES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, growth = process.submit(_measure_split, data, memory).result()
        print(f"\nNine tenths of {sampling.ROWS:,} rows, shuffled and {route}")
        measure.verdict("seconds to the first batch", seconds, at_most=2)
        measure.verdict("bytes a row, with the data read", growth / sampling.ROWS, at_most=16)


def _measure_split(data: Path, memory: int) -> tuple[float, int]:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    _first_batch(data / "few.h5", memory * sampling.FEW_ROWS // sampling.ROWS)
    before = sampling.resident("VmRSS")
    return _first_batch(data / "all.h5", memory), sampling.resident("VmHWM") - before


def _first_batch(path: Path, memory: int) -> float:
    start = time.perf_counter()
    train, _ = stoker.HDF5(path).split([0.9, 0.1])
    with stoker.Loader(train, 1024, shuffle=True, memory=memory) as loader:
        next(iter(loader))
        return time.perf_counter() - start


@contextlib.contextmanager
def _timed(what: str, target: float | None = None) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if target:
        measure.verdict(what, time.perf_counter() - start, at_most=target)
    else:
        measure.figure(what, time.perf_counter() - start)


def _ask(group: h5py.Group, *attributes: str) -> None:
    x, y = group["x"], group["y"]
    x.id.chunk_iter(lambda chunk: None)
    y.id.get_offset()
    for name in attributes:
        _ = x.attrs[name], y.attrs[name]


def _ask_files(paths: list[Path], *attributes: str) -> int:
    for path in paths:
        with h5py.File(path) as file:
            _ask(file, *attributes)
    return len(paths)


def _ask_groups(path: Path) -> int:
    with h5py.File(path) as file:
        for name in file:
            _ask(file[name])
        return len(file)


def _write_rows(group: h5py.Group) -> None:
    group.create_dataset("x", data=np.ones((16, 1024), "f4"), chunks=(4, 1024), compression="gzip")
    group["y"] = np.arange(16)


def _write_files(folder: Path) -> None:
    with h5py.File(folder / "groups.h5", "w") as file:
        for number in range(4 * FEW):
            _write_rows(file.create_group(f"demo_{number}"))
    with h5py.File(folder / "units.h5", "w") as file:
        _write_rows(file)
        file["x"].attrs["units"], file["y"].attrs["units"] = "K", "m"
    with h5py.File(folder / "one.h5", "w") as file:
        _write_rows(file)
    (folder / "many").mkdir()
    content = (folder / "one.h5").read_bytes()
    for number in range(FILES):
        (folder / "many" / f"part_{number}.h5").write_bytes(content)
