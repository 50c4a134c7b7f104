"""`stoker stream` and the forecasting example, as people run them."""

import contextlib
import re
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import stoker
from stoker import streams
from stoker.cli import app, stream_plot
from tests.streams.postgres import PASSWORD
from tests.streams.support import expected_window, long_table, walk, write_csv

EXAMPLE = Path(__file__).parents[2] / "examples" / "forecast.py"
COMMAND = [sys.executable, "-c", "from stoker.cli import main; main()", "stream"]


@pytest.fixture
def series(tmp_path):
    return write_csv(tmp_path / "series.csv", *walk(30, 2))


def stream(*arguments):
    return CliRunner().invoke(app, ["stream", *map(str, arguments)], catch_exceptions=False)


def test_the_newest_features_of_each_window_are_printed(series, any_device):
    stages = ["--stage", "mean:5", "--stage", "zscore"]
    result = stream(series, "--depth", 8, *stages, "--device", any_device.name)
    header, *rows = (line.split() for line in result.stdout.splitlines())
    assert header == ["time", "mean5(f0)", "mean5(f1)"]
    assert rows[0][0] == "2024-03-01T11:00:00Z"
    values = walk(30, 2)[1]
    expected = [expected_window(values, end, 8, ["mean", "zscore"])[:, -1] for end in range(12, 31)]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), expected, rtol=1e-5)
    assert result.stderr == "19 windows; read 30 rows\n"


def test_reading_options_reach_the_file(tmp_path):
    path = tmp_path / "air.csv"
    path.write_text("Tag;Uhr;a;b\n01/02/2024;18.00.00;2,5;1\n01/02/2024;19.00.00;-200;1\n")
    options = "--time Tag --time Uhr --field a --dayfirst --missing -200 --tz Europe/Rome"
    printed = stream(path, "--depth", 1, "--stage", "none", *options.split()).stdout.split()
    assert printed == ["time", "a", "2024-02-01T17:00:00Z", "2.5", "2024-02-01T18:00:00Z", "nan"]


def test_a_table_with_a_limit(tmp_path):
    connection = sqlite3.connect(tmp_path / "ticks.db")
    pd.DataFrame({"ts": range(9), "x": range(0, 18, 2)}).to_sql("ticks", connection, index=False)
    connection.close()
    options = "--table ticks --time ts --unit s --depth 2 --stage diff --follow --limit 2"
    lines = stream(f"sqlite:///{tmp_path}/ticks.db", *options.split()).stdout.splitlines()
    assert [line.split() for line in lines[1:]] == [[f"1970-01-01T00:00:0{n}Z", "2"] for n in "23"]


def test_the_plot_shows_raw_and_processed_fields(tmp_path, monkeypatch):
    path, figures = tmp_path / "odd.csv", []
    path.write_text("time,$\\nosuch$\n2024-01-01,1\n2024-01-02,4\n2024-01-03,9\n")
    new_figure = stream_plot._new_figure
    monkeypatch.setattr(
        stream_plot, "_new_figure", lambda **kw: figures.append(new_figure(**kw)) or figures[-1]
    )
    stream(path, "--depth", 1, "--stage", "diff", "--plot", tmp_path / "out.png")
    drawn = {p.get_title("left"): p.lines[0].get_ydata().tolist() for p in figures[-1].axes}
    assert drawn == {"$\\nosuch$": [4, 9], "diff($\\nosuch$)": [3, 5]}
    with Image.open(tmp_path / "out.png") as image:
        assert image.format == "PNG"


