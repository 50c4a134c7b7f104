"""CSV and Parquet files, as people save them."""

import datetime
import decimal
import gzip
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stoker
from stoker import streams
from stoker.streams.feeds import csv_file
from tests.streams.support import HOUR, ns, walk, write_csv

CLEAN = "date,a,b\n2024-03-12 18:00,1234.5,-2\n2024-03-13 07:30,0.25,\n"
TIMES = [ns("2024-03-12 18:00"), ns("2024-03-13 07:30")]
VALUES = [[1234.5, -2], [0.25, np.nan]]


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "series.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return streams.read(path, **options)

    return read_text


@pytest.fixture
def read_times(read):
    return lambda *times, **options: (
        read("when;x\n" + "".join(f"{time};1\n" for time in times), **options).load()[0].tolist()
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\N{BYTE ORDER MARK}" + CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        "Sensors, north wing\nDate,2024-04-01\n\n" + CLEAN,
        CLEAN.replace("b\n", "b\nUTC,kW,mm\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n# checked\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("-2\n", "-2,\n").replace("0.25,", "0.25,N/A,"),
        ",a,b,DATE \n0,1234.5,-2,2024-03-12T18:00Z\n1,.25,nan,2024-03-13T08:30+01:00\n",
        "Date;Time;a;b\n12/03/2024;18.00.00;1234,5;-2\n13/03/2024;07.30.00;0,25;\n",
        "date,a,b\n3/12/24 6:00 PM,1234.5,-2\n3/13/24 7:30 AM,2.5e-1,\n",
        'date,a,b\n"March 12, 2024 18:00",1234.5,-2\n13 Mar 2024 07:30,0.25,\n',
        f"ts,a,b\n{TIMES[0] // 10**6},1234.5,-2\n{TIMES[1] // 10**6},0.25,\n",
    ],
)
def test_spellings_of_one_table(read, text):
    feed = read(text)
    times, values = feed.load()
    assert (feed.fields, times.tolist()) == (("a", "b"), TIMES)
    np.testing.assert_array_equal(values, VALUES)


def test_arguments_say_what_cannot_be_known(read):
    text = "Zeit;Größe;Notiz\n01.02.2024 01:00;1.234;x\n"
    text += "02.02.2024 01:00;-200;y\n03.02.2024 01:00;?;z\n"
    options = {"dayfirst": True, "decimal": ",", "missing": [-200, "?"], "tz": "Europe/Berlin"}
    times, values = read(text.encode("utf-16"), fields="größe", encoding="utf-16", **options).load()
    assert times[0] == ns("2024-02-01")
    np.testing.assert_array_equal(values[:, 0], [1234, np.nan, np.nan])


def test_a_compressed_file(tmp_path):
    (tmp_path / "series.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert streams.read(tmp_path / "series.csv.gz").load()[0].tolist() == TIMES


def test_a_text_column_is_left_out_with_a_warning(read):
    text = 'date,note,a\n2024-01-01,"two\nlines",1\n2024-01-02,5" pipe,2\n'
    with pytest.warns(stoker.StokerWarning, match="no numbers in 'note'"):
        assert read(text).load()[1].tolist() == [[1], [2]]


def test_an_ambiguous_day_and_month_is_never_guessed(read_times):
    with pytest.raises(stoker.DataError, match=r"line 3.*'01/02/2024'.*dayfirst=True"):
        read_times("01/01/2024", "01/02/2024")
    with pytest.raises(stoker.DataError, match="dayfirst=True"):
        read_times("24/03/10")
    assert read_times("01/02/2024", dayfirst=False) == [ns("2024-01-02")]
    assert read_times("01/02/2024", "13/02/2024")[0] == ns("2024-02-01")
    assert read_times("24/03/10", time_format="%y/%m/%d") == [ns("2024-03-10")]


@pytest.mark.parametrize(
    "date", ["Thu 01/02/2024", "10:00 01/02/2024", "01 02 2024", "2024-13-02", "2024020110"]
)
def test_no_other_spelling_of_a_date_is_guessed_either(read, date):
    with pytest.raises(stoker.DataError, match=r"line 2.*time_format"):
        read(f"time,x\n{date},1\n")


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-01 11:00:00 GMT+0100",
        "2024-01-01 11:00 UTC+1",
        "1 Jan 2024 04:30 UTC-05:30",
        "Mon Jan 01 10:00:00 UTC 2024",
        "2024/1/1 7:00 PM",
    ],
)
def test_a_zone_in_the_text_counts_as_people_mean_it(read, time):
    assert read(f"time,x\n{time},1\n", tz="Asia/Tokyo").load()[0] == [ns("2024-01-01 10:00")]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_times_that_are_floats_are_the_same_in_every_format(tmp_path, suffix):
    frame = pd.DataFrame({"time": [0, 1e-5, 0.3, 1700000000.1], "x": 1})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"series.{suffix}")
    times, _ = streams.read(path, unit="s").load()
    assert times.tolist() == [0, 10_000, 300_000_000, 1_700_000_000_100_000_000]


