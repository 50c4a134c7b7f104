"""Train one forecaster on many series, serve it from a live table, and kill the server midway.

    python examples/forecast.py ETTh1.csv [--url postgresql://user@host/name]
    python examples/forecast.py meters.parquet --id meter --field load

Every prediction of the two servers has to equal the offline one, with none missing or repeated.
Without --id, each column is a series. ETTh1.csv is two years of hourly readings of a power
transformer, published by Zhou et al. (2021) at https://github.com/zhouhaoyi/ETDataset. Any evenly
spaced series will do.
"""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy as sa

import stoker
from stoker import streams

DEPTH, HORIZON = 96, 24
REPLAYED_STEPS = 100
PATIENCE = 240  # Seconds to wait for a server's predictions.

TABLES = sa.MetaData()
READINGS = sa.Table(
    "forecast_readings",
    TABLES,
    sa.Column("time", sa.DateTime, index=True),
    sa.Column("series", sa.Text),
    sa.Column("value", sa.Double),
)
PREDICTIONS = sa.Table(
    "forecast_predictions",
    TABLES,
    sa.Column("series", sa.Text),
    sa.Column("time", sa.BigInteger),
    sa.Column("prediction", sa.LargeBinary),
)


def read_long_table(path, id, field):
    """A row for each series and time, oldest first."""
    feed = streams.read(path, fields=field, id=id)
    times, values, ids = feed.load(ids=True)
    if id:
        table = pd.DataFrame({"time": times, "series": map(str, ids), "value": values[:, 0]})
    else:
        wide = pd.DataFrame(values, columns=feed.fields).assign(time=times)
        table = wide.melt("time", var_name="series", value_name="value")
    return table.astype({"time": "M8[ns]"}).sort_values("time", kind="stable")


def features(past, known):
    """The model's input, from one window or a batch: the series, and the horizon's first hour."""
    return np.concatenate([past[..., 0, :], known[..., DEPTH]], axis=-1, dtype=np.float64)


def fit(windows):
    """One least-squares map from past to future, shared by all series."""
    gram, moments = np.eye(DEPTH + 2), np.zeros((DEPTH + 2, HORIZON))
    for batch in stoker.Loader(windows, 512, shuffle=True):
        inputs = features(batch["past"], batch["known"])
        gram += inputs.T @ inputs
        moments += inputs.T @ ((batch["future"][:, 0] - batch["loc"]) / batch["scale"])
    return np.linalg.solve(gram, moments)


def predict(weights, past, known, loc, scale):
    """For one window or a batch. A product of matrices would round the two differently."""
    return (features(past, known)[..., None] * weights).sum(axis=-2) * scale + loc


def evaluate(weights, windows):
    """Predictions by series and time, and the errors of the model and of the last value."""
    predictions, errors, names = {}, [], windows.categories["id"]
    for batch in stoker.Loader(windows, 512):
        past, loc, scale = batch["past"], batch["loc"], batch["scale"]
        predicted = predict(weights, past, batch["known"], loc, scale)
        for id, moment, row in zip(batch["id"], batch["time"].tolist(), predicted, strict=True):
            predictions[names[id], moment] = row.tobytes()
        guesses = predicted, past[:, :, -1] * scale + loc
        errors += [[np.square((x - batch["future"][:, 0]) / scale).mean(1) for x in guesses]]
    return predictions, *np.hstack(errors).mean(axis=1)


def connect(url):
    url = url.replace("postgresql://", "postgresql+psycopg://")
    database = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect()
    if database.dialect.name == "sqlite":  # Otherwise a busy writer locks everyone else out.
        database.exec_driver_sql("PRAGMA journal_mode = WAL")
        database.exec_driver_sql("PRAGMA synchronous = NORMAL")
    return database


