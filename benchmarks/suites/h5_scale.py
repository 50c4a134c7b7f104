"""Ten times the rows, or ten times the files, at one budget: streamed gzip rows of 3 kB."""

import statistics
import time
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import measure
from benchmarks.datasets import photo_like, write_hdf5

ROWS, FILES, MEMORY, CHUNK = 40_960, 20, "40MB", (64, 3, 32, 32)


def run(folder: Path) -> None:
    photos = photo_like(ROWS)
    base = write_hdf5(folder / "base", photos, FILES, chunks=CHUNK, compression=4)
    sets = {
        "base": base,
        "ten times the rows": [_lengthen(path, folder / f"long_{path.name}", 10) for path in base],
        "ten times the files": [
            _copy(x, folder / f"{k}_{x.name}") for k in range(10) for x in base
        ],
    }
    rates = measure.race("Samples", {name: _stream(paths) for name, paths in sets.items()})
    opening = {name: statistics.median(_opening(x) for _ in range(5)) for name, x in sets.items()}
    for name in list(sets)[1:]:
        measure.verdict(f"{name}: rate", rates[name] / rates["base"], at_least=0.85)
        measure.verdict(f"{name}: opening time", opening[name] / opening["base"], at_most=11.5)


def _lengthen(source: Path, target: Path, times: int) -> Path:
    with h5py.File(source) as old, h5py.File(target, "w") as new:
        rows = len(old["data"])
        new["label"] = np.tile(old["label"], times)
        data = new.create_dataset(
            "data", (rows * times, *CHUNK[1:]), "u1", chunks=CHUNK, compression=4
        )
        for row in range(0, len(data), CHUNK[0]):
            _, chunk = old["data"].id.read_direct_chunk((row % rows, 0, 0, 0))
            data.id.write_direct_chunk((row, 0, 0, 0), chunk)
    return target


def _copy(source: Path, target: Path) -> Path:
    target.write_bytes(source.read_bytes())
    return target


def _stream(paths: list[Path]) -> measure.Contender:
    loader = stoker.Loader(stoker.HDF5(paths), 512, shuffle=True, memory=MEMORY)
    return lambda: sum(len(batch["label"]) for batch in loader)


def _opening(paths: list[Path]) -> float:
    start = time.perf_counter()
    stoker.Loader(stoker.HDF5(paths), 512, shuffle=True, memory=MEMORY)
    return time.perf_counter() - start
