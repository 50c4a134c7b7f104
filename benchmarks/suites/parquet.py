"""Rows of 256 float32 with a label, in 8 Parquet files, as pyarrow writes them by default.

Batches of 256 are shuffled, and `memory` is a quarter of the decoded size. The yardstick is pyarrow
reading the same files in order, in the fastest of three ways, with no shuffle and no batches.
"""

import functools
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

import stoker
from benchmarks import measure
from benchmarks.datasets import CLASSES, made
from benchmarks.threads import epochs

FILES, FILE_ROWS, WIDTH, BATCH = 8, 65_536, 256, 256


def run(folder: Path) -> None:
    for group_rows in (1024, 16_384):
        write = functools.partial(_write, group_rows)
        paths = sorted(made(folder / f"parquet-{group_rows}", write).glob("*.parquet"))
        with warnings.catch_warnings(action="ignore"):  # Large row groups mix poorly.
            memory = FILES * FILE_ROWS * WIDTH
            loader = stoker.Loader(stoker.Parquet(paths), BATCH, shuffle=True, memory=memory)
        ways = {
            f"pyarrow, {way.__name__.strip('_')}": functools.partial(way, paths)
            for way in (_iter_batches, _read_table, _dataset)
        }
        title = f"Parquet rows, in row groups of {group_rows:,}"
        rates = measure.race(title, {"Stoker": epochs(loader), **ways}, rounds=3)
        best = max(rates[name] for name in ways)
        measure.verdict("share of pyarrow's best", rates["Stoker"] / best, at_least=0.7)


def _iter_batches(paths: list[Path]) -> int:
    return sum(len(x) for path in paths for x in pq.ParquetFile(path).iter_batches(4096))


def _read_table(paths: list[Path]) -> int:
    return sum(len(pq.read_table(path)) for path in paths)


def _dataset(paths: list[Path]) -> int:
    return sum(map(len, pyarrow.dataset.dataset(paths).to_batches(batch_size=4096)))


def _write(group_rows: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(FILES):
        values = random.standard_normal(FILE_ROWS * WIDTH, np.float32)
        columns = {
            "x": pa.FixedSizeListArray.from_arrays(values, WIDTH),
            "label": random.integers(CLASSES, size=FILE_ROWS),
        }
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", row_group_size=group_rows)
