"""A first look: stream a generated HDF5 set, or PATH, beside plain h5py, and draw a batch."""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks.datasets import photo_like, write_hdf5
from stoker.cli.bench import fitting_batch_size, in_one_size, measure_epochs
from stoker.cli.pictures import save_grid
from stoker.sources.formats.hdf5.access import open_file, walk_datasets
from stoker.sources.formats.hdf5.nodes import H5Group
from stoker.sources.formats.hdf5.paths import find_files
from stoker.sources.opening import recognise

_DRAWN = 64
_FILES_OPENED = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?")
    parser.add_argument("--picture", type=Path, default=Path("demo/batch.png"))
    parser.add_argument("--seconds", type=float, default=2.0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.path is None:
            print("Writing 40,000 images to four gzip-compressed HDF5 files")
            write_hdf5(Path(folder), photo_like(40_000), chunks=(64, 3, 32, 32), compression="gzip")
        try:
            show(arguments.path or folder, arguments.picture, arguments.seconds)
        except stoker.StokerError as error:
            sys.exit(f"error: {error}")


def show(path: str, picture: Path, seconds: float) -> None:
    files = find_files(path) if recognise(path, {}).kind is stoker.HDF5 else []
    datasets = _main_datasets(files[0]) if files else None
    axis = None if datasets and _rows_differ(files, datasets[0]) else 0
    source = stoker.HDF5(files, datasets, sample_axis=axis) if files else stoker.open(path)
    print(source)
    source, transform = in_one_size(source)
    batch_size = fitting_batch_size(source)
    with stoker.Loader(source, batch_size, shuffle=True, transform=transform) as loader:
        rates = measure_epochs(loader, seconds)
        batch = next(iter(loader))
    plain = None
    try:
        plain = _plain_h5py_rate(files, datasets, seconds) if datasets and axis == 0 else None
    except OSError as error:  # It lacks a codec that Stoker has.
        print(f"Plain h5py cannot read this data: {error}")
    if plain:
        print(f"{'h5py, one random row at a time':<32}{plain:>12,.0f} samples/s")
    for name, rate in rates.items():
        ratio = f"  ({rate.samples / plain:,.1f} times h5py)" if plain else ""
        print(f"{f'Stoker, {name}':<32}{rate.samples:>12,.0f} samples/s{ratio}")
    samples = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    picture.parent.mkdir(parents=True, exist_ok=True)
    drawn = samples[:_DRAWN]
    save_grid(drawn, [""] * len(drawn), {"label": source.classes or ()}, picture)
    print(f"A picture of a batch is in {picture}")


def _main_datasets(path: Path) -> list[str] | None:
    """The largest dataset, then the others of its length."""
    with open_file(path) as file:
        found = {name: x for name, x in walk_datasets(file) if x.size and x.shape}
        names = sorted(found, key=lambda name: -found[name].nbytes)
        return [name for name in names if len(found[name]) == len(found[names[0]])] or None


def _rows_differ(paths: list[Path], name: str) -> bool:
    """Then each file is one sample, such as a volume."""
    shapes = set()
    for path in paths[:_FILES_OPENED]:
        with open_file(path) as file:
            shapes.add(H5Group(file).variable(str(path), name).shape[1:])
    return len(shapes) > 1


def _plain_h5py_rate(paths: list[Path], names: list[str], seconds: float) -> float:
    random = np.random.default_rng(0)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(h5py.File(path)) for path in paths[:_FILES_OPENED]]
        tables = [[file[name] for name in names] for file in files if len(file[names[0]])]
        count, started = 0, time.perf_counter()
        while not count or time.perf_counter() - started < seconds:
            datasets = tables[random.integers(len(tables))]
            row = random.integers(len(datasets[0]))
            count += bool([dataset[row] for dataset in datasets])
        return count / (time.perf_counter() - started)


if __name__ == "__main__":
    main()
