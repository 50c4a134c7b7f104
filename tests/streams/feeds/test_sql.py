"""Tables in SQLite and in a real PostgreSQL server."""

import contextlib
import sqlite3
import traceback

import numpy as np
import pandas as pd
import psycopg
import pytest

import stoker
from stoker import streams
from stoker.streams.feeds import database
from tests.streams.postgres import PASSWORD
from tests.streams.support import ns


class Database:
    """Statements by the plain driver, each on a connection of its own."""

    def __init__(self, url, connect):
        self.url = url
        self._connect = connect

    def run(self, *statements):
        with contextlib.closing(self._connect()) as connection:
            for statement in statements:
                connection.execute(statement)
            connection.commit()

    def add(self, *rows):
        listed = ", ".join(f"('2024-01-01 00:00:{second:02}', {x})" for second, x in rows)
        self.run(f"INSERT INTO ticks (ts, x) VALUES {listed}")

    def feed(self, table="ticks", **options):
        return streams.sql(self.url, table, poll=0.005, **options)


@pytest.fixture
def pg(postgres):
    db = Database(postgres.url, lambda: psycopg.connect(postgres.url))
    db.run("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    db.run("CREATE TABLE ticks (ts timestamp, x double precision)")
    return db


@pytest.fixture
def lite(tmp_path):
    path = tmp_path / "ticks.db"
    db = Database(f"sqlite:///{path}", lambda: sqlite3.connect(path, timeout=30))
    db.run("CREATE TABLE ticks (ts timestamp, x double precision)")
    return db


@pytest.fixture(params=["lite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def pages_of_four_rows(monkeypatch):
    monkeypatch.setattr(database, "BLOCK_VALUES", 8)


def take(preprocessor, count):
    return [preprocessor.step(timeout=60).values.item() for _ in range(count)]


def test_equal_times_and_equal_rows_across_pages(db):
    rows = [(2, 9), *[(1, 7)] * 6, *((1, x) for x in range(5, 0, -1)), (0, "NULL"), (3, 1)]
    db.add(*rows)
    feed = db.feed()
    times, values = feed.load()
    assert (times - ns("2024-01-01")).tolist() == sorted(second * 10**9 for second, _ in rows)
    np.testing.assert_array_equal(values[:, 0], [np.nan, *[7] * 6, 5, 4, 3, 2, 1, 9, 1])
    assert feed.counts.duplicate == 10


def test_following_an_empty_table_and_ties_that_come_later(db):
    with streams.Preprocessor(db.feed(follow=True), 1) as preprocessor:
        assert preprocessor.step(timeout=0.05) is None
        db.add((1, 5), (1, 6))
        assert take(preprocessor, 2) == [5, 6]
        db.add((1, 5), (2, 8))
        assert take(preprocessor, 2) == [5, 8]
        assert preprocessor.step(timeout=0.05) is None


def test_late_rows_are_put_in_place_and_later_ones_are_counted(db):
    db.add((10, 10), (20, 20), (23, 23))
    feed = db.feed(follow=True, lateness="5s")
    with streams.Preprocessor(feed, 1) as preprocessor:
        assert take(preprocessor, 1) == [10]
        db.add((19, 19), (21, 21), (40, 40))
        assert take(preprocessor, 4) == [19, 20, 21, 23]
        db.add((22, 22))
        with pytest.warns(stoker.StokerWarning, match="inserted behind"):
            while not feed.counts.backward:
                assert preprocessor.step(timeout=0.05) is None
    assert (feed.counts.late, feed.counts.backward) == (2, 1)


def test_a_late_row_may_precede_the_first(db):
    db.add((10, 10))
    feed = db.feed(follow=True, lateness="5s")
    with streams.Preprocessor(feed, 1) as preprocessor:
        assert preprocessor.step(timeout=0.1) is None
        db.add((7, 7), (20, 20))
        assert take(preprocessor, 2) == [7, 10]


def test_a_view_and_a_key(db):
    db.run(
        "CREATE TABLE keyed (id integer PRIMARY KEY, ts bigint, x real)",
        "INSERT INTO keyed VALUES (2, 1700000000, 1), (1, 1700000000, 2), (3, 1600000000, 3)",
        "CREATE VIEW recent AS SELECT ts, x FROM keyed WHERE id < 3",
    )
    times, values = db.feed("keyed").load()
    assert (times[0], values.tolist()) == (16 * 10**17, [[3], [2], [1]])
    assert db.feed("recent").load()[1].tolist() == [[1], [2]]


def test_names_stay_names(db):
    table, time, field = 'a"; DROP TABLE ticks; --', "Order By", "50% :x ?"
    quoted = '"' + table.replace('"', '""') + '"'
    db.run(f'CREATE TABLE {quoted} ("{time}" date, "{field}" real)')
    db.run(f"INSERT INTO {quoted} VALUES ('2024-01-01', 1), ('2024-01-02', 2)")
    assert db.feed(table, time=time, fields=field).load()[1].tolist() == [[1], [2]]
    with pytest.raises(stoker.ConfigError, match="has no table 'ticks; DROP TABLE ticks'"):
        db.feed("ticks; DROP TABLE ticks")
    with pytest.raises(stoker.ConfigError, match=r"no column 'x \+ 1', only ts, x"):
        db.feed(fields="x + 1")
    assert db.feed().fields == ("x",)


def test_rows_without_a_time_are_refused(db):
    db.run("INSERT INTO ticks VALUES (NULL, 1)")
    with pytest.raises(stoker.DataError, match="'ts' is NULL"):
        db.feed()


def test_a_table_dropped_while_followed_is_an_error(db):
    with streams.Preprocessor(db.feed(follow=True), 1) as preprocessor:
        db.run("DROP TABLE ticks")
        with pytest.raises(stoker.DataError, match="ticks"):
            preprocessor.step(timeout=30)


def test_sqlite_text_that_does_not_sort_by_time_is_refused(lite):
    lite.run("INSERT INTO ticks VALUES ('31/01/2024', 1), ('01/02/2024', 2)")
    with pytest.raises(stoker.DataError, match="does not sort by time"):
        lite.feed().load()


def test_sqlite_by_path_with_mixed_types(lite, tmp_path):
    lite.run("INSERT INTO ticks VALUES (1700000000, 1), (1700000000.25, ''), (1700000001, 'n/a')")
    times, values = streams.sql(tmp_path / "ticks.db", "ticks").load()
    assert (times - 17 * 10**17).tolist() == [0, 250_000_000, 10**9]
    np.testing.assert_array_equal(values[:, 0], [1, np.nan, np.nan])


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(stoker.DataError, match="does not exist"):
        streams.sql(f"sqlite:///{tmp_path}/absent.db", "ticks")
    assert not list(tmp_path.iterdir())


def test_postgres_types_and_the_doubled_hour(pg):
    pg.run(
        "CREATE SCHEMA IF NOT EXISTS other",
        "CREATE TABLE other.zoned (ts timestamptz, price numeric)",
        "INSERT INTO other.zoned SELECT '2024-11-03 04:00Z'::timestamptz + n * interval '20 min',"
        " CASE WHEN n % 4 = 3 THEN 'NaN' ELSE 0.1 END FROM generate_series(0, 11) n",
    )
    times, values = pg.feed("zoned", schema="other").load()
    expected = pd.date_range("2024-11-03 04:00", periods=12, freq="20min", unit="ns")
    assert times.tolist() == expected.asi8.tolist()
    np.testing.assert_array_equal(values[:, 0], [0.1, 0.1, 0.1, np.nan] * 3)


def test_dropped_connections_lose_and_repeat_nothing(pg, postgres):
    drop = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )
    pg.add(*((x // 25, x) for x in range(60)))
    with streams.Preprocessor(pg.feed(follow=True), 1) as preprocessor:
        seen = take(preprocessor, 6)
        pg.run(drop)
        seen += take(preprocessor, 24)
        postgres.stop()
        try:
            while window := preprocessor.step(timeout=0.1):
                seen.append(window.values.item())
            assert len(seen) < 60
        finally:
            postgres.start()
        seen += take(preprocessor, 60 - len(seen))
        pg.run(drop)
        pg.add((2, 60), (3, 61))
        assert seen + take(preprocessor, 2) == list(range(62))
        assert preprocessor.step(timeout=0.05) is None


def test_a_server_that_stays_away_is_an_error(pg, postgres):
    with streams.Preprocessor(pg.feed(follow=True, retry=0.05), 1) as preprocessor:
        postgres.stop()
        try:
            with pytest.raises(stoker.DataError, match=r"after retry=0\.05 s") as caught:
                preprocessor.step(timeout=30)
        finally:
            postgres.start()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace(PASSWORD, PASSWORD + "x"),
        lambda url: url.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}x",
        lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"),
        lambda url: url.replace("://", ":/"),
        lambda url: url.replace("postgresql", "nosuchdatabase"),
        lambda url: url.replace("/postgres?", "/absent?"),
    ],
)
def test_passwords_stay_out_of_messages(pg, spoil):
    assert PASSWORD not in repr(pg.feed())
    with pytest.raises(stoker.StokerError) as caught:
        streams.sql(spoil(pg.url), "ticks")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_declared_types_choose_the_columns_of_an_empty_table(db):
    db.run("CREATE TABLE quotes (id int PRIMARY KEY, symbol text, made timestamp, x real)")
    with pytest.warns(stoker.StokerWarning, match="no numbers in 'symbol',"):
        feed = db.feed("quotes")
    db.run("INSERT INTO quotes VALUES (1, 'A', '2024-01-01 00:00:00', 2.5)")
    assert feed.fields == ("x",)
    assert [part.tolist() for part in feed.load()] == [[ns("2024-01-01")], [[2.5]]]


def test_the_key_may_be_the_time(lite):
    lite.run("CREATE TABLE steps (id int PRIMARY KEY, x real)", "INSERT INTO steps VALUES (7, 1)")
    assert lite.feed("steps", time="id", unit="ns").load()[0].tolist() == [7]


def test_local_times_that_the_table_sorts_into_one_another_are_warned_of(lite):
    rows = ", ".join(f"('2024-10-27 02:{minute}:00', 1)" for minute in ("00", "30") * 2)
    lite.run(f"INSERT INTO ticks VALUES ('2024-10-27 01:30:00', 1), {rows}")
    with pytest.warns(stoker.StokerWarning, match="passes may be mixed up"):
        lite.feed(tz="Europe/Rome").load()
