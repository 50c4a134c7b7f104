"""`Push`, and the policy for duplicate, late and backward times that all feeds share."""

import datetime
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import stoker
from stoker import streams
from tests.streams.support import all_windows, ns, pushed


@pytest.mark.parametrize(
    ("duplicates", "sums"),
    [("keep", [100, 300, 210]), ("first", [100, 110]), ("last", [200, 210])],
)
def test_each_window_over_tied_rows_sees_only_those_before_it(duplicates, sums):
    feed = pushed([0, 1, 1, 2], [0, 100, 200, 10], duplicates=duplicates)
    assert [window.values.sum() for window in all_windows(feed, 2)] == sums
    assert feed.counts.duplicate == 1


def test_backward_rows_are_counted_and_warned_of_once():
    feed = streams.Push("x")
    with pytest.warns(stoker.StokerWarning, match="backward, to 1970-01-01T00:00:00.000000003Z"):
        feed.push([5, 3], [5, 3])
    feed.push([4, 6], [4, 6])
    assert feed.load()[0].tolist() == [5, 6]
    assert (feed.counts.rows, feed.counts.backward) == (2, 2)


@pytest.mark.parametrize(
    ("policy", "time", "message"),
    [({"backward": "error"}, 4, "goes backward"), ({"duplicates": "error"}, 5, "two rows have")],
)
def test_a_refused_push_changes_nothing(policy, time, message):
    feed = streams.Push("x", **policy)
    feed.push(5, 5)
    with pytest.raises(stoker.DataError, match=message):
        feed.push([time, 9], [0, 0])
    feed.push(6, 6)
    assert feed.load()[1].tolist() == [[5], [6]]


@given(
    times=st.lists(st.integers(-5, 12), max_size=25),
    cuts=st.lists(st.integers(0, 25), max_size=25),
    lateness=st.integers(0, 5),
    duplicates=st.sampled_from(["keep", "first", "last"]),
)
@example(times=[3, 1, 1, 2, 3, 0], cuts=[1, 2, 3], lateness=2, duplicates="last")
def test_the_policy_row_by_row_however_rows_are_grouped(times, cuts, lateness, duplicates):
    behind = [max(times[: row + 1]) - time for row, time in enumerate(times)]
    accepted = sorted((t, row) for row, t in enumerate(times) if behind[row] <= lateness)
    frame = pd.DataFrame(accepted, columns=["time", "row"])
    expected = frame if duplicates == "keep" else frame.drop_duplicates("time", keep=duplicates)

    with warnings.catch_warnings(action="ignore"):
        with streams.Push("row", lateness=lateness, duplicates=duplicates) as feed:
            for rows in np.split(np.arange(len(times)), sorted(cuts)):
                feed.push(np.array(times, np.int64)[rows], rows)
        assert feed.load()[1][:, 0].tolist() == expected["row"].tolist()
    assert feed.counts.rows == len(expected)
    assert feed.counts.backward == len(times) - len(accepted)
    assert feed.counts.late == sum(0 < lag <= lateness for lag in behind)
    assert feed.counts.duplicate == frame.duplicated("time").sum()


def test_advance_releases_held_rows_and_is_held_to():
    feed = streams.Push("x", lateness=100, backward="error")
    feed.push([2, 1], [2, 1])
    assert feed.load()[0].tolist() == []
    feed.advance(2)
    assert feed.load()[0].tolist() == [1, 2]
    with pytest.raises(stoker.DataError, match="backward"):
        feed.push(2, 0)


@pytest.mark.parametrize(
    "time",
    [
        ns("2024-05-01 10:00"),
        "2024-05-01 12:00+02:00",
        datetime.datetime(2024, 5, 1, 10),
        np.datetime64("2024-05-01T10"),
        pd.Timestamp("2024-05-01 12:00", tz="Europe/Rome"),
        pd.date_range("2024-05-01 12:00", periods=1, tz="Europe/Rome"),
        pd.Series(pd.date_range("2024-05-01 10:00", periods=1)),
    ],
)
def test_kinds_of_time(time):
    feed = streams.Push(["a", "b"])
    feed.push(time, [1, None])
    times, values = feed.load()
    assert times.tolist() == [ns("2024-05-01 10:00")]
    np.testing.assert_array_equal(values, [[1, np.nan]])


def test_named_values_are_read_by_name():
    feed = streams.Push(["a", "b"])
    feed.push(1, {"b": 2, "a": 1, "note": "x"})
    feed.push(2, pd.Series({"b": 2, "a": 1}))
    feed.push([3, 4, 5], pd.DataFrame({"b": [2] * 3, "a": [1] * 3}))
    feed.push(6, pd.Series([1, 2]))
    assert feed.load()[1].tolist() == [[1, 2]] * 6


def test_any_number_is_a_timeout():
    with streams.Preprocessor(feed := streams.Push("x"), 1) as live:
        assert live.step(np.int64(0)) is None
        threading.Timer(0.02, feed.push, [1, 1]).start()
        assert live.step(1e18).time == 1


def test_pushed_arrays_are_copied():
    feed, times, values = streams.Push("x"), np.array([1, 2]), np.array([[1.0], [2.0]])
    feed.push(times, values)
    times[:], values[:] = 0, 0
    assert [part.tolist() for part in feed.load()] == [[1, 2], [[1], [2]]]


@pytest.mark.parametrize(
    ("time", "values", "message"),
    [
        (1, [1, 2, 3], r"shape \(1, 2\), not \(3,\)"),
        ([1, 2], [1, 2, 3, 4], r"shape \(2, 2\)"),
        (1, ["a", "b"], "must be numbers"),
        (1, {"a": 1, "B": 2}, "lack the field 'b'"),
        ([[1], [2, 3]], [1, 2], "flat list"),
        (datetime.datetime(9999, 1, 1), [1, 2], "outside the years"),
        (1.5, [1, 2], "a time is an int"),
        (2**70, [1, 2], "Push"),
        (np.datetime64("NaT"), [1, 2], "NaT"),
        ("01/02/2024", [1, 2], "day or the month"),
    ],
)
def test_bad_rows_are_refused(time, values, message):
    with pytest.raises(stoker.DataError, match=message):
        streams.Push(["a", "b"]).push(time, values)


def test_a_full_feed_makes_the_writer_wait():
    feed = streams.Push("x", capacity=3)
    feed.push([0, 1, 2], [0, 1, 2])
    with pytest.raises(stoker.StokerError, match="raise capacity="):
        feed.push(3, 3, timeout=0.01)

    def write():
        with feed:
            for time in range(3, 200):
                feed.push(time, time)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write)
        assert [window.time for window in all_windows(feed, 1)] == list(range(200))
    with pytest.raises(stoker.StokerError, match="closed"):
        feed.push(200, 0)


def test_a_second_reader_is_refused_until_the_first_closes():
    feed = pushed([1])
    with streams.Preprocessor(feed, 1), pytest.raises(stoker.ConfigError, match="one reader"):
        feed.load()
    assert feed.load()[0].tolist() == [1]
