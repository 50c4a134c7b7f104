"""Feeds for tests, and the stages written again with pandas and NumPy."""

import numpy as np
import pandas as pd

import stoker
from stoker import streams

SECOND = 10**9
HOUR = 3600 * SECOND


def ns(text, tz="UTC"):
    return pd.Timestamp(text, tz=tz).as_unit("ns").value


def pushed(times, values=None, fields=None, **policy):
    """A finished feed. Without values, each row holds its own time."""
    times = np.asarray(times, np.int64)
    values = np.asarray(times if values is None else values, np.float64)
    values = values[:, None] if values.ndim == 1 else values
    with streams.Push(fields or [f"f{i}" for i in range(values.shape[1])], **policy) as feed:
        feed.push(times, values)
    return feed


def walk(rows, fields, seed=0):
    """Hourly times, and positive values that wander."""
    steps = np.random.default_rng(seed).normal(0, 0.02, (rows, fields))
    return ns("2024-03-01") + HOUR * np.arange(rows), 100 * np.exp(steps.cumsum(0))


def write_csv(path, times, values):
    frame = pd.DataFrame(values).add_prefix("f")
    frame.insert(0, "time", pd.to_datetime(times))
    frame.to_csv(path, index=False)
    return path


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def all_windows(feed, depth, stages=(), **options):
    with streams.Preprocessor(feed, depth, stages, **options) as preprocessor:
        return list(preprocessor)


def _rescaled(frame, loc, scale):
    return (frame - loc) / scale.where(scale != 0, 1)


def _ema(frame, span, history):
    last_of = lambda values: pd.Series(values).ewm(span=span).mean().iloc[-1]  # noqa: E731
    return frame.rolling(history + 1).apply(last_of, raw=True)


# Each stage, and what it makes of a DataFrame that holds just the rows it is given.
STAGES = {
    "zscore": (streams.ZScore(), lambda f: _rescaled(f, f.mean(), f.std(ddof=0))),
    "minmax": (streams.MinMax(), lambda f: _rescaled(f, f.min(), f.max() - f.min())),
    "diff": (streams.Diff(), lambda f: f.diff()),
    "diff3": (streams.Diff(3), lambda f: f.diff(3)),
    "logreturn": (streams.LogReturn(), lambda f: np.log(f / f.shift())),
    "ema": (streams.EMA(4, history=6), lambda f: _ema(f, 4, 6)),
    "mean": (streams.RollingMean(5), lambda f: f.rolling(5).mean()),
    "std": (streams.RollingStd(4), lambda f: f.rolling(4).apply(np.std, raw=True)),
    "min": (streams.RollingMin(3), lambda f: f.rolling(3).min()),
    "max": (streams.RollingMax(6), lambda f: f.rolling(6).max()),
}


def expected_window(values, end, depth, names):
    """(fields, depth) for the rows before `end`."""
    history = sum(STAGES[name][0].history for name in names)
    frame = pd.DataFrame(values[end - depth - history : end])
    for stage, reference in (STAGES[name] for name in names):
        frame = reference(frame).iloc[stage.history :]
    return frame.to_numpy().T


def long_table(seed=0, ids=("b", "a", "d", "c"), hours=60, missing=0.0):
    """Hourly series that start and end at different times, one with a gap, sorted by time."""
    random, parts = np.random.default_rng(seed), []
    for number, id in enumerate(ids):
        kept = np.arange(random.integers(hours // 6), hours - random.integers(hours // 6))
        kept = kept[(number != 1) | (abs(kept - hours // 2) > 1)]
        part = pd.DataFrame({"time": pd.to_datetime(ns("2024-03-01") + HOUR * kept), "id": id})
        for name in "xy":
            values = 100.0 * (number + 1) + random.normal(size=len(kept)).cumsum()
            part[name] = np.where(random.random(len(kept)) < missing, np.nan, values)
        parts.append(part.assign(promo=random.random(len(kept)).round(1), size=number + 0.5))
    return pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)


def nanoseconds(times):
    return pd.DatetimeIndex(times).as_unit("ns").asi8


def spans_of(frame, depth, horizon=0, step="1h"):
    """By (id, time), the rows of each window that lies in one series and has no gap."""
    spans = {}
    for id, series in frame.groupby("id"):
        for _, run in series.groupby((series["time"].diff() > pd.Timedelta(step)).cumsum()):
            for end, time in enumerate(nanoseconds(run["time"]).tolist(), 1):
                if depth <= end <= len(run) - horizon:
                    spans[id, time] = run.iloc[end - depth : end + horizon]
    return spans


def samples_by_key(source):
    """By (id, time), the samples of one shuffled epoch."""
    samples, names = {}, source.categories.get("id")
    with stoker.Loader(source, 64, shuffle=True) as loader:
        for batch in loader:
            for row in zip(*batch.values(), strict=True):
                sample = dict(zip(batch, map(np.copy, row), strict=True))
                id = sample["id"].item() if "id" in sample else None
                samples[names[id] if names else id, sample["time"].item()] = sample
    assert len(samples) == len(source)
    return samples


def by_key(windows):
    windows = list(windows)
    keyed = {(window.id, window.time): window for window in windows}
    assert len(keyed) == len(windows)
    return keyed


def parts_of(window):
    parts = {"past": window.values, "loc": window.loc, "scale": window.scale}
    parts |= {"known": window.known, "static": window.static}
    return {name: on_host(part) for name, part in parts.items() if part is not None}


def assert_served_as_trained(windows, samples):
    """Bit for bit. Serving also gives the last windows of a run, which have no future."""
    assert samples and samples.keys() <= windows.keys()
    for key, sample in samples.items():
        served = parts_of(windows[key])
        assert served.keys() == sample.keys() - {"id", "time", "future"}
        for name, part in served.items():
            assert part.dtype == sample[name].dtype
            assert np.array_equal(part, sample[name], equal_nan=True), (key, name)


def assert_same_windows(got, expected):
    assert got.keys() == expected.keys()
    assert_served_as_trained(got, {key: parts_of(window) for key, window in expected.items()})
