"""Covariates that are known ahead, and static ones."""

import numpy as np
import pandas as pd
import pytest

import stoker
from stoker import streams
from tests.streams.support import (
    HOUR,
    assert_served_as_trained,
    by_key,
    long_table,
    pushed,
    samples_by_key,
    spans_of,
)

HOUR_OF_DAY = streams.Calendar("hour", tz="Asia/Tokyo", cyclic=False)


@pytest.fixture
def saved(tmp_path):
    def save(*arguments, **options):
        source = streams.Windows(*arguments, **options)
        source.save(path := tmp_path / "recipe.json")
        return source, path

    return save


@pytest.mark.parametrize(
    ("stages", "known"), [([], [HOUR_OF_DAY, "promo"]), ([HOUR_OF_DAY], ["hour", "promo"])]
)
def test_known_and_static_equal_pandas_and_are_served_alike(saved, stages, known):
    frame = long_table(hours=40)
    feed = streams.read(frame, id="id")
    source, path = saved(
        feed, 4, 3, [streams.ZScore(), *stages], target="x", known=known, static="size"
    )
    assert list(source.fields) == [
        "past",
        "future",
        "time",
        "loc",
        "scale",
        "id",
        "known",
        "static",
    ]
    assert source.known_fields == ("hour", "promo")
    samples = samples_by_key(source)
    for key, rows in spans_of(frame, 4, 3).items():
        hours = (rows["time"].dt.hour + 9) % 24
        assert np.array_equal(samples[key]["known"], np.float32([hours, rows["promo"]]))
        assert samples[key]["static"].tolist() == [rows["size"].iloc[0]]

    plans = streams.read(frame[["id", "promo", "time"]].sort_values(["id", "time"]), id="id")
    live = streams.Preprocessor.load(path, feed, known=plans)
    with live, pytest.warns(stoker.StokerWarning, match="lacks the 3 rows of series") as warned:
        served = by_key(live)
    assert served.keys() == samples.keys() and len(warned) == 1
    assert_served_as_trained(served, samples)


def test_a_calendar_needs_no_feed_if_the_steps_are_even(saved):
    feed = streams.read(long_table(hours=30), id="id")
    source, path = saved(feed, 4, 3, known=streams.Calendar(), dtype="float64")
    with streams.Preprocessor.load(path, feed) as live:
        assert_served_as_trained(by_key(live), samples_by_key(source))


def test_uneven_steps_take_the_horizons_times_from_the_known_feed(saved):
    frame = pd.DataFrame({"time": pd.date_range("2020", periods=30, freq="MS"), "x": range(30)})
    source, path = saved(streams.read(frame), 4, 3, known=streams.Calendar("month"))
    with pytest.raises(stoker.ConfigError, match=r"needs known=.*not evenly spaced"):
        streams.Preprocessor.load(path, streams.read(frame))
    with streams.Preprocessor.load(
        path, streams.read(frame[:-3]), known=streams.read(frame)
    ) as live:
        assert_served_as_trained(by_key(live), samples_by_key(source))


def test_a_window_waits_for_its_known_rows_and_holds_no_other_series_back():
    feed, plans = streams.Push("x"), streams.Push("promo")
    with streams.Preprocessor(feed, 2, known=plans, horizon=1) as live:
        feed.push([1, 1, 2, 2], [0, 0, 0, 0], id=list("abab"))
        plans.push([2, 3], [20, 30], id="b")
        window = live.step(0)
        assert window.id == "b"
        np.testing.assert_array_equal(window.known, [[np.nan, 20, 30]])
        assert live.step(0.03) is None
        feed.close()
        assert live.step(0) is None
        plans.push([1, 2, 3], [1, 2, 3], id="a")
        assert live.step(0).known.tolist() == [[1, 2, 3]]
        with pytest.raises(streams.EndOfStream):
            live.step(0)


def test_a_known_feed_without_ids_serves_every_series():
    with streams.Push("x") as feed:
        feed.push([1, 2, 3, 1, 2], np.zeros(5), id=list("aaabb"))
    with streams.Preprocessor(feed, 2, known=pushed(range(9)), horizon=2) as live:
        assert [x.known[0].tolist() for x in live] == [[1, 2, 3, 4], [2, 3, 4, 5], [1, 2, 3, 4]]


def test_the_past_comes_from_the_main_feed_so_a_plan_may_hold_only_the_future(saved):
    times, values = HOUR * np.arange(9), np.arange(18).reshape(9, 2)
    source, path = saved(pushed(times, values), 3, 2, known="f1")
    plan = pushed(times[7:], values[7:, 1], ["F1"])
    with streams.Preprocessor.load(path, pushed(times[4:7], values[4:7]), known=plan) as live:
        assert np.array_equal(live.step().known, source[-1]["known"])


@pytest.mark.parametrize(
    ("plans", "message"),
    [(np.arange(36) * HOUR // 4, "are 15min apart"), (np.arange(18) // 2 * HOUR, "share a time")],
)
def test_a_known_feed_with_more_rows_does_not_pass_for_the_horizon(saved, plans, message):
    times = HOUR * np.arange(9)
    _, path = saved(pushed(times), 3, 2, known="f0")
    live = streams.Preprocessor.load(path, pushed(times), known=pushed(plans))
    with live, pytest.raises(stoker.DataError, match=f"{message}, but in training they were 1h"):
        live.step()
    live = streams.Preprocessor(pushed(times), 3, known=pushed(plans), horizon=2)
    with live, pytest.warns(stoker.StokerWarning, match="more rows than the window"):
        live.step()


@pytest.mark.parametrize("zone", ["Europe/Rome", "UTC"])
def test_a_calendar_follows_daily_rows_through_a_change_of_clocks(saved, zone):
    days = pd.date_range("2024-10-10", periods=25, tz=zone)
    frame, known = pd.DataFrame({"time": days, "x": 1}), streams.Calendar(tz="Europe/Rome")
    _, path = saved(streams.read(frame[:10]), 2, 3, known=known)
    later = streams.Windows(streams.read(frame), 2, 3, known=known)
    with streams.Preprocessor.load(path, streams.read(frame)) as live:
        assert_served_as_trained(by_key(live), samples_by_key(later))


def test_mistakes_are_named(saved):
    feed = streams.read(long_table(), id="id")
    with pytest.warns(stoker.StokerWarning, match="series 'a': the static field 'x' changes"):
        streams.Windows(feed, 2, static="x")
    for options, message in [
        ({"known": "price"}, "no field 'price'"),
        ({"known": [streams.ZScore()]}, "known takes names"),
        ({"known": "x", "target": "x"}, "give away its future"),
        ({"known": "X", "target": "x"}, "give away its future"),
        ({"target": "z"}, "no field 'z'"),
    ]:
        with pytest.raises(stoker.ConfigError, match=message):
            streams.Windows(feed, 2, 1, **options)
    _, path = saved(feed, 2, 1, known="promo")
    with pytest.raises(stoker.ConfigError, match=r"needs known=.*promo"):
        streams.Preprocessor.load(path, feed)
    with pytest.raises(stoker.ConfigError, match="no field 'promo'"):
        streams.Preprocessor.load(path, feed, known=pushed([1]))
