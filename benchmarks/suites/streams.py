"""Z-scored windows for training and for serving, against NumPy, pandas and a DataLoader."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.lib.stride_tricks import sliding_window_view

import stoker
from benchmarks.measure import race, verdict
from stoker import streams

HORIZON, BATCH = 24, 256
# By the number of fields: ETTh1's two years of hours, and one year.
ROWS = {7: 17_420, 100: 8_760}
SHAPES = list(itertools.product((7, 100), (96, 512)))
STEPS = 200
LONG_ROWS, LONG_PIECE = 10_000_000, 100_000


def run(folder: Path) -> None:
    for fields, depth in SHAPES:
        training(fields, depth)
    for fields, depth in SHAPES:
        serving(fields, depth)
    memory(folder)


def series(rows, fields):
    return 100 + np.random.default_rng(0).normal(size=(rows, fields)).cumsum(0)


def push_for(fields):
    return streams.Push([f"f{field}" for field in range(fields)])


def z_score(values, axis):
    """Centres once, where `values.std()` would centre again."""
    loc = values.mean(axis, keepdims=True)
    centred = values - loc
    scale = np.sqrt(np.square(centred).mean(axis, keepdims=True))
    centred /= scale
    return centred, loc, scale


class PerItem(torch.utils.data.Dataset):
    def __init__(self, columns, depth):
        self.columns, self.depth = columns, depth

    def __len__(self):
        return self.columns.shape[1] - self.depth - HORIZON + 1

    def __getitem__(self, first):
        end = first + self.depth
        return *z_score(self.columns[:, first:end], 1), self.columns[:, end : end + HORIZON]


def epochs(batches):
    """Whole epochs, so that batches made ahead during another's turn count for little."""
    return lambda: sum(len(past) for past in batches())


def training(fields, depth):
    values = series(ROWS[fields], fields)
    feed = push_for(fields)
    feed.push(np.arange(len(values)), values)
    windows = streams.Windows(feed, depth, HORIZON, [streams.ZScore()])
    # The peers get float32, each field's values side by side: their fastest form.
    columns = np.ascontiguousarray(values.T, np.float32)
    view = sliding_window_view(columns, depth + HORIZON, axis=1).transpose(1, 0, 2)
    random = np.random.default_rng(0)

    def vectorised():
        order = random.permutation(len(view))
        for start in range(0, len(order), BATCH):
            taken = view[order[start : start + BATCH]]
            yield z_score(taken[..., :depth], 2)[0]

    def per_item(workers):
        items = PerItem(columns, depth)
        loader = torch.utils.data.DataLoader(
            items, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )
        return epochs(lambda: (batch[0] for batch in loader))

    with stoker.Loader(windows, BATCH, shuffle=True) as loader:
        rates = race(
            f"Training windows: {fields} fields, depth {depth}",
            {
                "stoker": epochs(lambda: (batch["past"] for batch in loader)),
                "vectorised NumPy": epochs(vectorised),
                "DataLoader, no workers": per_item(0),
                "DataLoader, 2 workers": per_item(2),
            },
            rounds=3,
        )
    best_dataloader = max(rate for name, rate in rates.items() if "DataLoader" in name)
    verdict("times vectorised NumPy", rates["stoker"] / rates["vectorised NumPy"], at_least=3)
    verdict("times the faster DataLoader", rates["stoker"] / best_dataloader, at_least=20)


def serving(fields, depth):
    """Each contender is handed one new row, and gives the window that ends in it."""
    values = series(depth + STEPS, fields)
    rows, clock = list(values[depth:]), itertools.count(depth)
    feed = push_for(fields)
    feed.push(np.arange(depth), values[:depth])
    window = values[:depth].copy()

    def with_stoker():
        for row in rows:
            feed.push(next(clock), row)
            preprocessor.step()
        return STEPS

    def with_numpy():
        for row in rows:
            window[:-1], window[-1] = window[1:], row
            z_score(window, 0)[0].T.astype(np.float32)
        return STEPS

    def with_pandas():
        for row in rows:
            window[:-1], window[-1] = window[1:], row
            frame = pd.DataFrame(window, copy=False)
            ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy(np.float32)
        return STEPS

    with streams.Preprocessor(feed, depth, [streams.ZScore()]) as preprocessor:
        preprocessor.step()
        contenders = {"stoker": with_stoker, "NumPy": with_numpy, "pandas": with_pandas}
        rates = race(f"Live steps: {fields} fields, depth {depth}", contenders, 3, 0.2)
    verdict("times pandas", rates["stoker"] / rates["pandas"], at_least=10)
    verdict("times NumPy", rates["stoker"] / rates["NumPy"], at_least=1)


def memory(folder):
    path = folder / "long.parquet"
    columns = {f"f{field}": values for field, values in enumerate(series(LONG_PIECE, 7).T)}
    piece = pa.table({"time": np.arange(LONG_PIECE), **columns})
    with pq.ParquetWriter(path, piece.schema, use_dictionary=False) as writer:
        for start in range(0, LONG_ROWS, LONG_PIECE):
            writer.write_table(piece.set_column(0, "time", [np.arange(start, start + LONG_PIECE)]))

    process, sizes = psutil.Process(), []
    feed, stages = streams.read(path, unit="ms"), [streams.Diff(), streams.ZScore()]
    with streams.Preprocessor(feed, 512, stages, block=100) as preprocessor:
        for count, _ in enumerate(preprocessor):
            if count % 1000 == 0:
                sizes.append(process.memory_info().rss / 1e6)
    early = max(sizes[: len(sizes) // 10])
    print(f"\nMemory over {feed.counts.rows:,} rows of 7 fields from Parquet")
    verdict("MB of growth after the first tenth", max(sizes) - early, at_most=20)
