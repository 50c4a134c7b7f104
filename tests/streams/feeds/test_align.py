"""Merging feeds as of each moment, against pandas."""

import contextlib
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker import streams
from tests.streams.support import HOUR, all_windows, ns, pushed

series = st.lists(st.integers(0, 40), max_size=15).map(sorted)


def test_a_gap_in_a_follower_never_imports_the_future():
    both = streams.align([pushed([0, 1, 2, 3]), pushed([0, 2, 3, 4])])
    assert both.load()[1].tolist() == [[0, 0], [1, 0], [2, 2], [3, 3]]


def test_a_duplicate_in_the_leader_shifts_nothing():
    both = streams.align([pushed([0, 1, 1, 2]), pushed([0, 1, 2, 3])])
    assert both.load()[1].tolist() == [[0, 0], [1, 1], [1, 1], [2, 2]]


def test_an_older_row_after_a_newer_one_is_still_found():
    follower = pushed([1, 5, 3], lateness=2)
    assert streams.align([pushed([4]), follower]).load()[1].tolist() == [[4, 3]]
    assert follower.counts.late == 1


@given(
    all_times=st.lists(series, min_size=1, max_size=3),
    every=st.none() | st.integers(1, 9),
    tolerance=st.none() | st.integers(0, 9),
    gaps=st.sampled_from(["nan", "drop"]),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize("nested", [False, True])
def test_any_order_of_arrival_equals_merge_asof(nested, all_times, every, tolerance, gaps, seed):
    flat = [time for times in all_times for time in times]
    frames = [
        pd.DataFrame({"t": np.array(times, np.int64), number: np.arange(len(times), dtype=float)})
        for number, times in enumerate(all_times)
    ]
    if every:
        grid = [t for t in range(min(flat), max(flat) + 1) if t % every == 0] if flat else []
        frames.insert(0, pd.DataFrame({"t": np.array(grid, np.int64)}))
    expected = frames[0]
    for frame in frames[1:]:
        expected = pd.merge_asof(expected, frame, on="t", tolerance=tolerance)
    gap_count = expected.isna().any(axis=1).sum()
    expected = expected.dropna() if gaps == "drop" else expected

    feeds = [streams.Push("x") for _ in all_times]
    inputs = [streams.align([feed]) for feed in feeds] if nested else feeds
    merged = streams.align(inputs, every=every, tolerance=tolerance, gaps=gaps)
    turns = [number for number, times in enumerate(all_times) for _ in range(len(times) + 1)]
    random.Random(seed).shuffle(turns)
    sent, rows = [0] * len(feeds), []
    with streams.Preprocessor(merged, 1) as preprocessor:
        for number in turns:
            if sent[number] < len(all_times[number]):
                feeds[number].push(all_times[number][sent[number]], sent[number])
                sent[number] += 1
            else:
                feeds[number].close()
            with contextlib.suppress(streams.EndOfStream):
                while window := preprocessor.step(timeout=0):
                    rows.append([window.time, *window.values[:, 0]])
        rows += [[window.time, *window.values[:, 0]] for window in preprocessor]
    np.testing.assert_array_equal(np.reshape(rows, (-1, len(feeds) + 1)), expected.to_numpy())

    end = 99 if every else max(all_times[0], default=-1)
    used = sum(expected[number].nunique() for number in range(len(feeds)))
    assert (merged.counts.rows, merged.counts.gaps) == (len(expected), gap_count)
    assert merged.counts.unused == sum(time <= end for time in flat) - used


def test_a_moment_waits_until_no_row_can_change_it():
    leader, follower = streams.Push("a"), streams.Push("b")
    with streams.Preprocessor(streams.align([leader, follower]), 1) as preprocessor:
        leader.push(5, 50)
        follower.push(5, 1)
        assert preprocessor.step(timeout=0.01) is None
        follower.push(5, 2)
        follower.advance(5)
        assert preprocessor.step(timeout=0).values.tolist() == [[50], [2]]


def test_feeds_without_ties_need_not_move_past_the_moment():
    feeds = [streams.Push(name, duplicates="first") for name in "ab"]
    with streams.Preprocessor(streams.align(feeds, every="1h"), 1) as preprocessor:
        for feed in feeds:
            feed.push(HOUR, 1)
        assert preprocessor.step(timeout=0).time == HOUR


@pytest.mark.parametrize("nested", [False, True])
def test_no_window_reaches_across_dropped_moments(nested):
    grid = streams.align([pushed([0, 1, 2, 5, 6, 7])], every=1, tolerance=0)
    windows = all_windows(streams.align([grid]) if nested else grid, 3)
    assert [window.values[0].tolist() for window in windows] == [[0, 1, 2], [5, 6, 7]]
    assert grid.counts.gaps == 2


def test_a_gap_can_be_an_error():
    grid = streams.align([pushed([0, 3 * HOUR])], every="1h", tolerance="1h", gaps="error")
    with pytest.raises(stoker.DataError, match="no row within tolerance at 1970-01-01T02:00:00Z"):
        grid.load()


def local_grid(start, end, **options):
    zone = "America/New_York"
    times = np.arange(ns(start, zone), ns(end, zone), HOUR)
    moments = streams.align([pushed(times)], tz=zone, **options).load()[0]
    return pd.to_datetime(moments, utc=True).tz_convert(zone).strftime("%m-%d %H%z").tolist()


def test_a_daily_grid_follows_the_clocks():
    spring = local_grid("2024-03-09", "2024-03-12", every="1D", offset="2h")
    assert spring == ["03-09 02-0500", "03-10 03-0400", "03-11 02-0400"]
    autumn = local_grid("2024-11-02", "2024-11-05", every="1D", offset="1h")
    assert autumn == ["11-02 01-0400", "11-03 01-0400", "11-04 01-0500"]


def test_a_grid_moment_in_the_skipped_hour_after_the_data_does_no_harm():
    days = (pd.Timestamp("2024-03-10") - pd.Timestamp(0)).days % 17
    moments = local_grid("2024-02-01", "2024-02-29", every="17D", offset=f"{days}D2h")
    assert moments == ["02-05 02-0500", "02-22 02-0500"]


def test_an_hourly_grid_has_the_doubled_hour_twice():
    moments = local_grid("2024-11-03", "2024-11-03 03:00", every="1h")
    assert moments == ["11-03 00-0400", "11-03 01-0400", "11-03 01-0500", "11-03 02-0500"]


def test_only_clashing_fields_get_a_prefix():
    inside, outside = streams.Push(["t", "rh"]), streams.Push(["t", "wind"])
    assert streams.align([inside, outside]).fields == ("0.t", "rh", "1.t", "wind")
    assert streams.align({"in": inside, "out": outside}).fields == ("in.t", "rh", "out.t", "wind")


@pytest.mark.parametrize("options", [{}, {"every": "1D"}])
def test_a_fast_feed_is_not_kept_while_a_slow_moment_waits(options):
    slow, fast = streams.Push("slow"), streams.Push("fast")
    slow.push([1, 10**15], [0, 0])
    with streams.Preprocessor(streams.align([slow, fast], **options), 2) as preprocessor:
        tracemalloc.start()
        for start in range(1, 200_000, 1000):
            fast.push(np.arange(start, start + 1000), np.zeros(1000))
            assert preprocessor.step(timeout=0) is None
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize(
    ("feeds", "options", "message"),
    [
        ([], {}, "list or a dict of feeds"),
        (["a.csv"], {}, "list or a dict of feeds"),
        (None, {"every": "0s"}, "every must be a positive duration"),
        (None, {"tolerance": "-1h"}, "tolerance must be"),
        (None, {"gaps": "fill"}, "gaps must be one of"),
        (None, {"tz": "Europe/Rome"}, "need every="),
    ],
)
def test_bad_arguments_are_refused(feeds, options, message):
    with pytest.raises(stoker.ConfigError, match=message):
        streams.align([pushed([1])] if feeds is None else feeds, **options)