def serve(url, folder):
    """The server. Its stored predictions tell it where to go on."""
    weights = np.load(folder / "weights.npy")
    feed = streams.sql(url, READINGS.name, id="series", follow=True)
    with connect(url) as database:
        newest = sa.select(PREDICTIONS.c.series, sa.func.max(PREDICTIONS.c.time))
        done = dict(database.execute(newest.group_by(PREDICTIONS.c.series)).all())
        for window in streams.Preprocessor.load(folder / "recipe.json", feed, after=done):
            predicted = predict(weights, window.values, window.known, window.loc, window.scale)
            row = {"series": window.id, "time": window.time, "prediction": predicted.tobytes()}
            database.execute(PREDICTIONS.insert(), row)


@contextlib.contextmanager
def server(url, folder):
    """A server in a process of its own. It ends by SIGKILL, with no chance to tidy up."""
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(url, folder))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def replay(url, folder, rows, wanted):
    """Insert `rows` in four parts, as a logger would, and return all that the servers predicted."""
    parts = iter(np.array_split(rows.to_dict("records"), [len(rows) * n // 8 for n in (5, 6, 7)]))

    def insert_next_part():
        database.execute(READINGS.insert(), list(next(parts)))

    def await_predictions(process, keys):
        deadline, stored = time.monotonic() + PATIENCE, sa.select(*PREDICTIONS.c[:2])
        while keys - set(map(tuple, database.execute(stored))):
            if not process.is_alive() or time.monotonic() > deadline:
                return
            time.sleep(0.1)

    with connect(url) as database:
        TABLES.create_all(database, checkfirst=False)
        try:
            insert_next_part()
            with server(url, folder) as process:
                await_predictions(process, {min(wanted, key=lambda key: key[1])})
                insert_next_part()
            made = database.execute(sa.select(sa.func.count()).select_from(PREDICTIONS)).scalar()
            print(f"Killed the server after {made} predictions.")
            insert_next_part()
            with server(url, folder) as process:
                insert_next_part()
                await_predictions(process, wanted)
            return database.execute(PREDICTIONS.select()).all()
        finally:
            TABLES.drop_all(database)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="ETTh1.csv, or another CSV or Parquet file")
    parser.add_argument("--id", help="the column that names the series")
    parser.add_argument("--field", help="the column to forecast; with --id, the first by default")
    parser.add_argument("--url", help="a database for two tables forecast_*; by default SQLite")
    arguments = parser.parse_args()

    table = read_long_table(arguments.path, arguments.id, arguments.field)
    feed, cut = streams.read(table, id="series"), table["time"].quantile(0.8)
    stages = [streams.Standardize.fit(feed, until=cut)]
    known = streams.Calendar("hour")
    windows = streams.Windows(feed, DEPTH, HORIZON, stages, known=known, nan="drop")
    train, test = windows.split_at(cut)
    weights = fit(train)
    offline, error, naive_error = evaluate(weights, test)
    series = len(windows.categories["id"])
    print(f"Trained on {len(train)} windows of {series} series, tested on {len(test)} later ones.")
    print(f"Mean squared error: {error:.3f}; repeating the last value: {naive_error:.3f}")

    times = table["time"].unique()[-(DEPTH + REPLAYED_STEPS + HORIZON) :]
    rows = table[table["time"].between(times[0], times[-HORIZON - 1])]
    offline = {key: x for key, x in offline.items() if key[1] >= times[DEPTH - 1].value}
    with tempfile.TemporaryDirectory() as name:
        windows.save((folder := Path(name)) / "recipe.json")
        np.save(folder / "weights.npy", weights)
        url = arguments.url or f"sqlite:///{folder}/replay.db"
        stored = replay(url, folder, rows, offline.keys())
    served = {(series, moment): prediction for series, moment, prediction in stored}
    equal = sum(served.get(key) == prediction for key, prediction in offline.items())
    repeated = len(stored) - len(served)
    print(f"Served live: {equal} of {len(offline)} predictions are equal, bit for bit.")
    print(f"Repeated after the restart: {repeated}.")
    return 0 if equal == len(offline) and not repeated else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except stoker.StokerError as error:
        sys.exit(str(error))
