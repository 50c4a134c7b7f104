"""Rows of (n, 4) float32, stored flat with offsets, in gzip chunks of 64 KB.

n is log-normal, with median 100 and sigma 1. Shuffled batches of 32 are padded to their longest,
with lengths and labels. `memory` is a quarter of the decoded size.
"""

import functools
from pathlib import Path

import h5py
import numpy as np

import stoker
from benchmarks import h5py_peers, measure
from benchmarks.datasets import CLASSES, made, write_gzip
from benchmarks.suites.h5_gzip import LIMIT, inflate_alone
from benchmarks.threads import epochs
from stoker import transforms as T
from stoker.prefetch.pool import usable_cores

ROWS, FEWEST_ROWS, BATCH = 100_000, 4000, 32
PLAIN, BUCKETED, PEER = "Stoker", "Stoker, bucket_by", "h5py under a DataLoader"


def run(folder: Path) -> None:
    path = made(folder / "ragged", _write_events) / "events.h5"
    with h5py.File(path) as file:
        memory = file["hits"].nbytes // 4
    source = stoker.HDF5(path, ["hits", "label"], offsets={"hits": "offsets"})
    plain, bucketed = (_loader(source, memory=memory, bucket_by=x) for x in (None, "hits"))
    contenders = {
        PLAIN: epochs(plain),
        BUCKETED: epochs(bucketed),
        PEER: h5py_peers.random_batches(_Events(path, memory), BATCH, 400, _pad),
        LIMIT: inflate_alone([path], ["hits"], ROWS),
    }
    rates = measure.race("Ragged rows", contenders, rounds=3)
    measure.verdict("times the DataLoader", rates[PLAIN] / rates[PEER], at_least=10)
    measure.verdict("bucket_by, times the DataLoader", rates[BUCKETED] / rates[PEER], at_least=10)
    measure.figure("share of padding", _padding(plain))
    measure.verdict("bucket_by, share of padding", _padding(bucketed), at_most=0.2)
    few = _loader(source.subset(slice(FEWEST_ROWS)), memory=memory, bucket_by="hits")
    measure.verdict(f"the same, on {FEWEST_ROWS:,} rows that are kept", _padding(few), at_most=0.2)


def _loader(source: stoker.Source, **options: object) -> stoker.Loader:
    pad = {"hits": T.PadTo("longest")}
    return stoker.Loader(source, BATCH, shuffle=True, transform=pad, **options)


def _padding(loader: stoker.Loader) -> float:
    counts = [(batch["hits_size"].sum(), batch["hits"][..., 0].size) for batch in loader]
    real, delivered = np.sum(counts, axis=0)
    return 1 - real / delivered


def _write_events(folder: Path) -> None:
    random = np.random.default_rng(0)
    lengths = np.ceil(random.lognormal(np.log(100), 1, ROWS)).astype(np.int64)
    hits = random.standard_normal((lengths.sum(), 4), np.float32).round(2)
    with h5py.File(folder / "events.h5", "w") as file:
        write_gzip(file, "hits", hits, chunks=(4096, 4))
        file["offsets"] = np.cumsum([0, *lengths])
        file["label"] = random.integers(CLASSES, size=ROWS)


class _Events:
    """Offsets and labels are in memory, and the workers' chunk caches share Stoker's budget."""

    def __init__(self, path: Path, memory: int) -> None:
        self._path, self._cache = path, memory // usable_cores()
        with h5py.File(path) as file:
            self._offsets, self._labels = file["offsets"][...], file["label"][...]

    @functools.cached_property
    def _hits(self) -> h5py.Dataset:
        return h5py.File(self._path, rdcc_nbytes=self._cache, rdcc_nslots=100_003)["hits"]

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.int64]:
        return self._hits[self._offsets[index] : self._offsets[index + 1]], self._labels[index]


def _pad(events: list[tuple[np.ndarray, np.int64]]) -> tuple[np.ndarray, ...]:
    rows, labels = zip(*events, strict=True)
    sizes = np.array([len(row) for row in rows])
    hits = np.zeros((len(rows), sizes.max(), 4), np.float32)
    for padded, row in zip(hits, rows, strict=True):
        padded[: len(row)] = row
    return hits, sizes, np.array(labels)
