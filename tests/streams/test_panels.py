"""Many series in one table: from every kind of feed, in training and in serving."""

import contextlib
import dataclasses
import decimal
import pickle
import sqlite3
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

import stoker
from stoker import streams
from stoker.streams import live_series
from stoker.streams.feeds import ids as series_ids
from tests.streams.stages.test_custom_stages import Diary
from tests.streams.support import (
    HOUR,
    all_windows,
    assert_served_as_trained,
    by_key,
    long_table,
    nanoseconds,
    ns,
    parts_of,
    pushed,
    samples_by_key,
    spans_of,
    walk,
)

FIELDS = ["x", "y", "promo", "size"]


def push_of(frame):
    with streams.Push(FIELDS) as feed:
        feed.push(frame["time"], frame, id=frame["id"])
    return feed


@pytest.fixture(params=["frame", "csv", "parquet", "glob", "folder", "sqlite", "postgres", "push"])
def store(request, tmp_path):
    """Stores a frame, and gives a function that makes its feed."""

    def store_frame(frame):
        kind, path = request.param, tmp_path / "table"
        if kind == "push":
            return lambda: push_of(frame)
        if kind in ("sqlite", "postgres"):
            url = f"sqlite:///{path}"
            if kind == "postgres":
                url = request.getfixturevalue("postgres").url.replace(":", "+psycopg:", 1)
            engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
            frame.to_sql("panel", engine, if_exists="replace", index=False)
            return lambda: streams.sql(url, "panel", id="id")
        if kind == "glob":
            for part in range(11):
                rows = frame[part * len(frame) // 11 : (part + 1) * len(frame) // 11]
                rows[rows.columns[:: -1 if part else 1]].to_csv(f"{path}{part}.csv", index=False)
            path = f"{path}*.csv"
        elif kind == "folder":
            frame.to_parquet(path, partition_cols=["id"])
        elif kind != "frame":
            getattr(frame, f"to_{kind}")(path, index=False)
        return lambda: streams.read(frame if kind == "frame" else path, id="id")

    return store_frame


@pytest.mark.parametrize(("order", "ids"), [("time", "badc"), ("id", (30, 4, 1000, -2))])
def test_every_window_is_of_one_series_in_training_and_in_serving(store, order, ids):
    frame = long_table(ids=ids, hours=40)
    feed = store(frame.sort_values(order, kind="stable"))
    samples = samples_by_key(streams.Windows(feed(), 5, 2, target=["y"]))
    expected = spans_of(frame, 5, 2)
    assert samples.keys() == expected.keys()
    for key, rows in expected.items():
        values = rows.to_numpy()[:, 2:].astype(np.float32).T
        assert np.array_equal(samples[key]["past"], values[:, :5])
        assert np.array_equal(samples[key]["future"], values[1:2, 5:])
    served = by_key(all_windows(feed(), 5))
    assert served.keys() == spans_of(frame, 5).keys()
    assert_served_as_trained(served, samples)


def halved(values):
    return values / 2, np.zeros(len(values)), np.full(len(values), 2)


KINDS = [
    streams.ZScore(),
    streams.MinMax(fields="x"),
    streams.Diff(2),
    streams.EMA(2, append=True),
    streams.Calendar("hour"),
    streams.Fill(limit=1),
    streams.Custom(halved, rescales=True),
]


def chain_of(feed, leading, kinds):
    made = {"fill": streams.Fill(), "zero": streams.Fill("zero", fields="y")}
    made["fit"] = streams.Standardize.fit(feed, "2024-03-01 12:00", fields=["x", "y"])
    kinds = sorted(kinds, key=lambda kind: kind != 1)  # Later, "x" may have another name.
    return [*(made[name] for name in leading), *(KINDS[kind] for kind in kinds)]


leading_stages = st.lists(st.sampled_from(["fill", "zero", "fit"]), unique=True)
other_stages = st.lists(st.integers(0, len(KINDS) - 1), max_size=3, unique=True)


@settings(max_examples=40)
@given(
    leading=leading_stages,
    kinds=other_stages,
    dtype=st.sampled_from(["float32", "float64"]),
    seed=st.integers(0, 99),
)
def test_any_chain_agrees_bit_for_bit(leading, kinds, dtype, seed):
    feed = streams.read(long_table(seed, ids="bac", hours=50, missing=0.1), id="id")
    stages = chain_of(feed, leading, kinds)
    samples = samples_by_key(streams.Windows(feed, 4, 0, stages, nan="keep", dtype=dtype))
    served = by_key(all_windows(feed, 4, stages, dtype=dtype))
    assert served.keys() == samples.keys()
    assert_served_as_trained(served, samples)
    assert next(iter(samples.values()))["past"].dtype == dtype


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_device_serves_each_series_as_the_host_does(compute_device, dtype):
    feed = streams.read(long_table(hours=24, missing=0.1), id="id")
    stages = chain_of(feed, ["fill", "fit"], [2, 0])
    host, device = (
        by_key(all_windows(feed, 3, stages, block=2, device=where, dtype=dtype))
        for where in ("cpu", compute_device)
    )
    assert device.keys() == host.keys()
    tolerance = 1e-5 if dtype == "float32" else 1e-9
    for key, window in host.items():
        for name, part in parts_of(device[key]).items():
            wanted = parts_of(window)[name]
            np.testing.assert_allclose(part, wanted, tolerance, tolerance, strict=True)


def test_each_series_steps_by_block_and_ends_with_its_rest():
    frame = long_table()
    served = all_windows(streams.read(frame, id="id"), 4, block=3, max_gap="1h")
    for id, series in frame.groupby("id"):
        alone = all_windows(streams.read(series.drop(columns="id")), 4, block=3, max_gap="1h")
        assert [x.time for x in served if x.id == id] == [x.time for x in alone]


def test_new_ids_are_taken_as_they_come():
    feed = streams.Push("x")
    with streams.Preprocessor(feed, 2) as live:
        feed.push(5, [1, 2], id=["a", ("b", 1)])
        feed.push(6, 3, id="a")
        assert (window := live.step(0)).id == "a" and window.values.tolist() == [[1, 3]]
        feed.push([1, 2], [7, 8], id=np.int64(9))
        feed.push(6, 4, id=("b", 1))
        assert [(x.id, x.values.tolist()) for x in (live.step(0), live.step(0))] == [
            (9, [[7, 8]]),
            (("b", 1), [[2, 4]]),
        ]
        assert live.step(0) is None
    with pytest.raises(stoker.DataError, match="every row has an id, or none"):
        feed.push(7, 1)


def test_series_beyond_the_limits_are_refused(monkeypatch):
    monkeypatch.setattr(series_ids, "MOST_SERIES", 3)
    monkeypatch.setattr(live_series, "_MOST_VALUES", 8)
    feed = streams.Push("x")
    feed.push(1, [1, 2, 3], id=[1, 2, 3])
    with pytest.raises(stoker.DataError, match="limit of 3 series"):
        feed.push(1, 4, id=4)
    with pytest.raises(stoker.DataError, match="series 3 is one too many"):
        streams.Preprocessor(feed, 4).step(0)


def test_serving_memory_follows_series_times_depth_and_not_the_rows():
    feed, ids, sizes = streams.Push("x"), np.arange(100), []
    with streams.Preprocessor(feed, 40, block=40) as live:
        tracemalloc.start()
        for time in range(200):
            feed.push(time, np.ones(100), id=ids)
            while live.step(0):
                pass
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[-1] < 1.1 * sizes[50] < 100 * (40 * 16 * 3 + 2000)


def test_a_users_stage_never_carries_one_series_into_another(any_device):
    frame = long_table(hours=14, ids="ab")
    feed = streams.read(frame, fields="x", id="id")
    served = by_key(all_windows(feed, 2, [Diary()], device=any_device, max_gap="1h"))
    for key, rows in spans_of(frame, 3).items():
        sums = rows["x"].rolling(2).sum()[1:]
        np.testing.assert_allclose(parts_of(served[key])["past"][0], sums, rtol=1e-6)


def test_a_split_cuts_all_series_at_one_time():
    source = streams.Windows(streams.read(long_table(), id="id"), 5, 3)
    early, late = (part.column("time") for part in source.split([0.6, 0.4]))
    assert early.max() + 3 * HOUR < late.min() + HOUR
    assert 0.38 < len(late) / len(source) < 0.45
    early, late = source.split_at("2024-03-02")
    assert late.column("time").min() == early.column("time").max() + 3 * HOUR
    assert late.categories == {"id": ["a", "b", "c", "d"]}
    assert late.name(0) == "the DataFrame, series 'a', window at 2024-03-01T23:00:00Z"


def test_a_checkpoint_and_a_pickle_do_not_depend_on_the_order_of_the_table():
    frame = long_table()
    by_time, by_id = (
        streams.Windows(streams.read(table, id="id"), 5, 2, known="promo", static="size")
        for table in (frame, frame.sort_values(["id", "time"]))
    )
    by_id = pickle.loads(pickle.dumps(by_id))
    with (
        stoker.Loader(by_time, 8, shuffle=True) as first,
        stoker.Loader(by_id, 8, shuffle=True) as second,
    ):
        batches = iter(first)
        next(batches)
        second.load_state_dict(first.state_dict())
        np.testing.assert_equal(list(second), list(batches))


def test_ids_of_two_columns_and_ids_that_only_look_like_numbers(tmp_path):
    path = tmp_path / "sales.csv"
    rows = [
        f"{shop},{item},2024-01-0{day},{day}\n"
        for day in (1, 2)
        for shop, item in [("007", "NA"), ("7", "NA"), ("7", " b")]
    ]
    path.write_text("shop,item,ds,y\n" + "".join(rows))
    feed = streams.read(path, id=["shop", "item"])
    assert feed.load(ids=True)[2][:3].tolist() == [("007", "NA"), ("7", "NA"), ("7", "b")]
    assert streams.Windows(feed, 2).categories["id"] == [("007", "NA"), ("7", "NA"), ("7", "b")]
    path.write_text("shop,ds,y\n1,2024-01-01,1\n,2024-01-02,2\n")
    with pytest.raises(stoker.DataError, match="line 3, column 'shop': an empty cell names no"):
        streams.read(path, id="shop")


@pytest.mark.parametrize("order", ["time", "id"])
@pytest.mark.parametrize("ids", ["abc", (1, 2, 3)])
@pytest.mark.parametrize("kind", ["csv", "sqlite"])
def test_several_series_without_id_are_warned_of(tmp_path, order, ids, kind):
    frame, path = long_table(ids=ids).sort_values(order, kind="stable"), tmp_path / "table"
    frame = frame.rename(columns={"id": "sensor"})
    with pytest.warns(stoker.StokerWarning, match="several series.*id='sensor'"):
        if kind == "csv":
            frame.to_csv(path, index=False)
            streams.read(path, fields="x")
        else:
            with contextlib.closing(sqlite3.connect(path)) as connection:
                frame.to_sql("t", connection, index=False)
            streams.sql(path, "t", fields="x")


def test_series_that_follow_one_another_without_a_column_for_it_are_warned_of():
    frame = long_table().sort_values("id", kind="stable")[["time", "x"]]
    with pytest.warns(stoker.StokerWarning, match="several series.*id="):
        assert len(streams.read(frame).load()[0]) == len(frame)


@pytest.mark.parametrize(
    ("name", "ids", "order"),
    [("sensor_id", (1, 2, 3), "time"), ("Symbol", "abc", "time"), ("place", (1, 2, 3), "place")],
)
def test_series_that_share_no_times_are_warned_of(name, ids, order):
    frame = long_table(ids=ids).rename(columns={"id": name})
    frame["time"] += pd.to_timedelta(frame.index, "s")
    with pytest.warns(stoker.StokerWarning, match="several series.*id="):
        streams.read(frame.sort_values([order, "time"]), fields="x").load()


def test_an_id_that_changes_with_time_and_parts_in_the_wrong_order_are_one_series():
    frame = pd.DataFrame({"time": 1_700_000_000 + np.arange(200), "run_id": np.arange(200) // 9})
    assert len(streams.read(frame.iloc[np.roll(np.arange(200), 90)]).load()[0]) == 200


def test_a_whole_number_is_one_id_however_it_is_written(tmp_path):
    (path := tmp_path / "t.csv").write_text("time,store,item,x\n2024-01-01,7.0,a ,1\n")
    assert streams.read(path, id=["store", "item"]).load(ids=True)[2].tolist() == [(7, "a")]
    feed = streams.Push("x")
    for time, id in enumerate([decimal.Decimal("7.00"), 7.0, " 7"]):
        feed.push(time, {"x": pd.NA}, id=id)
    for id in (pd.NA, np.float32("nan"), (7, np.nan)):
        with pytest.raises(stoker.DataError, match="is no id"):
            feed.push(9, 1, id=id)
    _, values, ids = feed.load(ids=True)
    assert ids.tolist() == [7, 7, 7] and np.isnan(values).all()


def test_trades_that_share_a_second_are_one_series():
    random = np.random.default_rng(0)
    trades = pd.DataFrame({"time": np.sort(random.integers(0, 300, 1000)) + 1_700_000_000})
    trades = trades.assign(size=random.integers(1, 200, 1000), side=random.choice(["b", "s"], 1000))
    assert len(streams.read(trades, fields="size").load()[0]) == 1000


def test_where_picks_rows_and_stays_a_value(tmp_path):
    frame, path = long_table().assign(zone=lambda x: 1 * (x["id"] < "c")), tmp_path / "t.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        frame.to_sql("t", connection, index=False)
    one = streams.sql(path, "t", where={"id": "a", "zone": np.int64(1)})
    assert one.fields == tuple(FIELDS)
    assert one.load()[0].tolist() == nanoseconds(frame.query("id == 'a'")["time"]).tolist()
    some = streams.sql(path, "t", id="id", where={"id": ["a", "d", "x' OR 1=1 --"]})
    assert set(some.load(ids=True)[2]) == {"a", "d"}
    with pytest.raises(stoker.ConfigError, match="no field 'site'"):
        streams.sql(path, "t", where={"site": 1})


def test_each_series_takes_its_own_pass_of_the_doubled_hour():
    local = pd.date_range("2024-10-27", periods=12, freq="30min", tz="Europe/Rome")
    frame = pd.DataFrame({"time": local.tz_localize(None).repeat(2), "id": [1, 2] * 12, "x": 0})
    times = streams.read(frame, id="id", tz="Europe/Rome").load()[0]
    assert times.tolist() == nanoseconds(local).repeat(2).tolist()


@given(
    rows=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), max_size=25),
    cut=st.integers(0, 25),
    lateness=st.integers(0, 3),
    duplicates=st.sampled_from(["keep", "first", "last"]),
)
@pytest.mark.filterwarnings("ignore::stoker.StokerWarning")
def test_the_order_policy_holds_for_each_series_on_its_own(rows, cut, lateness, duplicates):
    ids, times = np.array(rows, np.int64).reshape(-1, 2).T
    numbers, policy = np.arange(len(rows)), {"lateness": lateness, "duplicates": duplicates}
    with streams.Push("row", **policy) as feed:
        for part in np.split(numbers, [cut]):
            feed.push(times[part], part, id=ids[part])
    _, values, loaded = feed.load(ids=True)
    for id in range(3):
        alone = pushed(times[ids == id], numbers[ids == id], **policy).load()[1]
        assert values[loaded == id].tolist() == alone.tolist()


def test_align_refuses_several_series():
    with pytest.raises(stoker.ConfigError, match="feeds of one series"):
        streams.align([streams.read(long_table(), id="id")])


def test_one_series_gains_no_fields_and_a_window_keeps_its_four():
    assert list(streams.Windows(pushed(*walk(9, 1)), 3, 1).fields) == ["past", "future", "time"]
    (window,) = all_windows(pushed([ns("2024-01-01")], [1]), 1)
    assert window.id is window.known is window.static is None
    assert len(dataclasses.astuple(window)) == 4
    assert dataclasses.astuple(streams.Window(1, 2, 3, 4)) == (1, 2, 3, 4)
    assert dataclasses.replace(streams.Window(1, 2, 3, 4, id="a"), time=5).id == "a"


@pytest.mark.parametrize("stored", [False, True])
def test_both_sides_find_the_same_gaps_by_default(stored):
    hours = np.r_[0:150, 153:160, 170:200]
    frame = pd.DataFrame({"time": pd.to_datetime(ns("2024-01-01") + hours * HOUR), "x": hours})
    trained = streams.Windows(streams.read(frame), 5).column("time").tolist()
    feed = streams.read(frame) if stored else streams.Push("x")
    with streams.Preprocessor(feed, 5) as live:
        served = list(live) if stored else []
        for time in () if stored else frame["time"]:
            feed.push(time, 0)
            served += filter(None, [live.step(0)])
    assert [window.time for window in served] == trained
    assert len(all_windows(streams.read(frame), 5, max_gap=None)) == len(hours) - 4 > len(trained)


def test_series_that_gaps_leave_without_a_window_are_counted():
    days = pd.date_range("2024-01-01", periods=60)
    shops = {"always": days, "closes": days[days.day_of_week < 6], "new": days[-5:]}
    frame = pd.concat(pd.DataFrame({"date": x, "shop": k, "x": 1.0}) for k, x in shops.items())
    feed = streams.read(frame, id="shop")
    with pytest.warns(stoker.StokerWarning) as caught:
        assert set(streams.Windows(feed, 7, 1).column("id")) == {0}
    assert "1 of 3 series, such as 'closes', give no window" in str(caught[0].message)
    with pytest.warns(stoker.StokerWarning, match="too short"):
        assert set(streams.Windows(feed, 7, 1, max_gap="2D").column("id")) == {0, 1}
