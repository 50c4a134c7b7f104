"""`after=`: a server goes on as if it had never stopped, and reads little to do so."""

import contextlib
import sqlite3

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stoker
from stoker import streams
from stoker.streams.feeds import database
from tests.streams.support import (
    HOUR,
    all_windows,
    assert_same_windows,
    by_key,
    long_table,
    nanoseconds,
    ns,
    pushed,
)

CHAINS = [
    [streams.Diff(2), streams.ZScore()],
    [streams.Fill()],
    [streams.Fill(limit=3), streams.EMA(2, history=2)],
]


def to_sqlite(frame, path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        frame.to_sql("t", connection, index=False, if_exists="append")
    return path


@pytest.fixture
def postgres_url(postgres):
    return postgres.url.replace(":", "+psycopg:", 1)


def run(url, *statements):
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


@pytest.fixture(scope="module")
def feeds(tmp_path_factory):
    """One series ends early, one starts late, and a field is missing for long."""
    frame = long_table(hours=50, missing=0.3)
    frame = frame.query(
        "(id != 'c' or time < '2024-03-01 22:00') and (id != 'd' or time > '2024-03-02 05:00')"
    )
    frame = frame.assign(y=frame["y"].where(frame["time"] < "2024-03-01 12:00"))
    path = to_sqlite(frame, tmp_path_factory.mktemp("restart") / "t.db")
    table = streams.sql(path, "t", fields=["x", "y"], id="id")
    one, other = (streams.sql(path, "t", fields="x", where={"id": id}) for id in "ab")
    return {
        "table": table,
        "frame": streams.read(frame, fields=["x", "y"], id="id"),
        "late": streams.sql(path, "t", fields=["x", "y"], id="id", lateness="3h"),
        "bars": streams.resample(table, "2h", "mean"),
        "one": one,
        "grid": streams.align([one, other], every="90min", tolerance="1h", gaps="nan"),
        "aligned": streams.align([one, other], tolerance="1h"),
    }


@pytest.mark.parametrize("kind", ["table", "frame", "late", "bars", "one", "grid", "aligned"])
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    stages=st.sampled_from(CHAINS),
    block=st.sampled_from([1, 1, 3]),
    max_gap=st.sampled_from([None, "150min"]),
    share=st.floats(0.02, 1),
)
def test_a_restart_gives_the_rest_of_an_unbroken_run(
    feeds, monkeypatch, kind, stages, block, max_gap, share
):
    monkeypatch.setattr(database, "BLOCK_VALUES", 200)
    options = {"stages": stages, "block": block, "max_gap": max_gap}
    unbroken = all_windows(feeds[kind], 3, **options)
    unbroken.sort(key=lambda window: window.time)
    done = int(share * (len(unbroken) - 1))
    after = {window.id: window.time for window in unbroken[:done]}
    rest = all_windows(feeds[kind], 3, after=after, **options)
    assert_same_windows(by_key(rest), by_key(unbroken[done:]))
    if block == 1:
        time = unbroken[done].time - HOUR // 3
        rest = all_windows(feeds[kind], 3, after=pd.Timestamp(time), **options)
        assert_same_windows(by_key(rest), by_key(x for x in unbroken if x.time > time))


@pytest.mark.parametrize("kind", ["table", "frame"])
def test_each_id_goes_on_after_its_own_time_and_an_unnamed_one_from_its_start(feeds, kind):
    after = {"a": ns("2024-03-02 12:00"), "c": ns("2024-03-01 15:00"), "gone": 0}
    expected = [x for x in all_windows(feeds[kind], 3) if x.time > after.get(x.id, 0)]
    assert {x.id for x in expected} == set("abcd")
    assert_same_windows(by_key(all_windows(feeds[kind], 3, after=after)), by_key(expected))


