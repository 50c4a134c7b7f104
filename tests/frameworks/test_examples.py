"""The examples for PyTorch's trainers learn, and end the same when they resume."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("lightning", "lightning"),
        ("fabric", "lightning"),
        ("accelerate", "accelerate"),
        ("hugging_face", "transformers"),
    ],
)
def test_it_trains_and_resumes(name, package, tmp_path, monkeypatch, capsys):
    pytest.importorskip(package)
    pytest.importorskip("torch").manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    percents = []
    for _ in range(2):
        runpy.run_path(str(EXAMPLES / f"with_{name}.py"))
        percents.append(float(re.findall(r"right on ([\d.]+)%", capsys.readouterr().out)[-1]))
    assert percents[0] == percents[1] > 90
