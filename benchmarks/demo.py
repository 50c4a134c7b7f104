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
from stoker.cli.bench import measure_epochs
from stoker.cli.pictures import save_grid
from stoker.sources.hdf5.access import walk_datasets
from stoker.sources.hdf5.paths import find_files, is_hdf5
from stoker.sources.opening import kind_of

_DRAWN = 64
_BATCH_BYTES = 16 << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?")
    parser.add_argument("--picture", type=Path, default=Path("demo/batch.png"))
    parser.add_argument("--seconds", type=float, default=2.0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.path is None:
            print("Writing 10,000 images to four gzip-compressed HDF5 files")
            write_hdf5(Path(folder), photo_like(10_000), chunks=(64, 3, 32, 32), compression="gzip")
        try:
            show(arguments.path or folder, arguments.picture, arguments.seconds)
        except stoker.StokerError as error:
            sys.exit(f"error: {error}")


def show(path: str, picture: Path, seconds: float) -> None:
    files = find_files(path) if kind_of(path) is stoker.HDF5 else []
    datasets = _main_datasets(files[0]) if files else None
    source = stoker.HDF5(files, datasets) if files else stoker.open(path)
    print(source)
    sample_bytes = sum(np.asarray(value).nbytes for value in source[0].values())
    batch_size = min(max(_BATCH_BYTES // sample_bytes, 1), 256)
    with stoker.Loader(source, batch_size, shuffle=True) as loader:
        rates = measure_epochs(loader, seconds)
        batch = next(iter(loader))
    plain = _plain_h5py_rate(files, datasets, seconds) if datasets else None
    if plain:
        print(f"{'h5py, one random row at a time':<32}{plain:>12,.0f} samples/s")
    for name, rate in rates.items():
        ratio = f"  ({rate.samples / plain:,.0f} times h5py)" if plain else ""
        print(f"{f'Stoker, {name}':<32}{rate.samples:>12,.0f} samples/s{ratio}")
    samples = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    picture.parent.mkdir(parents=True, exist_ok=True)
    save_grid(samples[:_DRAWN], source.classes, picture)
    print(f"A picture of a batch is in {picture}")


def _main_datasets(path: Path) -> list[str] | None:
    """The largest dataset and those of its length."""
    if not is_hdf5(path):
        return None
    with h5py.File(path) as file:
        found = {name: x for name, x in walk_datasets(file).items() if x.shape}
        largest = max(found.values(), key=lambda dataset: dataset.nbytes, default=None)
        return [name for name, x in found.items() if len(x) == len(largest)] or None


def _plain_h5py_rate(paths: list[Path], names: list[str], seconds: float) -> float:
    random = np.random.default_rng(0)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(h5py.File(path)) for path in paths[:100]]
        tables = [[file[name] for name in names] for file in files if len(file[names[0]])]
        count, started = 0, time.perf_counter()
        while not count or time.perf_counter() - started < seconds:
            datasets = tables[random.integers(len(tables))]
            row = random.integers(len(datasets[0]))
            count += bool([dataset[row] for dataset in datasets])
        return count / (time.perf_counter() - started)


if __name__ == "__main__":
    main()
