"""The Python and the commands of each released manual run on today's code, as they are written."""

import itertools
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import stoker
from stoker import streams
from stoker.cli import app
from tests.promises.released import inputs
from tests.promises.released.releases import RELEASES, files, read

PAGES = files("README.md", "docs/*.md")
# The manual's own server is made up.
SERVER = "postgresql://"


def blocks(release, page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(release, page), re.DOTALL | re.MULTILINE)


def commands(release, page):
    """Those in blocks and in sentences. Two words only name a command, unless it takes no file."""
    lines = "".join(blocks(release, page, "sh")).splitlines()
    spans = re.findall(r"`(stoker [^`]+)`", read(release, page))
    found = [shlex.split(x) for x in lines + spans if x.startswith("stoker ") and SERVER not in x]
    return [words[1:] for words in found if len(words) > 2 or words[1] == "devices"]


def run_fragments(release, page, **names):
    """Blocks fenced as `py` take names and files for granted. Those for a GPU are left out."""
    for block in blocks(release, page, "py"):
        if "cuda" not in block:
            exec("\n".join(x for x in block.splitlines() if SERVER not in x), names)


@pytest.mark.parametrize(("release", "page"), [x for x in PAGES if blocks(*x, "python")])
def test_a_pages_python_runs(release, page):
    Path("page.py").write_text("\n".join(blocks(release, page, "python")))
    assert any(not name.startswith("__") for name in runpy.run_path("page.py"))


@pytest.mark.parametrize(("release", "page"), [x for x in PAGES if commands(*x)])
def test_a_pages_commands_run(release, page):
    inputs.write_hdf5()
    inputs.write_series()
    inputs.write_photographs()
    for words in commands(release, page):
        arguments = ["train/a.h5" if word == "PATH" else word for word in words]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)
        for option, value in itertools.pairwise(words):
            assert option not in ("-o", "--plot") or Path(value).exists(), words


@pytest.mark.parametrize("release", RELEASES)
def test_the_readmes_example_runs(release):
    inputs.write_hdf5()
    shapes = []
    run_fragments(release, "README.md", train_step=lambda x, _: shapes.append(x.shape))
    assert shapes == [(512, 3, 32, 32), (88, 3, 32, 32)] * 10


@pytest.mark.parametrize("release", RELEASES)
def test_the_fragments_on_feeds_run(release, monkeypatch):
    inputs.write_series()
    feeds = []
    for name in ("read", "sql"):
        function = getattr(streams, name)
        monkeypatch.setattr(streams, name, lambda *a, f=function, **k: feeds.append(f(*a, **k)))
    run_fragments(release, "docs/streams.md", streams=streams)
    (_, air), (_, ticks) = (feed.load() for feed in feeds)
    np.testing.assert_array_equal(air, [[2.6], [np.nan]])
    assert ticks.shape == (1000, 2)


@pytest.mark.filterwarnings("ignore:::lightning.*")
@pytest.mark.parametrize("release", RELEASES)
def test_the_fragments_on_distributed_training_run(release):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch, _):
            return (self.weight * batch["x"]).mean()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    source = stoker.Arrays({"x": np.ones(128, "f4")})
    first, second = (lightning.Trainer(max_epochs=n, accelerator="cpu") for n in (1, 2))
    first.fit(Model(), stoker.Loader(source, 64, shuffle=True, output="torch"))
    first.save_checkpoint("last.ckpt")
    names = dict.fromkeys(["source", "train_source", "validation_source"], source)
    run_fragments(
        release, "docs/distributed.md", stoker=stoker, trainer=second, model=Model(), **names
    )
    assert second.global_step == 4
