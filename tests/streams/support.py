"""Feeds for tests, and the stages written again with pandas and NumPy."""

import numpy as np
import pandas as pd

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