def test_what_is_no_file_of_rows_is_sent_elsewhere(read):
    with pytest.raises(stoker.ConfigError, match="SQLite database"):
        read(b"SQLite format 3\0" + bytes(range(256)))
    with pytest.raises(stoker.ConfigError, match="not a list"):
        streams.read([1, 2])
    with pytest.raises(stoker.ConfigError, match=r"is JSON.*pandas\.read_json"):
        read('{"time": "2024-01-01", "x": 1}\n{"time": "2024-01-02", "x": 2}\n')
    with pytest.raises(stoker.ConfigError, match="workbook"):
        read(b"PK\3\4" + bytes(range(256)))
    with pytest.raises(stoker.ConfigError, match="not a URL") as refusal:
        streams.read("postgresql://user:secret@/name")
    assert "secret" not in str(refusal.value)


def test_counts_since_1970_keep_every_nanosecond(read_times):
    assert read_times("1700000000.123456789") == [1700000000123456789]
    assert read_times("1700000000123456789") == [1700000000123456789]
    assert read_times(-1.5, 2, unit="ms") == [-1_500_000, 2_000_000]
    assert read_times(20240131) == [ns("2024-01-31")]


@pytest.mark.parametrize("step", ["1h", "20min"])
def test_local_times_through_the_doubled_hour(read_times, monkeypatch, step):
    monkeypatch.setattr(csv_file, "_READ_BYTES", 64)
    local = pd.date_range(
        "2024-11-02 23:00", periods=14, freq=step, tz="America/New_York", unit="ns"
    )
    assert read_times(*local.tz_localize(None), tz="America/New_York") == local.asi8.tolist()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no header line"),
        (CLEAN, {"time": "stamp"}, "time: .* no column 'stamp', only date, a, b"),
        (CLEAN, {"fields": ["a", "c"]}, "fields: .* no column 'c'"),
        (CLEAN, {"fields": ["date"]}, "time cannot be a field"),
        (CLEAN.replace("a,b", "a,a"), {}, "more than one column called 'a'"),
        ("Title\n\n" + CLEAN + "\n2024-03-14,oops,1\n", {}, "line 7, column 'a': 'oops' is no num"),
        (CLEAN + "2024-03-14,1\n", {}, "line 4 has 2 cells instead of 3"),
        (CLEAN + ",1,2\n", {}, "line 4, column 'date': an empty cell is no time"),
        (CLEAN + "2024-02-30,1,2\n", {}, "line 4.*'2024-02-30' is no time"),
        (CLEAN + "9999-12-31,1,2\n", {}, "outside the years"),
        ("time,a\n18:00:00,1\n", {}, "'18:00:00' is no date"),
        ("time,a\n7,1\n", {}, 'pass unit="s"'),
        ("time,a\n1700000000000,1\n", {"unit": "s"}, "outside the years"),
        ("date,a\n13/01/2024,1\n01/14/2024,1\n", {}, "line 3.*cannot have the day first"),
        ("date,a\n2024-03-10 02:30,1\n", {"tz": "America/New_York"}, "does not exist in America"),
        ("date;a\n2024-01-01;1.234\n", {}, "decimals or thousands; pass decimal="),
        ('date,a\n2024-01-01,"1,234"\n', {}, "decimals or thousands"),
        ("date;a\n2024-01-01;1,5\n2024-01-02;2.5\n", {}, "'2.5' is no number with decimal=','"),
        ("date,größe\n2024-01-01,1\n".encode("cp1252"), {}, "encoding="),
        (b"PAR1 and nothing more", {}, "cannot be read as Parquet"),
        (CLEAN, {"encoding": "klingon"}, "is unknown"),
        (CLEAN, {"poll": 0}, "poll must be"),
    ],
)
def test_bad_files_are_refused_on_opening(read, text, options, message):
    with pytest.raises(stoker.StokerError, match=message):
        read(text, **options)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(stoker.DataError, match="does not exist"):
        streams.read(tmp_path / "absent.csv")
    with pytest.raises(stoker.DataError, match="is no file"):
        streams.read(tmp_path)


def test_a_late_bad_line_is_named_after_the_good_rows_and_stays_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "_READ_BYTES", 997)
    times, values = walk(200, 2)
    path = write_csv(tmp_path / "long.csv", times, values)
    np.testing.assert_array_equal(streams.read(path).load()[1], values)
    with path.open("a") as file:
        file.write("2030-01-01,1,x\n")
    with streams.Preprocessor(streams.read(path), 1) as preprocessor:
        assert preprocessor.step().time == times[0]
        for _ in range(2):
            with pytest.raises(stoker.DataError, match=r"long\.csv, line 202, column 'f1'"):
                list(preprocessor)


