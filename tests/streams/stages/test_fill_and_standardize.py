"""`Fill`, `Standardize`, and what becomes of windows that hold NaN, against pandas."""

import numpy as np
import pandas as pd
import pytest

import stoker
from stoker import streams
from tests.streams.support import (
    all_windows,
    by_key,
    long_table,
    pushed,
    samples_by_key,
    spans_of,
)

CUT = "2024-03-02"


def read(frame):
    return streams.read(frame, fields=["x", "y"], id="id")


@pytest.mark.parametrize("limit", [None, 1, 3])
def test_fill_equals_pandas_and_leaves_the_future_alone(limit):
    frame = long_table(missing=0.6)
    filled = frame.assign(**frame.groupby("id")[["x", "y"]].ffill(limit=limit))
    stages = [streams.Fill(limit=limit)]
    samples = samples_by_key(streams.Windows(read(frame), 3, 1, stages, nan="keep", dtype=float))
    raw = spans_of(frame, 3, 1)
    assert samples.keys() == raw.keys()
    for key, rows in spans_of(filled, 3, 1).items():
        np.testing.assert_array_equal(
            samples[key]["past"], rows.to_numpy()[:3, 2:4].T.astype(float)
        )
        np.testing.assert_array_equal(samples[key]["future"][:, 0], [*raw[key].iloc[-1, 2:4]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_future_of_chosen_targets_is_raw_in_either_type(dtype):
    frame = long_table(missing=0.3)
    options = {"target": ["y", "x"], "nan": "keep", "dtype": dtype}
    samples = samples_by_key(streams.Windows(read(frame), 4, 3, [streams.Fill()], **options))
    expected = spans_of(frame, 4, 3)
    assert samples.keys() == expected.keys()
    for key, rows in expected.items():
        np.testing.assert_array_equal(samples[key]["future"], rows[["y", "x"]][4:].T.astype(dtype))


def test_fill_after_another_stage_works_within_the_window():
    feed = pushed(range(6), [1, 3, np.nan, 4, 9, 11])
    served = all_windows(feed, 2, [streams.Diff(), streams.Fill(), streams.Fill("zero")])
    assert [window.values[0].tolist() for window in served] == [[2, 2], [0, 0], [0, 5], [5, 2]]


def test_a_reset_forgets_the_last_value():
    frame = pd.DataFrame({"time": pd.date_range("2024", periods=3), "x": [np.nan, 1, np.nan]})
    with streams.Preprocessor(streams.read(frame), 3, [streams.Fill()]) as live:
        live.step()
        live.reset()
        np.testing.assert_array_equal(live.step().values, [[np.nan, 1, 1]])


def test_standardize_equals_pandas_and_pools_for_a_series_that_it_has_not_seen():
    frame = long_table(missing=0.1)
    frame = frame[(frame["id"] != "d") | (frame["time"] >= CUT)].copy()
    frame.loc[(frame["id"] == "c") & (frame["time"] < CUT), "y"] = np.nan
    frame.loc[frame["id"] == "b", "x"] = 0.1
    seen = frame[frame["time"] < CUT].set_index("id")[["x", "y"]]
    mean = seen.groupby("id").mean().reindex(list("abcd")).fillna(seen.mean())
    deviation = seen.groupby("id").std(ddof=0).reindex(list("abcd")).fillna(seen.std(ddof=0))
    deviation.loc["b", "x"] = 1

    stages = [streams.Standardize.fit(read(frame), until=CUT)]
    samples = samples_by_key(streams.Windows(read(frame), 2, 0, stages, nan="keep", dtype=float))
    for (id, time), rows in spans_of(frame, 2).items():
        sample, loc, scale = samples[id, time], mean.loc[id].values, deviation.loc[id].values
        wanted = (rows.to_numpy()[:, 2:4].astype(float) - loc) / scale
        np.testing.assert_allclose(sample["past"], wanted.T, atol=1e-10)
        np.testing.assert_allclose([sample["loc"], sample["scale"]], [loc, scale], rtol=1e-12)


def test_standardize_never_looks_at_until_or_beyond(tmp_path):
    frame, saved = long_table(), []
    changed = frame.copy()
    changed.loc[frame["time"] >= CUT, ["x", "y"]] = 1e9
    for table in (frame, changed.sort_values(["id", "time"], ascending=[False, True])):
        stages = [streams.Standardize.fit(read(table), until=CUT)]
        streams.Windows(read(frame), 3, 0, stages).save(tmp_path / "recipe.json")
        saved.append((tmp_path / "recipe.json").read_text())
    assert saved[0] == saved[1]


def test_loc_and_scale_undo_standardize_and_a_later_rescaling():
    frame = long_table()
    stages = [streams.Calendar("hour"), streams.Standardize.fit(read(frame)), streams.MinMax()]
    served = by_key(all_windows(read(frame), 4, stages))
    for key, rows in list(spans_of(frame, 4).items())[::9]:
        window = served[key]
        undone = window.values * window.scale[:, None] + window.loc[:, None]
        np.testing.assert_allclose(undone[:2], rows[["x", "y"]].T, rtol=1e-6)


def test_fitting_leaves_a_push_its_rows_and_a_second_reader_is_told_the_cause():
    feed = pushed(range(4), [1, 3, 1, 3])
    source = streams.Windows(feed, 4, 0, [streams.Standardize.fit(feed)])
    assert source[0]["past"].tolist() == [[-1, 1, -1, 1]]
    with pytest.warns(stoker.StokerWarning, match="gives each row once"):
        all_windows(feed, 4)
    feed = streams.Push("x")
    feed.push([1, 2], [1, 2])
    streams.Windows(feed, 2)
    with pytest.raises(stoker.ConfigError, match="gives each row once"):
        streams.Windows(feed, 2)


@pytest.mark.parametrize("stages", [[], [streams.ZScore(), np.negative]], ids=["kernel", "python"])
def test_windows_that_hold_nan_are_counted_or_left_out_on_both_sides(stages, tmp_path):
    frame = long_table(missing=0.03)
    spans = spans_of(frame, 4, 2)
    whole = {
        key
        for key, rows in spans.items()
        if rows["x"][:4].notna().all() and rows["y"].notna().all()
    }
    counted = rf"{len(spans) - len(whole)} of {len(spans)} windows hold NaN.*Fill.*nan="
    with pytest.warns(stoker.StokerWarning, match=counted):
        assert len(streams.Windows(read(frame), 4, 2, stages, target="y")) == len(spans)
    source = streams.Windows(read(frame), 4, 2, stages, target="y", nan="drop")
    assert samples_by_key(source).keys() == whole

    source.save(tmp_path / "recipe.json")
    with streams.Preprocessor.load(
        tmp_path / "recipe.json", read(frame), stages=stages[1:]
    ) as live:
        served = by_key(live)
    assert served.keys() == {key for key, x in spans_of(frame, 4).items() if x.notna().values.all()}


def test_nan_that_a_later_stage_fills_or_makes_is_judged_by_the_output():
    values = [1, np.nan, 2, 3, -1, 4, 5]
    assert (
        len(
            streams.Windows(
                pushed(range(7), values), 2, 0, [streams.ZScore(), streams.Fill("zero")]
            )
        )
        == 6
    )
    source = streams.Windows(pushed(range(7), values), 1, 0, [streams.LogReturn()], nan="drop")
    assert source.column("time").tolist() == [3, 6]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda feed: streams.Fill("linear"), "rows that serving does not have"),
        (lambda feed: streams.Fill(limit=0), "limit must be"),
        (lambda feed: streams.Standardize(), "has to be fitted"),
        (lambda feed: streams.Standardize.fit(feed, "2020-01-01"), "no rows before 2020"),
        (
            lambda feed: streams.Windows(
                feed, 3, 0, [streams.ZScore(), streams.Standardize.fit(feed)]
            ),
            "may come before it",
        ),
        (
            lambda feed: streams.Windows(
                pushed([1], [[1, 2]], ["x", "y"]), 1, 0, [streams.Standardize.fit(feed)]
            ),
            "needs id=",
        ),
        (
            lambda feed: streams.Windows(pushed([1]), 1, 0, [streams.Standardize.fit(feed)]),
            "no field 'x'",
        ),
        (lambda feed: streams.Windows(pushed([1], [np.nan]), 1, nan="drop"), "leaves none.*Fill"),
        (lambda feed: streams.Windows(feed, 1, nan="fill"), "nan must be"),
        (lambda feed: streams.Windows(feed, 1, dtype="int8"), "dtype must be"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(stoker.StokerError, match=message):
        make(read(long_table()))