def test_a_followed_file_is_printed_live_and_drawn_after_ctrl_c(series, tmp_path):
    command = [*COMMAND, series, "--depth", "31", "--follow", "--plot", tmp_path / "out.png"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().split() == ["time", "f0", "f1"]
            with series.open("a") as file:
                file.write("2024-03-02 06:00:00,1,2\n")
            assert process.stdout.readline().startswith("2024-03-02T06:00:00Z")
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert (tmp_path / "out.png").stat().st_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stage ema", "--stage must be"),
        ("--stage zscore:3", "--stage must be"),
        ("--stage mean:x", "--stage must be"),
        ("--stage calendar:era", "features must be one of"),
        ("--schema s", "--schema is not for a file"),
        ("--table t --dayfirst", "--dayfirst is not for a database"),
        ("--plot out.txt", "ends in .png"),
        ("--plot absent/out.png", "does not exist"),
        ("--series a", "needs --id"),
        ("--how sum", "needs --every"),
        ("--table t --where a", "COLUMN=VALUE"),
        ("--recipe r.json --depth 3", "settles --depth"),
        ("--depth 31", "needs 31 rows"),
    ],
)
def test_bad_options_are_refused(series, options, message):
    with pytest.raises(stoker.StokerError, match=message):
        stream(series, *options.split())


def test_a_failure_is_one_message_without_the_password(postgres):
    command = [*COMMAND, postgres.url, "--table", "absent"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "absent" in result.stderr and "Traceback" not in result.stderr
    assert PASSWORD not in result.stdout + result.stderr


@pytest.fixture
def stores(tmp_path):
    frame = long_table(hours=12, ids="ab")[["time", "id", "x"]]
    frame.to_csv(path := tmp_path / "stores.csv", index=False)
    return frame, path


def printed(*arguments):
    return [line.split() for line in stream(*arguments).stdout.splitlines()]


def test_a_chosen_series_is_printed_and_plotted(stores, tmp_path, monkeypatch):
    (frame, path), drawn = stores, []
    monkeypatch.setattr(stream_plot, "draw", lambda *arguments: drawn.append(arguments))
    options = [path, "--id", "id", "--depth", 1, "--stage", "fill", "--stage", "standardize"]
    header, *rows = printed(*options, "--series", "a", "--plot", tmp_path / "a.png")
    raw = frame.query("id == 'a'")["x"]
    assert header == ["time", "id", "x"] and {row[1] for row in rows} == {"a"}
    np.testing.assert_allclose(
        [float(row[2]) for row in rows], (raw - raw.mean()) / raw.std(ddof=0), 1e-5
    )
    ((_, points, _, _, heading),) = drawn
    np.testing.assert_allclose([point[1][0] for point in points], raw, 1e-6)
    assert heading == "Series a" and len(printed(*options)) == len(frame) + 1
    with pytest.raises(stoker.DataError, match="no series is called 'c'; there are"):
        stream(*options, "--series", "c")


def test_bars_of_some_rows_after_a_time(stores, tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "stores.db")) as connection:
        stores[0].to_sql("t", connection, index=False)
    options = "--table t --where id=a --every 3h --how x=count --depth 1 --stage none"
    rows = printed(path, *options.split(), "--after", "2024-03-01 03:00", "--limit", 1)
    assert rows == [["time", "x"], ["2024-03-01T06:00:00Z", "3"]]


def test_a_saved_recipe(stores, tmp_path):
    source = streams.Windows(streams.read(stores[1], id="id"), 2, 0, [streams.Diff()])
    source.save(tmp_path / "recipe.json")
    header, *rows = printed(stores[1], "--id", "id", "--recipe", tmp_path / "recipe.json")
    assert header == ["time", "id", "diff(x)"] and len(rows) == len(source)


def check_example(*arguments):
    command = [sys.executable, EXAMPLE, *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    error, naive = map(float, re.search(r"error: (\S+); .* value: (\S+)", output).groups())
    assert error < 0.5 * naive
    total = int(re.search(r"\b([1-9]\d+) of \1 predictions are equal", output)[1])
    assert 0 < int(re.search(r"Killed the server after (\d+)", output)[1]) < total
    assert "Repeated after the restart: 0." in output


def test_the_example_is_killed_and_goes_on_from_postgres(tmp_path, postgres):
    frame = long_table(hours=900)
    frame["x"] += 40 * np.sin(frame["time"].dt.hour * np.pi / 12)
    frame.to_parquet(path := tmp_path / "meters.parquet")
    check_example(path, "--id", "id", "--field", "x", "--url", postgres.url)


def test_the_example_on_real_data_through_sqlite(shared_data):
    check_example(shared_data / "series" / "ETTh1.csv")