def test_a_followed_file_never_gives_half_a_line(tmp_path):
    path = tmp_path / "live.csv"
    path.write_text("time,x,note\n")
    feed = streams.read(path, fields="x", follow=True, poll=0.002)
    pieces = [b"2024-01-01,12", b'34,"caf\xc3', b"\xa9\nau", b' lait"']
    with streams.Preprocessor(feed, 1) as preprocessor, path.open("ab", buffering=0) as file:
        for piece in pieces:
            file.write(piece)
            assert preprocessor.step(timeout=0.03) is None
        file.write(b"\n2024-01-02,5")
        assert preprocessor.step(timeout=30).values.item() == 1234
        assert feed.load()[1].tolist() == [[1234]]


@pytest.mark.parametrize("change", ["truncate", "replace"])
def test_a_followed_file_that_is_rewritten_is_an_error(read, tmp_path, change):
    with streams.Preprocessor(read(CLEAN, follow=True, poll=0.002), 2) as preprocessor:
        preprocessor.step()
        if change == "truncate":
            (tmp_path / "series.csv").write_text("")
        else:
            (tmp_path / "new").write_text(CLEAN * 2)
            (tmp_path / "new").replace(tmp_path / "series.csv")
        with pytest.raises(stoker.DataError, match="truncated or replaced"):
            preprocessor.step(timeout=30)


def test_reading_ahead_is_bounded_and_waiting_is_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "_READ_BYTES", 500)
    feed = streams.read(write_csv(tmp_path / "long.csv", *walk(300, 1)), follow=True, poll=60)
    reads, read_bytes = [], csv_file.CsvFile._bytes

    def counted(file, live):
        for data in read_bytes(file, live):
            reads.append(data)
            yield data

    monkeypatch.setattr(csv_file.CsvFile, "_bytes", counted)
    with streams.Preprocessor(feed, 1) as preprocessor:
        preprocessor.step()
        time.sleep(0.1)
        assert len(reads) <= 3
        assert all(preprocessor.step() for _ in range(299))
        assert preprocessor.step(timeout=0.1) is None
    assert reads.count(b"") <= 1


def test_parquet_from_pandas_in_several_blocks(tmp_path):
    times, values = walk(3000, 100)
    index = pd.to_datetime(times, utc=True).tz_convert("Asia/Tokyo").rename("stamp")
    pd.DataFrame(values, index).add_prefix("f").to_parquet(tmp_path / "wide", row_group_size=700)
    loaded = streams.read(tmp_path / "wide").load()
    np.testing.assert_array_equal(loaded[0], times)
    np.testing.assert_array_equal(loaded[1], values)
    with pytest.raises(stoker.ConfigError, match="follow=True needs CSV"):
        streams.read(tmp_path / "wide", follow=True)


def test_parquet_with_an_unnamed_time_index(tmp_path):
    pd.DataFrame({"x": [1.0, 2.0]}, pd.to_datetime(TIMES)).to_parquet(tmp_path / "frame.parquet")
    feed = streams.read(tmp_path / "frame.parquet")
    assert (feed.fields, feed.load()[0].tolist()) == (("x",), TIMES)


def test_parquet_types(tmp_path):
    columns = {
        "date": [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)],
        "time": [datetime.time(1), datetime.time(2)],
        "count": pa.array([2**60, None]),
        "price": [decimal.Decimal("0.10"), decimal.Decimal("2.30")],
        "open": [True, False],
    }
    pq.write_table(pa.table(columns), tmp_path / "types.parquet")
    times, values = streams.read(tmp_path / "types.parquet").load()
    assert times.tolist() == [ns("2024-01-01") + HOUR, ns("2024-01-02") + 2 * HOUR]
    np.testing.assert_array_equal(values, [[2**60, 0.1, 1], [np.nan, 2.3, 0]])


@pytest.mark.parametrize("name", ["ETTh1", "ambient_temperature", "yahoofinance"])
def test_real_files_equal_pandas(shared_data, name):
    (path,) = (shared_data / "series").glob(f"{name}*")
    # pandas 2 rounds some numbers wrongly, so Python reads them.
    frame = pd.read_csv(path, index_col=0, dtype=str).map(float)
    frame.index = pd.to_datetime(frame.index)
    feed = streams.read(path)
    times, values = feed.load()
    assert feed.fields == tuple(frame.columns)
    np.testing.assert_array_equal(times, frame.index.as_unit("ns").asi8)
    np.testing.assert_array_equal(values, frame.to_numpy())


