"""Many series against one and against forecasting libraries; restarting; and bars."""

import contextlib
import itertools
import sqlite3
import statistics
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import stoker
from benchmarks.measure import race, verdict
from benchmarks.peers import harness
from benchmarks.peers.workloads import DEPTH, HORIZON, PANEL_BATCH
from stoker import streams
from tests.streams.postgres import Server

SERIES, ROWS_EACH = 10_000, 300
HOUR = 3600 * 10**9
START = pd.Timestamp("2024-01-01").value
STEPS = 1000
LONG_ROWS = 10_000_000


def run(folder: Path) -> None:
    against_peers(folder)
    stages_and_known()
    serving()
    restarting(folder)
    bars(folder)


def long_table(fields, series=SERIES, rows=SERIES * ROWS_EACH):
    """One series after another, by the minute, since millions of hours would pass the year 2261."""
    values = 100 + np.random.default_rng(0).normal(size=(fields, rows)).cumsum(1)
    ids, steps = np.divmod(np.arange(rows), rows // series)
    times = pd.to_datetime(START + steps * (HOUR // 60))
    return pd.DataFrame({"time": times, "id": ids} | {f"f{n}": x for n, x in enumerate(values)})


def training(stack, feed, stages, **options):
    """A contender that takes the next 200 shuffled batches."""
    windows = streams.Windows(feed, DEPTH, HORIZON, stages, **options)
    loader = stack.enter_context(stoker.Loader(windows, PANEL_BATCH, shuffle=True))

    def batches():
        while True:
            yield from loader

    endless = batches()
    return lambda: sum(len(batch["past"]) for batch in itertools.islice(endless, 200))


def one_and_many(stack, table):
    one = streams.read(long_table(table.shape[1] - 2, series=1).drop(columns="id"))
    feeds = {"Stoker, one series": one, f"Stoker, {SERIES:,} series": streams.read(table, id="id")}
    return {name: training(stack, feed, [streams.ZScore()]) for name, feed in feeds.items()}


def against_peers(folder):
    table = long_table(1)
    np.save(folder / "panel.npy", table["f0"].to_numpy().reshape(SERIES, -1))
    with contextlib.ExitStack() as stack:
        ours = one_and_many(stack, table)
        peers = harness.contenders("panel", folder / "panel.npy", harness.FORECAST_PEERS)
        rates = race("Training windows: 1 field", ours | stack.enter_context(peers), rounds=3)
    one, many, *others = rates.values()
    verdict("of the rate on one series", many / one, at_least=0.7)
    if others:
        verdict("times the better peer", many / max(others), at_least=20)


def stages_and_known():
    table = long_table(7)
    rows = np.arange(len(table))
    holed = table.assign(**{f"f{n}": table[f"f{n}"].mask(rows % 10 == n + 1) for n in range(7)})
    feed, z_score = streams.read(table, id="id"), streams.ZScore()
    with contextlib.ExitStack() as stack:
        contenders = one_and_many(stack, table) | {
            "Standardize": training(stack, feed, [streams.Standardize.fit(feed)]),
            "Fill, then ZScore": training(
                stack, streams.read(holed, id="id"), [streams.Fill(), z_score], nan="keep"
            ),
            "ZScore with a known field": training(stack, feed, [z_score], known="f6"),
            "ZScore with a known Calendar": training(
                stack, feed, [z_score], known=streams.Calendar("hour")
            ),
        }
        rates = race("Training windows: 7 fields", contenders, rounds=3)
    one, many, *_ = rates.values()
    verdict("of the rate on one series", many / one, at_least=0.7)
    for name, rate in list(rates.items())[2:]:
        verdict(f"{name}, of ZScore's rate", rate / many, at_least=0.8)


def filled_server(series, depth):
    """A preprocessor whose windows lack one row each, and a contender that pushes single rows."""
    feed = streams.Push([f"f{n}" for n in range(7)], unit="ns", capacity=series * depth)
    live = streams.Preprocessor(feed, depth, [streams.ZScore()], max_gap=None)
    ids, times = np.divmod(np.arange(series * (depth - 1)), depth - 1)
    random = np.random.default_rng(0)
    feed.push(times, random.normal(size=(len(times), 7)), id=ids if series > 1 else None)
    live.step(0)
    rows, names = random.normal(size=(STEPS, 7)), range(series) if series > 1 else [None]
    turns = ((now, id) for now in itertools.count(depth) for id in names)

    def steps():
        for row, (now, id) in zip(rows, turns, strict=False):
            feed.push(now, row, id=id)
            live.step()
        return STEPS

    return steps


def serving():
    contenders = {f"{n:,} series": filled_server(n, DEPTH) for n in (1, SERIES)}
    one, many = race("Live steps: 7 fields", contenders, rounds=3).values()
    verdict("of the rate on one series", many / one, at_least=0.5)
    for series, depth in [(1000, DEPTH), (SERIES, DEPTH), (1000, 10 * DEPTH)]:
        tracemalloc.start()
        (steps := filled_server(series, depth))()
        held = tracemalloc.get_traced_memory()[0] / (series * depth * 7)
        tracemalloc.stop()
        del steps
        verdict(f"bytes a value, {series:,} series of depth {depth}", held, at_most=32)


def restarting(folder):
    """From making the feed to the first window, a hundred steps before the table's end."""
    with contextlib.ExitStack() as stack:
        urls = {"SQLite": sqlite_table(folder / "long.db")}
        if programs := Server.find_programs():
            urls["PostgreSQL"] = postgres_table(stack.enter_context(Server(programs)).url)
        print(f"\nSeconds to restart on {LONG_ROWS:,} rows of 100 series, indexed by time")
        moment = pd.Timestamp(START) + pd.Timedelta(seconds=LONG_ROWS // 100 - 100)
        places = {"a time": moment, "times by id": dict.fromkeys(range(100), moment)}
        for (name, url), (kind, after) in itertools.product(urls.items(), places.items()):
            waits = [seconds_to_first_window(url, after) for _ in range(3)]
            verdict(f"{name}, after {kind}", statistics.median(waits), at_most=1)


def seconds_to_first_window(url, after):
    began = time.perf_counter()
    feed = streams.sql(url, "readings", id="series", follow=True)
    with streams.Preprocessor(feed, DEPTH, [streams.ZScore()], after=after) as live:
        live.step()
        return time.perf_counter() - began


def sqlite_table(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"""
            CREATE TABLE readings AS
            WITH RECURSIVE counted(n) AS
                (SELECT 0 UNION ALL SELECT n + 1 FROM counted LIMIT {LONG_ROWS})
            SELECT {START // 10**9} + n / 100 AS ts, n % 100 AS series, n % 977 / 7.0 AS x
            FROM counted;
            CREATE INDEX by_time ON readings (ts);
        """)
    return path


def postgres_table(url):
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute(f"""
            CREATE UNLOGGED TABLE readings AS
            SELECT timestamp '2024-01-01' + n / 100 * interval '1 s' AS ts, n % 100 AS series,
                random() AS x
            FROM generate_series(0, {LONG_ROWS - 1}) n;
            CREATE INDEX ON readings (ts);
            ANALYZE readings;
        """)
    return url


def bars(folder):
    random, path = np.random.default_rng(0), folder / "ticks.parquet"
    times = pd.to_datetime(START + random.integers(0, 200, LONG_ROWS).cumsum() * 10**6)
    prices = (100 + random.normal(0, 0.01, LONG_ROWS).cumsum()).round(2)
    ticks = pd.DataFrame(
        {"time": times, "price": prices, "size": random.integers(1, 100, LONG_ROWS)}
    )
    ticks.to_parquet(path)

    def with_stoker(table):
        streams.resample(streams.read(table), "1min", {"price": "ohlc", "size": "sum"}).load()
        return LONG_ROWS

    def with_pandas(frame):
        minutes = frame.resample("1min", on="time", closed="left", label="right")
        minutes["price"].ohlc(), minutes["size"].sum()
        return LONG_ROWS

    indexed = ticks.set_index("time")

    def with_an_index():
        minutes = indexed.copy(deep=False).resample("1min", closed="left", label="right")
        minutes["price"].ohlc(), minutes["size"].sum()
        return LONG_ROWS

    for title, contenders in {
        "from Parquet": {
            "stoker": lambda: with_stoker(path),
            "pandas": lambda: with_pandas(pd.read_parquet(path)),
        },
        "from a DataFrame": {"stoker": lambda: with_stoker(indexed), "pandas": with_an_index},
    }.items():
        ours, theirs = race(f"Ticks to bars, {title}", contenders, rounds=3).values()
        verdict("times pandas", ours / theirs, at_least=1)

    process = psutil.Process()
    with streams.Preprocessor(
        streams.resample(streams.read(path), "1min", "ohlc"), 100, block=100
    ) as live:
        sizes = [process.memory_info().rss / 1e6 for _ in live]
    verdict(
        "MB of growth after the first tenth",
        max(sizes) - max(sizes[: len(sizes) // 10]),
        at_most=20,
    )
