"""The usual ways to train from HDF5 files that hold `data` and `label`."""

from collections.abc import Callable, Sized
from pathlib import Path

import h5py
import numpy as np

from benchmarks.measure import Contender
from stoker.prefetch.pool import usable_cores

CAFFE = "Caffe's way in NumPy"
_BATCHES_A_TURN = 2


def caffe_way(paths: list[Path], batch_size: int) -> Contender:
    """Load each file whole, and permute its rows."""
    random = np.random.default_rng(0)

    def epoch() -> int:
        count = 0
        for number in random.permutation(len(paths)):
            with h5py.File(paths[number]) as file:
                data, labels = file["data"][...], file["label"][...]
            order = random.permutation(len(data))
            for first in range(0, len(order), batch_size):
                ids = order[first : first + batch_size]
                count += min(len(data[ids]), len(labels[ids]))
        return count

    return epoch


class _Rows:
    """Each worker opens the files once, and reads a batch's rows of each in one sorted call."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths, self._datasets = paths, []
        lengths = []
        for path in paths:
            with h5py.File(path) as file:
                lengths.append(len(file["label"]))
        self._starts = np.cumsum([0, *lengths])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, batch: list[int]) -> tuple[np.ndarray, ...]:
        if not self._datasets:
            files = [h5py.File(path) for path in self._paths]
            self._datasets = [(file["data"], file["label"][...]) for file in files]
        ids = np.sort(batch)
        parts = np.split(ids, ids.searchsorted(self._starts[1:-1]))
        found = [
            (data[rows - start], labels[rows - start])
            for (data, labels), rows, start in zip(
                self._datasets, parts, self._starts, strict=False
            )
        ]
        return tuple(np.concatenate(field) for field in zip(*found, strict=True))


def data_loader(paths: list[Path], batch_size: int) -> Contender:
    """It is too slow for an epoch a turn, so a turn takes a few batches."""
    from torch.utils.data import DataLoader

    rows, random, batches = _Rows(paths), np.random.default_rng(0), []
    loader = DataLoader(
        rows, None, sampler=batches, num_workers=usable_cores(), persistent_workers=True
    )

    def turn() -> int:
        shape = (_BATCHES_A_TURN * usable_cores(), batch_size)
        batches[:] = random.choice(len(rows), shape, replace=False).tolist()
        return sum(len(labels) for _, labels in loader)

    return turn


def random_batches(
    dataset: Sized, batch_size: int, batches: int, collate: Callable[..., object] | None = None
) -> Contender:
    """An epoch would take too long, so a turn is so many batches of random items."""
    from torch.utils.data import DataLoader, RandomSampler

    loader = DataLoader(
        dataset,
        batch_size,
        sampler=RandomSampler(dataset, num_samples=batch_size * batches),
        num_workers=usable_cores(),
        persistent_workers=True,
        collate_fn=collate,
    )
    return lambda: sum(len(first) for first, *_ in loader)
