"""Training from Zarr with TensorStore: it reads shuffled chunks ahead, and NumPy permutes the rows.

Each epoch opens the store anew.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from benchmarks.measure import Contender

NAME = "TensorStore"
MIXED_CHUNKS = 256
_STEPS_IN_A_RUN, _MIXED_RUNS = 32, 8


def rows(store: Path | str, batch_size: int) -> Contender:
    random = np.random.default_rng(0)

    def epoch() -> int:
        data, label = _open(store, ["data", "label"])
        labels, count = label.read(), 0
        side = data.chunk_layout.read_chunk.shape[0]
        windows = np.empty((2, MIXED_CHUNKS * side, *data.shape[1:]), data.dtype.numpy_dtype)

        def start(turn: int, firsts: Sequence[int]) -> list[Any]:
            window = ts.array(windows[turn % 2], copy=False, write=True)
            return [
                window[k * side : (k + 1) * side].write(data[first : first + side])
                for k, first in enumerate(firsts)
            ]

        firsts = random.permutation(data.shape[0] // side) * side
        for turn, group in _read_ahead(start, firsts.tolist(), MIXED_CHUNKS):
            ids = np.add.outer(group, np.arange(side)).ravel()
            order = random.permutation(len(ids))
            for picked in np.split(order, range(batch_size, len(order), batch_size)):
                count += min(len(windows[turn % 2][picked]), len(labels.result()[ids[picked]]))
        return count

    return epoch


def weather(store: Path, names: list[str], batch_size: int) -> Contender:
    """Two steps of all fields, and the next. Runs of steps are read, so few are decoded twice."""
    random = np.random.default_rng(0)

    def epoch() -> int:
        fields, count = _open(store, names), 0
        samples, frame = fields[0].shape[0] - 2, fields[0].shape[1:]
        windows = np.empty((2, _MIXED_RUNS, _STEPS_IN_A_RUN + 2, len(names), *frame), np.float32)

        def start(turn: int, firsts: Sequence[int]) -> list[Any]:
            window = ts.array(windows[turn % 2], copy=False, write=True)
            sizes = [min(_STEPS_IN_A_RUN, samples - first) + 2 for first in firsts]
            return [
                window[run, :size, k].write(field[first : first + size])
                for run, (first, size) in enumerate(zip(firsts, sizes, strict=True))
                for k, field in enumerate(fields)
            ]

        firsts = random.permutation(range(0, samples, _STEPS_IN_A_RUN)).tolist()
        for turn, group in _read_ahead(start, firsts, _MIXED_RUNS):
            runs, steps = np.nonzero(np.add.outer(group, np.arange(_STEPS_IN_A_RUN)) < samples)
            order, window = random.permutation(len(runs)), windows[turn % 2]
            for picked in np.split(order, range(batch_size, len(order), batch_size)):
                run, step = runs[picked], steps[picked]
                x, y = window[run[:, None], step[:, None] + [0, 1]], window[run, step + 2]
                count += min(len(x), len(y))
        return count

    return epoch


def _open(store: Path | str, names: list[str]) -> list[Any]:
    """With room for the shards' indexes, and far more requests at once than its default."""
    context = ts.Context({"http_request_concurrency": {"limit": MIXED_CHUNKS}})
    root = store.as_uri() if isinstance(store, Path) else store
    specs = [{"driver": "zarr3", "kvstore": f"{root}/{name}/"} for name in names]
    return [x.result() for x in [ts.open(spec, read=True, context=context) for spec in specs]]


def _read_ahead(
    start: Callable[[int, Sequence[int]], list[Any]], firsts: list[int], size: int
) -> Iterator[tuple[int, Sequence[int]]]:
    """Each group of `firsts` once it has been read, while the next one is being read."""
    groups = [firsts[at : at + size] for at in range(0, len(firsts), size)]
    reads = start(0, groups[0])
    for turn, (group, following) in enumerate(itertools.pairwise([*groups, []])):
        waiting, reads = reads, start(turn + 1, following)
        for read in waiting:
            read.result()
        yield turn, group
