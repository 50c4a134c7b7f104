"""The manual's code runs. `make docs` checks its links."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import stoker
from stoker.cli import app
from tests.sources.real_jobs import files, image_files
from tests.sources.real_jobs.support import RECIPES
from tests.streams import series_files

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
TUTORIAL = ROOT / "docs" / "tutorial.md"


def code_of(page):
    """The page's Python, on the lines where it stands."""
    lines, inside = [], False
    for line in page.read_text().splitlines():
        inside = inside and line != "```"
        lines.append(line if inside else "")
        inside = inside or line == "```python"
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [x for x in PAGES if code_of(x).strip() and x != TUTORIAL], ids=lambda x: x.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code_of(page))
    monkeypatch.chdir(tmp_path)
    if page.name == "recipes.md":
        files.write_all()
        image_files.write_all()
        series_files.write_all()
    try:
        names = runpy.run_path(str(script))
    except (stoker.DeviceError, ModuleNotFoundError) as error:
        pytest.skip(str(error))
    assert any(not name.startswith("__") for name in names)


def follow(page):
    """As a reader would, add each block of Python to the file last named, and run each command."""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), flags=re.DOTALL):
        if language == "python":
            if named := re.match(r"# (\w+\.py)\n", block):
                script = Path(named[1])
            with script.open("a") as file:
                file.write(block)
        elif language == "sh":
            program, *arguments = shlex.split(block)
            if program == "python":
                runpy.run_path(*arguments)
            else:
                print(CliRunner().invoke(app, arguments, catch_exceptions=False).output)


def test_the_tutorial_trains_a_network(tmp_path, monkeypatch, capsys, request):
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # More would only wait for each other beside other tests.
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("shapes", None))
    follow(TUTORIAL)
    printed = capsys.readouterr().out
    assert int(re.search(r"right on (\d+) of 600", printed)[1]) > 540
    assert "same next batch: True" in printed and "is the limit" in printed
    for name in ("stored", "augmented"):
        shown = TUTORIAL.with_name(f"tutorial_{name}.png")
        with Image.open(f"{name}.png") as drawn, Image.open(shown) as kept:
            assert np.abs(np.asarray(drawn, int) - np.asarray(kept, int)).mean() < 2


def test_the_table_of_recipes_lists_them_all():
    page = (ROOT / "docs" / "recipes.md").read_text()
    assert [title for title in RECIPES if f"[{title}](#" not in page] == []


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_has_ten_lines_or_fewer(title):
    lines = RECIPES[title].splitlines()
    assert len(lines) <= 10 and max(map(len, lines)) <= 100 and ";" not in RECIPES[title]


def test_the_readmes_example_runs_on_real_files(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "train").mkdir()
    with h5py.File(tmp_path / "train" / "a.h5", "w") as file:
        file["image"], file["label"] = np.zeros((600, 3, 32, 32), "u1"), np.arange(600)
    monkeypatch.chdir(tmp_path)
    code = re.search(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), flags=re.DOTALL)[1]
    sizes = []
    exec(code, {"train_step": lambda images, labels: sizes.append(len(images))})
    assert sizes == [512, 88] * 10
