from pathlib import Path

import pytest

import stoker
from tests.promises.released.releases import ROOT


@pytest.fixture(autouse=True)
def todays_code_in_an_empty_folder(tmp_path, monkeypatch):
    assert Path(stoker.__file__).resolve().is_relative_to(ROOT / "src")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    monkeypatch.chdir(tmp_path)
