"""The recipes for time series, run as they are printed, against pandas."""

import contextlib
import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest

from tests.sources.real_jobs.support import cook
from tests.streams import series_files
from tests.streams.support import assert_served_as_trained, by_key, samples_by_key, spans_of


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained_on(names):
    with names["loader"] as loader:
        assert sum(len(batch["past"]) for batch in loader) == len(names["train"])
        assert loader.stats().fallbacks == ()
    return samples_by_key(names["train"])


def z_scored(values):
    deviation = values.std(axis=-1, keepdims=True)
    return (values - values.mean(axis=-1, keepdims=True)) / np.where(deviation, deviation, 1)


def test_hundreds_of_series_with_covariates():
    frame = series_files.sales(stores=200).rename(columns={"date": "time", "store": "id"})
    frame = frame.assign(weekday=np.sin(frame["time"].dt.day_of_week * 2 * np.pi / 7))
    samples = trained_on(cook("Many series with covariates"))
    expected = spans_of(frame[frame["time"] < "2024-04-01"], 28, 7, step="1D")
    assert samples.keys() == expected.keys()
    for key in list(expected)[::7]:
        rows, sample = expected[key].to_numpy()[:, 2:].astype(float).T, samples[key]
        np.testing.assert_allclose(sample["past"][0], z_scored(rows[0, :28]), atol=1e-6)
        np.testing.assert_allclose(sample["future"], rows[:1, 28:], rtol=1e-6)
        np.testing.assert_allclose(sample["known"][:2], rows[[1, 3]], atol=1e-6)
        assert sample["static"] == rows[2, 0]


def test_a_scaler_fitted_on_the_training_part():
    frame = series_files.meters().rename(columns={"meter": "id"})
    names = cook("A scaler fitted on the training part")
    seen = frame[frame["time"] < "2024-03-01"]
    loads = seen.groupby("id")["load"]
    scaled = seen.assign(
        load=(seen["load"] - loads.transform("mean")) / loads.transform("std", ddof=0)
    )
    samples, expected = trained_on(names), spans_of(scaled, 48, 24)
    assert samples.keys() == expected.keys()
    for key, rows in expected.items():
        np.testing.assert_allclose(samples[key]["past"][0], rows["load"][:48], atol=1e-6)
    with names["live"] as live:
        assert_served_as_trained(by_key(live), samples)


def test_a_server_that_restarts():
    frame = series_files.meters().rename(columns={"meter": "id"})
    cook("A scaler fitted on the training part")["live"].close()
    with contextlib.closing(sqlite3.connect("forecasts.db", isolation_level=None)) as database:
        cook("A server that restarts")
        database.execute("DELETE FROM forecasts WHERE rowid > 250")
        names = cook("A server that restarts")
        stored = pd.read_sql("SELECT * FROM forecasts ORDER BY meter, time", database)
    expected = frame.set_index("time").groupby("id")["load"].rolling(48).mean().dropna()
    assert [*zip(stored["meter"], pd.to_datetime(stored["time"]), strict=True)] == [*expected.index]
    np.testing.assert_allclose(stored["value"], expected, rtol=1e-6)
    assert names["feed"].counts.rows < 0.7 * len(frame)


@pytest.mark.parametrize("real", [False, True])
def test_gaps_in_sensor_data(real, request):
    series_files.air()
    if real:
        shutil.copy(request.getfixturevalue("shared_data") / "series" / "AirQualityUCI.csv", ".")
    frame = pd.read_csv("AirQualityUCI.csv", sep=";", decimal=",", na_values=-200).dropna(how="all")
    times = pd.to_datetime(frame["Date"] + frame["Time"], format="%d/%m/%Y%H.%M.%S")
    raw = frame[["CO(GT)", "T", "RH"]].set_axis(times.dt.as_unit("ns").astype("int64"))
    past = np.lib.stride_tricks.sliding_window_view(raw.ffill(limit=6)[:-6], 48, axis=0)
    future = np.lib.stride_tricks.sliding_window_view(raw["CO(GT)"][48:], 6)
    whole = ~np.isnan(past).any(axis=(1, 2)) & ~np.isnan(future).any(axis=1)
    assert 0.2 < whole.mean() < 0.9

    windows = cook("Gaps in sensor data")["windows"]
    assert windows.column("time").tolist() == raw.index[47:-6][whole].tolist()
    np.testing.assert_allclose(windows.column("past"), z_scored(past[whole]), atol=1e-5)
    np.testing.assert_allclose(windows.column("future")[:, 0], future[whole], rtol=1e-6)


def test_ticks_to_bars():
    ticks = series_files.trades().set_index("time").groupby("symbol")
    minutes = ticks.resample("1min", closed="left", label="right")
    bars = minutes["price"].ohlc().groupby("symbol").ffill().assign(size=minutes["size"].sum())
    bars[bars.columns[:4]] = np.log(bars.iloc[:, :4] / bars.iloc[:, :4].groupby("symbol").shift())
    expected = spans_of(bars.dropna().rename_axis(["id", "time"]).reset_index(), 60, step="1min")
    samples = samples_by_key(cook("Ticks to bars")["windows"])
    assert samples.keys() == expected.keys()
    for key, rows in expected.items():
        np.testing.assert_allclose(
            samples[key]["past"], rows.to_numpy()[:, 2:].astype(float).T, atol=1e-7
        )