def test_the_real_file_with_semicolons_and_decimal_commas(shared_data):
    path = shared_data / "series" / "AirQualityUCI.csv"
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=-200).dropna(how="all")
    stamps = pd.to_datetime(frame["Date"] + frame["Time"], format="%d/%m/%Y%H.%M.%S")
    times, values = streams.read(path, time=["Date", "Time"], missing=-200).load()
    np.testing.assert_array_equal(times, stamps.dt.as_unit("ns").astype("int64"))
    np.testing.assert_allclose(values, frame.iloc[:, 2:15], rtol=1e-15)


def test_the_real_file_that_repeats_an_hour(shared_data):
    path = shared_data / "series" / "machine_temperature_system_failure.csv"
    feed = streams.read(path)
    with pytest.warns(stoker.StokerWarning, match="backward, to 2014-01-07T02:00:00Z"):
        feed.load()
    assert (feed.counts.rows, feed.counts.backward, feed.counts.duplicate) == (22_684, 11, 1)
    tidy = streams.read(path, lateness="1h", duplicates="last")
    expected = pd.read_csv(path).drop_duplicates("timestamp", keep="last").sort_values("timestamp")
    np.testing.assert_allclose(tidy.load()[1][:, 0], expected["value"], rtol=1e-15)


@pytest.mark.parametrize("last", ["2024-01-03 06:00Z", "Jan 3 2024 06:00"])
def test_a_time_without_a_zone_does_not_take_that_of_the_row_before(tmp_path, last):
    path = tmp_path / "series.csv"
    path.write_text(f"date,a\n2024-01-01T02:00+02:00,1\n2024-01-02T05:00,2\n{last},3\n")
    expected = ["2024-01-01 00:00", "2024-01-02 05:00", "2024-01-03 06:00"]
    assert streams.read(path).load()[0].tolist() == [ns(x) for x in expected]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["#N/A", "$1,242.53 ", "-$3.00", "($4.50)", " $-   "], [np.nan, 1242.53, -3, -4.5, 0]),
        ([" $(4.50)", "$-2", "$ 7"], [-4.5, -2, 7]),
        (["1.242,53\N{NO-BREAK SPACE}€", "-3,00 €", "", "(3,50 €)"], [1242.53, -3, np.nan, -3.5]),
        (["R$ 1,5", "R$ 2"], [1.5, 2]),
        (["15%", "-", "-2.5 %", "100%"], [0.15, np.nan, -0.025, 1]),
    ],
)
def test_money_and_percentages_are_read_when_named(read, cells, values, monkeypatch):
    monkeypatch.setattr(csv_file, "_READ_BYTES", 29)
    text = "date;a;b\n" + "".join(f"2024-01-0{k + 1};{x};1\n" for k, x in enumerate(cells))
    np.testing.assert_array_equal(read(text, fields="a").load()[1][:, 0], values)
    monkeypatch.undo()
    with pytest.warns(stoker.StokerWarning, match=r"percentages in \['a'\], name them in fields="):
        assert read(text).fields == ("b",)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$1", "2 €"], r"line 3.*'2 €' is no number in \$"),
        (["$1", "A$2"], r"'A\$2' is no number in \$"),
        (["5%", "5"], "'5' is no number in %"),
        (["5", "5%"], "'5%' is no number"),
        (["$1,234", "$5"], "decimals or thousands"),
        (["$1", "$"], "line 3.*is no number"),
        (["$1", "1$2"], "line 3.*is no number"),
        (["mall", "street"], "'mall' is no number; .* categories"),
    ],
)
def test_values_that_are_not_on_one_scale_are_refused(read, cells, message):
    text = "date;a\n" + "".join(f"2024-01-0{k + 1};{x}\n" for k, x in enumerate(cells))
    with pytest.raises(stoker.DataError, match=message):
        read(text, fields="a").load()


@pytest.mark.parametrize("cells", [("5%", "5"), ("5", "5%"), ("$5", "5 €"), ("5%", 5), (5, "5%")])
def test_the_files_of_a_feed_must_be_on_one_scale(tmp_path, cells):
    for day, cell in enumerate(cells, 1):
        table = pd.DataFrame({"date": [f"2024-01-0{day}"], "a": [cell]})
        table.to_parquet(tmp_path / f"{day}.parquet")
    with pytest.raises(stoker.DataError, match=r"2\.parquet.*is no number"):
        streams.read(tmp_path, fields="a").load()


def test_a_missing_amount_needs_no_sign(read):
    text = "date,a\n2024-01-01,-999\n2024-01-02,$5.50\n2024-01-03,-999\n"
    values = read(text, fields="a", missing=-999).load()[1][:, 0]
    np.testing.assert_array_equal(values, [np.nan, 5.5, np.nan])
