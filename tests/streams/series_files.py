"""The files that the recipes for time series read, written into the current folder."""

import contextlib
import sqlite3

import numpy as np
import pandas as pd


def write_all():
    sales(), meters(), air(), trades()


def sales(stores=3):
    random, parts = np.random.default_rng(0), []
    for store in range(stores):
        days = pd.date_range("2024-01-01", "2024-04-15")[40 + store % 17 :]
        part = {"date": days, "store": f"S{store}", "sales": random.gamma(9, store + 1, len(days))}
        parts.append(
            pd.DataFrame(part | {"promo": random.random(len(days)) < 0.2, "area": 50 + store})
        )
    frame = pd.concat(parts).sort_values("date", kind="stable")
    frame.to_parquet("sales.parquet", index=False)
    return frame


def meters():
    hours = pd.date_range("2024-02-26", "2024-03-03", freq="h")
    frame = pd.DataFrame({"time": hours.repeat(3), "meter": np.tile([7, 8, 9], len(hours))})
    frame["load"] = np.random.default_rng(0).normal(frame["meter"] ** 2, frame["meter"])
    frame.to_csv("meters.csv", index=False)
    with contextlib.closing(sqlite3.connect("meters.db")) as connection:
        frame.to_sql("readings", connection, index=False)
    with contextlib.closing(sqlite3.connect("forecasts.db")) as connection:
        connection.execute("CREATE TABLE forecasts (meter, time, value)")
    return frame


def air():
    """As AirQualityUCI is written, with an outage of every sensor."""
    hours, random = (
        pd.date_range("2004-03-10 18:00", periods=300, freq="h"),
        np.random.default_rng(0),
    )
    values = random.uniform(1, 50, (300, 3)).round(1)
    values[random.random(values.shape) < 0.03] = -200
    values[100:110] = -200
    frame = pd.DataFrame(values, columns=["CO(GT)", "T", "RH"])
    frame.insert(0, "Time", hours.strftime("%H.%M.%S"))
    frame.insert(0, "Date", hours.strftime("%d/%m/%Y"))
    frame.to_csv("AirQualityUCI.csv", sep=";", decimal=",", index=False)


def trades():
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-03-01 14:30") + pd.to_timedelta(
        random.integers(0, 9000, 2000).cumsum(), "ms"
    )
    frame = pd.DataFrame({"time": times, "symbol": random.choice(["ACME", "ZETA"], 2000)})
    frame = frame.assign(
        price=random.uniform(99, 101, 2000).round(2), size=random.integers(1, 99, 2000)
    )
    frame.to_parquet("trades.parquet", index=False)
    return frame