SPELLINGS = {
    "text": (lambda times: times.strftime("%Y-%m-%d %H:%M:%S"), {}),
    "zoned text": (lambda times: times.strftime("%Y-%m-%dT%H:%M:%S+00:00"), {}),
    "local text": (
        lambda times: times.tz_convert("Asia/Tokyo").strftime("%Y-%m-%d %H:%M"),
        {"tz": "Asia/Tokyo"},
    ),
    "milliseconds": (lambda times: nanoseconds(times) // 10**6, {}),
    "seconds": (lambda times: nanoseconds(times) / 1e9, {}),
    "days": (lambda times: nanoseconds(times) / 864e11 + 25569, {"unit": "excel"}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_only_the_needed_rows_are_read_however_times_are_stored(tmp_path, spelling):
    spell, options = SPELLINGS[spelling]
    times = pd.to_datetime(ns("2020-01-01") + np.arange(2000) ** 2 * 60 * 10**9, utc=True)
    path = to_sqlite(pd.DataFrame({"ts": spell(times), "x": range(2000)}), tmp_path / "t.db")
    feed = streams.sql(path, "t", **options)
    served = all_windows(feed, 5, after=times[1990], max_gap=None)
    assert [window.values[0, 0] for window in served] == list(range(1987, 1996))
    assert feed.counts.rows < 25


@pytest.mark.parametrize(
    ("time", "id"),
    [("timestamptz", "md5(k::text)::uuid"), ("timestamp", "k"), ("date", "'s' || k")],
)
def test_only_the_needed_rows_are_read_from_postgres(postgres_url, time, id):
    run(
        postgres_url,
        "DROP TABLE IF EXISTS restarted",
        f"""CREATE TABLE restarted AS
            SELECT ('2020-01-01 12:00'::timestamp + n * interval '1 day')::{time} AS ts,
                {id} AS s, k / 2 AS t, n AS x
            FROM generate_series(0, 999) n, generate_series(1, 3) k""",
    )
    feed = streams.sql(postgres_url, "restarted", id=["s", "t"])
    ((first, *_), _) = feed.load()
    served = all_windows(feed, 5, after=int(first) + 995 * 24 * HOUR + HOUR * 2, max_gap="2D")
    assert sorted(window.values[0, 0] for window in served) == sorted([992, 993, 994, 995] * 3)
    assert feed.counts.rows < 50
    after = {window.id: window.time for window in served[:4]}
    assert by_key(all_windows(feed, 5, after=after)).keys() == by_key(served[4:]).keys()
    assert feed.counts.rows < 400


@pytest.mark.parametrize("kind", ["table", "file", "push"])
def test_latest_gives_only_the_windows_of_rows_to_come(tmp_path, kind):
    times = pd.date_range("2024-01-01", periods=4, freq="h").repeat(2)
    frame, path = pd.DataFrame({"time": times, "id": ["a", "b"] * 4, "x": range(8)}), tmp_path / "t"
    feed = streams.Push("x")

    def write(rows):
        if kind == "push":
            feed.push(rows["time"], rows["x"], id=rows["id"])
        elif kind == "table":
            to_sqlite(rows, path)
        else:
            rows.to_csv(path, mode="a", header=not path.exists(), index=False)

    write(frame[:5])
    options = {"id": "id", "follow": True, "poll": 0.005}
    if kind != "push":
        feed = (
            streams.read(path, **options) if kind == "file" else streams.sql(path, "t", **options)
        )
    with streams.Preprocessor(feed, 3, after="latest") as live:
        write(frame[5:])
        served = [live.step(60).values[0].tolist() for _ in range(3)]
        assert sorted(served) == [[1, 3, 5], [2, 4, 6], [3, 5, 7]]
        assert live.step(0.02) is None


def test_latest_leaves_the_open_bar_to_come():
    feed = streams.Push("x")
    feed.push([0, 10, 20], [1, 2, 3])
    with streams.Preprocessor(streams.resample(feed, 10, "sum"), 2, after="latest") as live:
        feed.push([25, 30], [1, 1])
        assert live.step(0).values.tolist() == [[2, 4]]
        assert live.step(0) is None


def test_a_table_closes_the_bars_and_frees_the_held_rows_of_a_quiet_series(tmp_path):
    rows = {"ts": np.array([0, 1, 30, 40]) + 1_700_000_000, "id": list("abbb"), "x": 1}
    path = to_sqlite(pd.DataFrame(rows), tmp_path / "t.db")
    ticks = streams.sql(path, "t", id="id", follow=True, lateness="5s")
    with streams.Preprocessor(streams.resample(ticks, "10s", "sum"), 1) as live:
        assert {live.step(60).id for _ in range(4)} == {"a", "b"}


def test_ids_that_the_database_pads_go_on_after_their_own_times(postgres_url):
    run(
        postgres_url,
        """CREATE TABLE padded AS SELECT 1700000000 + n AS ts, s::char(4) AS s, n AS x
            FROM (VALUES ('a', 9), ('b', 5)) v(s, last), generate_series(0, last) n""",
    )
    after = {"a   ": "2023-11-14 22:13:28", "b": "2023-11-14 22:13:24"}
    served = all_windows(streams.sql(postgres_url, "padded", id="s"), 2, after=after)
    assert sorted((x.id, *x.values[0]) for x in served) == [("a", 8, 9), ("b", 4, 5)]


@pytest.mark.parametrize("after", [1_700_000_000_000, {None: 1_700_000_000_000}])
def test_a_place_that_is_not_in_nanoseconds_is_warned_of(after):
    with pytest.warns(stoker.StokerWarning, match="in 1970; for 2023.* by 1_000_000$"):
        streams.Preprocessor(pushed([1]), 1, after=after).close()


def test_bad_places_are_refused():
    with pytest.raises(stoker.StokerError, match="after"):
        streams.Preprocessor(pushed([1]), 1, after="soon")
    with pytest.raises(stoker.ConfigError, match="needs id="):
        streams.Preprocessor(pushed([1]), 1, after={"a": 1})
