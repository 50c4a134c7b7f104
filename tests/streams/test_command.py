"""`stoker stream` and the forecasting example, as people run them."""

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
from stoker.cli import app, stream_plot
from tests.streams.postgres import PASSWORD
from tests.streams.support import expected_window, walk, write_csv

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


def check_example(*arguments):
    command = [sys.executable, EXAMPLE, *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    error, naive = map(float, re.search(r"error: (\S+); .* value: (\S+)", output).groups())
    assert error < 0.5 * naive
    assert re.search(r"\b([1-9]\d+) of \1 predictions are equal", output)


def test_the_example_through_sqlite(tmp_path):
    times, values = walk(1500, 2)
    values += 40 * np.sin(np.arange(1500) * np.pi / 12)[:, None]
    check_example(write_csv(tmp_path / "daily.csv", times, values))


def test_the_example_on_real_data_through_postgres(shared_data, postgres):
    check_example(shared_data / "series" / "ETTh1.csv", "--url", postgres.url)
