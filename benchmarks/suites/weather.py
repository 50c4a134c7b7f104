"""Joins and slices of smooth float32 128 x 256 fields, one to a gzip chunk: shuffle, batch 8."""

import warnings
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import stoker
from benchmarks import measure
from benchmarks.datasets import made, write_repeated
from benchmarks.threads import epochs

STEPS, GRID, BATCH = 1500, (128, 256), 8
VARIABLES = ["u", "v", "t", "z"]
LEVELS, CHOSEN, SIDE = 13, [7, 10], 64
_FIELD_BYTES = 4 * GRID[0] * GRID[1]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore", stoker.StokerWarning)
    data = made(folder / "weather", _write_fields)
    join(data)
    levels_and_box(data / "levels.h5")


def join(data: Path) -> None:
    sources = {
        "Stoker, a file for each variable": stoker.join(
            [stoker.HDF5(data / f"{name}.h5") for name in VARIABLES]
        ),
        "Stoker, one file": stoker.HDF5(data / "all.h5", VARIABLES),
    }
    memory = STEPS * len(VARIABLES) * _FIELD_BYTES // 4
    stacked = {name: source.select({"x": VARIABLES}) for name, source in sources.items()}
    contenders = {name: epochs(_loader(source, memory), "x") for name, source in stacked.items()}
    joined, single = measure.race("Four variables as channels", contenders).values()
    measure.verdict("share of one file's rate", joined / single, at_least=0.9)


def levels_and_box(path: Path) -> None:
    """The budgets are measured against the slices, which are a 52nd of the data."""
    source = stoker.HDF5(path).slice({"z": np.s_[CHOSEN, 32 : 32 + SIDE, 96 : 96 + SIDE]})
    slices, under = len(source) * source.fields["z"].nbytes, STEPS * len(CHOSEN) * _FIELD_BYTES
    # A quarter of `memory` goes to batches.
    streamed, kept = _loader(source, slices // 4), _loader(source, slices * 3 // 2)
    contenders = {
        "Stoker, memory a quarter of the slices": epochs(streamed, "z"),
        "Stoker, memory 1.5 times the slices": epochs(kept, "z"),
    }
    measure.race(f"Two of {LEVELS} levels and a box of {SIDE} x {SIDE}", contenders, rounds=3)
    stats = streamed.stats()
    each_epoch = stats.decoded_bytes / (stats.batches / len(streamed))
    measure.verdict(
        "streamed: times the chunks under it, an epoch", each_epoch / under, at_most=1.1
    )
    in_all = kept.stats().decoded_bytes
    measure.verdict("kept: the same, over all epochs together", in_all / under, at_most=1.1)


def _loader(source: stoker.Source, memory: int) -> stoker.Loader:
    return stoker.Loader(source, BATCH, shuffle=True, memory=memory)


def _write_fields(folder: Path) -> None:
    coarse = np.random.default_rng(0).normal(280, 15, (31, 8, 16)).astype(np.float32)
    smooth = [Image.fromarray(x).resize(GRID[::-1], Image.Resampling.BICUBIC) for x in coarse]
    fields = np.array(smooth).round(1)[:, None]
    with h5py.File(folder / "all.h5", "w") as together:
        for name in VARIABLES:
            write_repeated(together, name, (STEPS, *GRID), fields)
            with h5py.File(folder / f"{name}.h5", "w") as alone:
                write_repeated(alone, name, (STEPS, *GRID), fields)
    with h5py.File(folder / "levels.h5", "w") as file:
        write_repeated(file, "z", (STEPS, LEVELS, *GRID), fields[:, None])
