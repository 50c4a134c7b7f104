"""Orders, headers, footers, times and missing marks as exporters write them."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import stoker
from stoker import streams
from stoker.streams.feeds import csv_file
from tests.streams.support import HOUR, all_windows, nanoseconds, ns

HOURS = pd.date_range("2024-03-13 20:00", periods=30, freq="h", name="time")
FRAME = pd.DataFrame({"a": np.arange(30) + 0.5, "b": np.arange(30) * 2.25}, HOURS)
CLEAN = FRAME.to_csv()


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (path := tmp_path / "series.csv").write_text(text)
        return streams.read(path, **options)

    return read_text


def assert_is_the_frame(feed, fields=("a", "b")):
    times, values = feed.load()
    assert (feed.fields, times.tolist()) == (fields, nanoseconds(HOURS).tolist())
    assert np.array_equal(values, FRAME)


@pytest.mark.parametrize(
    "order",
    [
        np.arange(30)[::-1],
        np.random.default_rng(0).permutation(30),
        np.r_[24:30, 0:24],
        np.r_[0:20, 25:30, 20:25],
    ],
    ids=["newest first", "shuffled", "end first", "swapped"],
)
def test_a_table_that_is_largely_out_of_order_is_sorted(read, monkeypatch, order):
    monkeypatch.setattr(csv_file, "_READ_BYTES", 200)
    text = FRAME.iloc[order].to_csv()
    assert_is_the_frame(read(text))
    assert_is_the_frame(streams.read(FRAME.iloc[order]))
    assert [x.time for x in all_windows(read(text), 1)] == nanoseconds(HOURS).tolist()


@pytest.mark.parametrize("options", [{"backward": "drop"}, {"lateness": 0}, {"follow": True}])
def test_an_explicit_policy_keeps_its_meaning(read, options):
    with pytest.warns(stoker.StokerWarning, match="oldest first"):
        assert len(read(FRAME[::-1].to_csv(), **options).load()[0]) == 1
    with pytest.raises(stoker.DataError, match="goes backward"):
        read(FRAME[::-1].to_csv(), backward="error").load()


@pytest.mark.parametrize("row", [0, 10, 96])
def test_one_time_far_in_the_future_is_named_and_loses_no_rows(read, row):
    days = pd.date_range("2024-01-01", periods=100).strftime("%Y-%m-%d").tolist()
    days[row] = "2204-01-01"
    text = "date,x\n" + "".join(f"{day},1\n" for day in days)
    with pytest.warns(stoker.StokerWarning, match=f"row {row + 1} has the time 2204-01-01"):
        assert len(read(text).load()[0]) == 100
    with pytest.warns(stoker.StokerWarning, match="after a row at 2204-01-01"):
        read(text, follow=True).load()


@pytest.mark.parametrize(
    "footer",
    [
        "\na: air temperature\nb: wind speed, in m/s\n",
        "Total,450,978.75\n",
        "(30 rows)\n",
        "30 rows selected.\n",
        ',,\nSource: the office,,\n"Note: x, y",,\nGenerated 2024-04-01,,\n',
        "Exported at,2024-04-01\n" * 20,
    ],
)
def test_a_footer_is_no_data(read, monkeypatch, footer):
    assert_is_the_frame(read(CLEAN + footer))
    monkeypatch.setattr(csv_file, "_READ_BYTES", 200)
    assert_is_the_frame(read(CLEAN + footer))


def test_lines_without_a_time_are_never_lost_in_silence(read):
    with pytest.warns(stoker.StokerWarning, match="line 32 has no time"):
        assert_is_the_frame(read(CLEAN + "oops,1,2\n"))
    with pytest.raises(stoker.DataError, match="line 32, column 'time': 'Total'"):
        read(CLEAN + "Total,1,2\n2025-01-01,1,2\n")


@pytest.mark.parametrize(("rows", "mark"), [(1, ""), (12, "\ufeff")])
def test_joined_files_repeat_their_header(read, monkeypatch, rows, mark):
    monkeypatch.setattr(csv_file, "_READ_BYTES", 200)
    text = FRAME[:rows].to_csv() + mark + FRAME[rows:].to_csv()
    assert_is_the_frame(read(text))
    with pytest.raises(stoker.DataError, match="line 33, column 'a'"):
        read(text + "2025-01-01,oops,1\n").load()


def test_a_loggers_two_lines_below_the_names(read):
    head = '"TOA5","site","CR1000"\n"TIMESTAMP","a","b"\n"TS","V","C"\n"","Smp","Avg"\n'
    assert_is_the_frame(read(head + FRAME.to_csv(header=False)))


def test_an_id_is_the_same_however_its_accents_are_stored(read):
    text = "time,site,x\n2024-01-01,s\u00fcd,1\n2024-01-02,su\u0308d,2\n"
    assert read(text, id="site").load(ids=True)[2].tolist() == ["s\u00fcd"] * 2


def test_a_short_table_under_titles_and_over_a_legend(read):
    text = "Site,Rome\n\nwhen,a\n2024-01-01,1\n2024-01-02,2\na: temperature\n"
    assert read(text).load()[1].tolist() == [[1], [2]]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_columns_without_a_header_are_numbered(read, options):
    assert_is_the_frame(read(FRAME.to_csv(header=False, **options)), ("1", "2"))
    counted = FRAME.set_axis(nanoseconds(HOURS) // 10**6).to_csv(header=False, **options)
    assert_is_the_frame(read(counted), ("1", "2"))
    named = FRAME.reset_index().set_axis(["ACME"] * 30).to_csv(header=False, **options)
    assert_is_the_frame(read(named, id="0"), ("2", "3"))


@pytest.mark.parametrize(
    ("levels", "fields", "index_name"),
    [
        ([["Close", "High"], ["X"]], ("Close", "High"), "Date"),
        ([["Close", "High"], ["X"]], ("Close", "High"), None),
        ([["Close"], ["X", "Y"]], ("Close.X", "Close.Y"), "Date"),
    ],
)
def test_columns_of_two_levels(read, levels, fields, index_name):
    columns = pd.MultiIndex.from_product(levels, names=["Price", "Ticker"])
    frame = FRAME.set_axis(columns, axis=1).rename_axis(index_name)
    assert_is_the_frame(read(frame.to_csv()), fields)


def spelled(**columns):
    parts = {name: HOURS.strftime(form) for name, form in columns.items()}
    return pd.DataFrame(parts).join(FRAME.reset_index(drop=True)).to_csv(index=False)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"Date (MM/DD/YYYY)": "%m/%d/%Y", "Time (HH:MM)": "%H:%M"}, {}),
        ({"<DATE>": "%Y.%m.%d", "<TIME>": "%H:%M:%S"}, {}),
        ({"Date": "%Y%m%d", "Clock": "%I:%M %p"}, {}),
        ({"year": "%Y", "month": "%-m", "day": "%-d", "hour": "%-H"}, {}),
        ({"YEAR": "%Y", "MO": "%-m", "DY": "%-d", "HR": "%-H"}, {}),
        ({"Date": "%Y-%m-%d", "Hour": "%-H"}, {"time": ["Date", "Hour"]}),
    ],
)
def test_a_time_in_several_columns(read, columns, options):
    assert_is_the_frame(read(spelled(**columns), **options))


def test_a_columns_name_may_say_which_is_the_month_and_a_sunrise_is_no_clock(read):
    feed = read("Date (DD/MM/YYYY),rise,x\n01/02/2024,06:10,1\n02/02/2024,06:09,2\n", fields="x")
    assert feed.load()[0].tolist() == [ns("2024-02-01"), ns("2024-02-02")]


@pytest.mark.parametrize(
    ("day", "end", "options"),
    [
        ("%Y-%m-%d ", "24:00", {}),
        ("%Y-%m-%dT", "24:00:00Z", {}),
        ("%d.%m.%Y ", "24:00:00", {}),
        ("%m/%d/%Y ", "24:00", {"time_format": "%m/%d/%Y %H:%M"}),
    ],
)
def test_hours_counted_up_to_24(read, day, end, options):
    day = datetime.date(2024, 2, 29).strftime(day)
    text = f"time,x\n{day}{end.replace('24', '23')},1\n{day}{end},2\n"
    assert read(text, **options).load()[0].tolist() == [ns("2024-02-29 23:00"), ns("2024-03-01")]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.000Z", "%Y-%m-%d %H:%M:%S+00", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%dT%H%M%SZ",
        "%Y-%m-%d %H:%M:%S,000", "%Y/%m/%d %H:%M", "%d-%b-%Y %H:%M", "%d-%b-%y %H:%M",
        "%m/%d/%y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT", "%A, %B %d, %Y %H:%M",
        "%d/%b/%Y:%H:%M:%S +0000", "%d%b%Y:%H:%M:%S",
        "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d:%H%M", "%Y-%m-%d_%H-%M-%S", "%Y-%j %H",
        "%Y年%m月%d日 %H時", "%H:%M %d.%m.%Y", "%Y-%m-%d %Hh%M", "%Y%m%d %H%M%S",
    ],
)  # fmt: skip
def test_a_time_is_read_rightly_or_the_advice_works(read, form):
    try:
        feed = read(text := spelled(time=form))
    except stoker.DataError as error:
        assert "time_format" in str(error)
        named = re.search("time_format='(.+?)'", str(error))
        feed = read(text, time_format=named[1] if named else form)
    assert_is_the_frame(feed)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2023-10", "2024-01"], {}),
        (["Oct 2023", "January 2024"], {}),
        (["2023Q4", "2024-Q1"], {}),
        (["Q4 2023", "2024 Q1"], {}),
        (["2023-10-01/2023-10-07", "2024-01-01/2024-01-07"], {}),
        (["2023-10-01 00:00 - 2023-10-01 01:00", "2024-01-01T00:00Z/2024-01-01T01:00Z"], {}),
        (["Oct-23", "Jan-24"], {"time_format": "%b-%y"}),
        (["202310", "202401"], {"time_format": "%Y%m"}),
        (["2023M10", "2024M01"], {"time_format": "%YM%m"}),
        (["45200", "45292"], {"unit": "excel"}),
    ],
)
def test_months_and_quarters(read, cells, options):
    text = "period,x\n" + "".join(f"{cell},1\n" for cell in cells)
    if options:
        with pytest.raises(
            stoker.DataError, match='unit="excel"' if "unit" in options else "time_format"
        ):
            read(text)
    assert read(text, **options).load()[0].tolist() == [ns("2023-10-01"), ns("2024-01-01")]


@pytest.mark.parametrize(
    ("form", "days"), [("%G-W%V", ["01-01", "03-04"]), ("%Y-W%U", ["01-07", "03-10"])]
)
def test_a_week_is_its_first_day(read, form, days):
    text = "week,x\n2024-W01,1\n2024-W10,2\n"
    with pytest.raises(stoker.DataError, match="time_format"):
        read(text)
    assert read(text, time_format=form).load()[0].tolist() == [ns(f"2024-{x}") for x in days]


@pytest.mark.parametrize(
    "form",
    [
        "%a %b %d %H:%M:%S %z %Y",
        "%a %b %d %Y %H:%M:%S GMT%z (Eastern Time)",
        "%Y-%m-%dT%H:%M%z[America/New_York]",
    ],
)
def test_an_offset_counts_wherever_it_stands(read, form):
    local = HOURS.tz_localize("UTC").tz_convert("America/New_York").strftime(form)
    assert_is_the_frame(read(FRAME.set_axis(local).to_csv(), tz="Asia/Tokyo"))


@pytest.mark.parametrize("tz", ["America/Chicago", "Europe/Rome", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M %Z", "%m/%d/%Y %I:%M:%S %p %Z", "%a %b %d %H:%M:%S %Z %Y"]
)
def test_a_zones_short_name_needs_the_zone_and_tells_the_doubled_hour_apart(read, tz, form):
    times = pd.to_datetime(["2024-10-27 01:30", "2024-11-03 07:30", "2024-11-13 00:00"], utc=True)
    text = pd.DataFrame({"x": 1}, times.tz_convert(tz).strftime(form).rename("time")).to_csv()
    with pytest.raises(stoker.DataError, match="short name of a zone"):
        read(text)
    assert read(text, tz=tz).load()[0].tolist() == nanoseconds(times).tolist()


def test_a_spreadsheets_days_are_on_the_local_clock_and_keep_milliseconds(read):
    feed = read("date;x\n45292,041666667;1\n45292,5;2\n", unit="excel", tz="Europe/Rome")
    assert feed.load()[0].tolist() == [ns("2024-01-01 00:00"), ns("2024-01-01 11:00")]


@pytest.mark.parametrize(
    ("unit", "time"),
    [
        ("s", 1_700_000_001),
        ("s", 1_700_000_001.0),
        ("ms", [1_700_000_001_000]),
        ("excel", 45244.925937500),
    ],
)
def test_a_push_takes_numbers_in_its_unit(unit, time):
    feed = streams.Push("x", unit=unit)
    feed.push(time, 1)
    assert feed.load()[0].tolist() == [ns("2023-11-14 22:13:21")]


def test_a_push_warns_of_a_count_that_is_not_in_nanoseconds():
    with pytest.warns(stoker.StokerWarning, match='2023-11-14.*unit="ms"'):
        streams.Push("x").push(1_700_000_000_000, 1)
    streams.Push("x", unit="ns").push(1_700_000_000_000, 1)


def test_a_logger_without_summer_time_is_read_in_winter_time(read):
    text = "time,x\n" + "".join(f"2004-03-28 0{hour}:00,1\n" for hour in range(5))
    with pytest.warns(stoker.StokerWarning, match="pass tz='Etc/GMT-1'"):
        times = read(text, tz="Europe/Rome").load()[0]
    assert times.tolist() == read(text, tz="Etc/GMT-1").load()[0].tolist()
    assert times.tolist() == [ns("2004-03-27 23:00") + HOUR * n for n in range(5)]


def test_every_mark_that_pandas_takes_for_missing(read):
    marks = sorted(pd._libs.parsers.STR_NA_VALUES | {"\\N", "#DIV/0!", "NaT", "--"})
    lines = (f"{time},{mark},{mark}" for time, mark in zip(HOURS, marks, strict=False))
    values = read("\n".join(["time,a,b", *lines, "2025-01-01,1.5,True"])).load()[1]
    np.testing.assert_array_equal(values, [[np.nan] * 2] * len(marks) + [[1.5, 1]])


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, -999], "Int64"),
        pd.array([True, None, None], "boolean"),
        pd.array([1, None, -999.9], "Float32"),
        np.array([1, np.nan, -999.9], "f4"),
        np.array([1, pd.NA, "?"], object),
        np.array(["1", None, "-999.90"], object),
        pd.Categorical([1, None, -999]),
        pd.Categorical(["1", "n/a", "?"]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_missing_values_in_any_type_of_column(column):
    feed = streams.read(pd.DataFrame({"x": column}, HOURS[:3]), missing=[-999, -999.9, "?"])
    np.testing.assert_array_equal(feed.load()[1][:, 0], [1, np.nan, np.nan])


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        FRAME.rename_axis(None),
        FRAME.to_period("h"),
        FRAME.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        FRAME.reset_index().set_axis(np.arange(30) * 7),
        FRAME.set_axis(HOURS.astype(str)),
        FRAME.set_axis(HOURS - pd.Timestamp(0)),
        pa.concat_tables([pa.table(FRAME[:9].reset_index()), pa.table(FRAME[9:].reset_index())]),
    ],
    ids=range(8),
)
def test_tables_in_memory(table):
    assert_is_the_frame(streams.read(table))


def test_the_real_files_whose_clock_and_gaps_misled(shared_data):
    path = shared_data / "series" / "AirQualityUCI.csv"
    with pytest.warns(stoker.StokerWarning, match="winter time"):
        feed = streams.read(path, ["Date", "Time"], missing=-200, dayfirst=True, tz="Europe/Rome")
    assert set(np.diff(feed.load()[0])) == {HOUR}
    feed = streams.read(shared_data / "series" / "ambient_temperature_system_failure.csv")
    with pytest.warns(stoker.StokerWarning, match="too short"):
        assert len(streams.Windows(feed, 96)) == len(all_windows(feed, 96)) == 6315


@pytest.mark.parametrize("name", ["time", "ts", "event_time"])
@pytest.mark.parametrize("kind", ["csv", "frame", "partitions", "sql"])
def test_a_column_of_days_does_not_hide_the_whole_times(tmp_path, read, name, kind):
    frame = FRAME.assign(date=HOURS.date).rename_axis(name).reset_index()
    if kind == "partitions":
        frame.to_parquet(tmp_path, partition_cols=["date"])
    if kind == "csv":
        feed = read(frame.to_csv(index=False), fields=["a", "b"])
    elif kind == "sql":
        frame.to_sql("t", url := f"sqlite:///{tmp_path}/t.db", index=False)
        feed = streams.sql(url, "t", fields=["a", "b"])
    else:
        feed = streams.read(frame if kind == "frame" else tmp_path, fields=["a", "b"])
    assert_is_the_frame(feed)


@pytest.mark.parametrize(("name", "step"), [("date", "h"), ("timestamp", "D")])
def test_a_time_that_is_whole_does_not_give_way(name, step):
    times = pd.date_range("2024-01-01", periods=3, freq=step).repeat(2)
    frame = pd.DataFrame({name: times, "load_time": times + pd.to_timedelta(range(6), "s"), "x": 1})
    assert streams.read(frame, fields="x").load()[0].tolist() == nanoseconds(times).tolist()


def test_a_time_of_day_may_have_a_dummy_date_but_no_real_one():
    frame = FRAME.assign(date=HOURS.date, time=pd.to_datetime(HOURS.strftime("%H"), format="%H"))
    assert_is_the_frame(streams.read(frame))
    with pytest.raises(stoker.DataError, match="date of its own"):
        streams.read(frame.assign(time=HOURS), time=["date", "time"]).load()


def test_an_index_may_repeat_a_column():
    assert_is_the_frame(streams.read(FRAME.reset_index().set_index("time", drop=False)))
