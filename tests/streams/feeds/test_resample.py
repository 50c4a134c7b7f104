"""Bars, against pandas."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker import streams
from tests.streams.support import HOUR, SECOND, nanoseconds, ns, pushed

STATISTICS = ["first", "last", "mean", "sum", "min", "max", "count"]


def ticks(count, start, span, seed=0):
    random = np.random.default_rng(seed)
    times = (
        ns(start)
        + np.sort(random.integers(0, pd.Timedelta(span) // pd.Timedelta("1s"), count)) * SECOND
    )
    values = np.where(random.random(count) < 0.2, np.nan, 10.0 ** random.uniform(-3, 9, count))
    return pd.DataFrame({"time": pd.to_datetime(times, utc=True), "x": values})


def with_pandas(frame, every, tz="UTC", **options):
    series = frame.set_index("time")["x"].tz_convert(tz)
    bars = series.resample(every, closed="left", label="right", **options)
    return pd.concat([bars.agg(STATISTICS), bars.ohlc()], axis=1)


def assert_equal(times, values, expected):
    assert times.tolist() == nanoseconds(expected.index).tolist()
    np.testing.assert_array_equal(values, expected.to_numpy(float))


@pytest.mark.parametrize("tz", ["UTC", "America/New_York", "Asia/Singapore", "Australia/Lord_Howe"])
@pytest.mark.parametrize(
    ("every", "span"),
    [
        ("15min", "6D"),
        ("h", "6D"),
        ("1D", "300D"),
        ("W", "300D"),
        ("W-WED", "300D"),
        *((x, "900D") for x in ("MS", "ME", "QS", "QE-FEB", "YS", "YE")),
    ],
)
def test_bars_equal_pandas_bit_for_bit(every, span, tz):
    frame = ticks(300, "2024-03-07", span)
    if tz.startswith("Australia") and every == "h":  # Its summer time is half an hour.
        frame = ticks(300, "2024-10-03", span)
    bars = streams.resample(streams.read(frame), every, [*STATISTICS, "ohlc"], tz=tz)
    assert bars.fields[-5:] == ("x.count", "x.open", "x.high", "x.low", "x.close")
    assert_equal(*bars.load(), with_pandas(frame, every, tz))


@pytest.mark.parametrize("how", STATISTICS)
def test_one_statistic_of_sums_that_begin_exact_in_a_table_that_needs_sorting(how):
    frame = ticks(2000, "2024-01-01", "200D").drop_duplicates("time")
    whole = frame["x"].fillna(1).round()
    frame["x"] = whole.where(frame["time"].dt.hour < 12, frame["x"])
    frame.loc[frame.index[::300], "x"] = -np.inf
    bars = streams.resample(streams.read(frame[::-1]), "1D", how)
    assert_equal(*bars.load(), with_pandas(frame, "1D")[[how]])


@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    cuts=st.lists(st.integers(0, 60), max_size=6),
    minutes=st.integers(1, 50),
)
def test_each_series_has_its_bars_however_the_ticks_come(seed, cuts, minutes):
    frame = ticks(60, "2024-01-01", "5h", seed)
    frame["id"] = np.random.default_rng(seed).integers(0, 2, 60)
    feed, loaded = streams.Push("x"), []
    bars = streams.resample(feed, f"{minutes}min", [*STATISTICS, "ohlc"], offset="30s")
    for rows in np.split(np.arange(60), sorted(cuts)):
        feed.push(nanoseconds(frame["time"])[rows], frame["x"].values[rows], id=frame["id"][rows])
        loaded.append(bars.load(ids=True))
    feed.advance("2025-01-01")
    times, values, ids = map(np.concatenate, zip(*loaded, bars.load(ids=True), strict=True))
    for id, series in frame.groupby("id"):
        expected = with_pandas(series, f"{minutes}min", origin="epoch", offset="30s")
        assert_equal(times[ids == id], values[ids == id], expected)


def test_a_bar_comes_only_once_it_is_closed():
    feed = streams.Push(["price", "size"])
    bars = streams.resample(feed, 10, {"size": "sum", "price": "last"})
    with streams.Preprocessor(bars, 1) as live:

        def taken():
            return [(x.time, *x.values[:, 0]) for x in iter(lambda: live.step(0), None)]

        feed.push([0, 9], [[1, 1], [2, 1]])
        assert taken() == []
        feed.push([9, 10], [[3, 1], [4, 1]])
        assert taken() == [(10, 3, 3)]
        feed.advance(18)
        assert taken() == []
        feed.advance(19)
        assert taken() == [(20, 1, 4)]
        feed.push(35, [5, 1])
        np.testing.assert_equal(taken(), [(30, 0, np.nan)])
        feed.close()
        assert [window.time for window in live] == [40]


def test_the_open_bar_of_a_file_that_grows_is_held_back(tmp_path):
    (path := tmp_path / "ticks.csv").write_text("time,x\n2024-01-01 00:10,1\n2024-01-01 01:10,2\n")
    for follow, expected in [(True, [[1]]), (False, [[1], [2]])]:
        bars = streams.resample(streams.read(path, follow=follow), "1h", "sum")
        assert bars.load()[1].tolist() == expected


def test_a_long_pause_takes_no_memory():
    bars = streams.resample(pushed([0, 3_000_000]), 1, "count")
    with streams.Preprocessor(bars, 10_000, block=10_000, max_gap=None) as live:
        live.step()
        tracemalloc.start()
        assert sum(1 for _ in live) == 300
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6


def test_align_knows_months_and_no_duration_is_one():
    times = np.arange(ns("2024-01-15"), ns("2024-04-02"), 24 * HOUR)
    moments = streams.align([pushed(times)], every="1MS").load()[0]
    assert moments.tolist() == [ns(f"2024-0{month}-01") for month in (2, 3, 4)]
    with pytest.raises(stoker.ConfigError, match="tolerance must be"):
        streams.align([pushed(times)], tolerance="1MS")


@pytest.mark.parametrize(
    ("every", "how", "message"),
    [
        ("1h", "median", "how must be one of"),
        ("1h", np.mean, "not the function"),
        ("1h", {"y": "sum"}, "no field 'y'"),
        ("1h", {}, "keys of how"),
        ("1M", "sum", "every must be"),
        ("0MS", "sum", "every must be"),
        ("B", "sum", "every must be"),
    ],
)
def test_bad_arguments_are_refused(every, how, message):
    with pytest.raises(stoker.ConfigError, match=message):
        streams.resample(streams.Push("x"), every, how)
