"""Train a linear forecaster on history, then serve it from a live table, with equal predictions.

    python examples/forecast.py ETTh1.csv [--url postgresql://user@host/name]

ETTh1.csv is two years of hourly readings of a power transformer, published by Zhou et al. (2021) at
https://github.com/zhouhaoyi/ETDataset. Any regular series without missing values will do.
"""

import argparse
import contextlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import sqlalchemy

import stoker
from stoker import streams

DEPTH, HORIZON = 96, 24
STAGES = [streams.ZScore()]
TABLE = "forecast_replay"
ROWS_PER_INSERT = 168


def fit(windows):
    """One least-squares map from a field's past to its future, shared by all fields."""
    gram, moments = np.eye(DEPTH), np.zeros((DEPTH, HORIZON))
    for batch in stoker.Loader(windows, 512):
        past = batch["past"].reshape(-1, DEPTH).astype(np.float64)
        future = (batch["future"] - batch["loc"][..., None]) / batch["scale"][..., None]
        gram += past.T @ past
        moments += past.T @ future.reshape(-1, HORIZON)
    return np.linalg.solve(gram, moments)


def predict(weights, past, loc, scale):
    """(fields, horizon) for one window, in the fields' own units."""
    return past @ weights * scale[:, None] + loc[:, None]


def evaluate(weights, windows):
    """Predictions by time, and the mean squared errors of the model and of the last value."""
    predictions, errors = {}, []
    for batch in stoker.Loader(windows, 512):
        for time, past, loc, scale, future in zip(
            *(batch[name] for name in ("time", "past", "loc", "scale", "future")), strict=True
        ):
            predictions[int(time)] = predicted = predict(weights, past, loc, scale)
            last_value = (past[:, -1] * scale + loc)[:, None]
            errors.append([np.mean((guess - future) ** 2) for guess in (predicted, last_value)])
    return predictions, *np.mean(errors, axis=0)


@contextlib.contextmanager
def replaying(url, fields, times, values):
    """Insert the rows into a new table, a week at a time, as a logger would. Drop it afterwards."""
    columns = [sqlalchemy.Column(name, sqlalchemy.Double) for name in fields]
    time_column = sqlalchemy.Column("ts", sqlalchemy.BigInteger, index=True)
    table = sqlalchemy.Table(TABLE, sqlalchemy.MetaData(), time_column, *columns)
    rows = [(time, *row) for time, row in zip(times.tolist(), values.tolist(), strict=True)]
    driver_url = url.replace("postgresql://", "postgresql+psycopg://")
    engine = sqlalchemy.create_engine(driver_url, poolclass=sqlalchemy.NullPool)

    def insert():
        for start in range(0, len(rows), ROWS_PER_INSERT):
            with engine.begin() as connection:
                connection.execute(table.insert().values(rows[start : start + ROWS_PER_INSERT]))

    table.create(engine)
    try:
        with ThreadPoolExecutor(1) as writer:
            inserted = writer.submit(insert)
            yield
            inserted.result()
    finally:
        table.drop(engine)


def serve(weights, url, until):
    live = streams.sql(url, TABLE, time="ts", unit="ns", follow=True)
    predictions = {}
    with streams.Preprocessor(live, DEPTH, STAGES) as preprocessor:
        while until not in predictions and (window := preprocessor.step(timeout=30)):
            predictions[window.time] = predict(weights, window.values, window.loc, window.scale)
    return predictions


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="ETTh1.csv, or another CSV or Parquet series")
    parser.add_argument("--url", help=f"a database for the table {TABLE}; by default SQLite")
    arguments = parser.parse_args()

    feed = streams.read(arguments.path)
    train, test = streams.Windows(feed, DEPTH, HORIZON, STAGES).split([0.8, 0.2])
    weights = fit(train)
    expected, error, naive_error = evaluate(weights, test)
    print(f"Trained on {len(train)} windows, tested on the {len(test)} after them.")
    print(f"Mean squared error: {error:.3f}; repeating the last value: {naive_error:.3f}")

    times, values = feed.load()
    replayed = slice(times.searchsorted(min(expected)) + 1 - DEPTH, None)
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.url or f"sqlite:///{folder}/replay.db"
        with replaying(url, feed.fields, times[replayed], values[replayed]):
            served = serve(weights, url, until=max(expected))
    equal = sum(np.array_equal(served.get(time), expected[time]) for time in expected)
    print(f"Served live: {equal} of {len(expected)} predictions are equal, bit for bit.")
    return 0 if equal == len(expected) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except stoker.StokerError as error:
        sys.exit(str(error))
