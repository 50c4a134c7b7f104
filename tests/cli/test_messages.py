"""Names from files never reach the terminal as control codes."""

import sys
import warnings

import h5py
import pytest

import stoker
from stoker import cli
from stoker.errors import warn

NAME, SPELT_OUT = "\x1b[31mred\r\nerror\x07", r"\x1b[31mred\r\nerror\x07"


def run_main(monkeypatch, *arguments):
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "argv", ["stoker", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    return stopped.value.code


def test_an_error_spells_them_out(tmp_path, monkeypatch, capsys):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[NAME] = [1, 2]
    assert run_main(monkeypatch, "inspect", tmp_path / "a.h5", "-f", "other") == 1
    said = capsys.readouterr().err.removesuffix("\n")
    assert SPELT_OUT in said
    assert said.isprintable()


def test_a_warning_spells_them_out(monkeypatch):
    run_main(monkeypatch, "--help")
    with pytest.warns(stoker.StokerWarning) as seen:
        warn(NAME)
    assert warnings.formatwarning(seen[0].message, None, "", 1) == f"warning: {SPELT_OUT}\n"


def test_a_streams_heading_spells_them_out(tmp_path, monkeypatch, capsys):
    rows = "".join(f"2024-01-01T0{hour}:00:00,{hour}\n" for hour in range(4))
    (tmp_path / "a.csv").write_text(f"time,\x1b[31mred\n{rows}")
    assert not run_main(monkeypatch, "stream", tmp_path / "a.csv", "--time", "time", "--depth", 2)
    said = capsys.readouterr().out
    assert r"\x1b[31mred" in said
    assert "\x1b" not in said
