"""Each released example runs on today's code, at its smallest settings, with its result."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.loader.distributed.support import torchrun
from tests.promises.released import inputs
from tests.promises.released.releases import files, unpack


def run(script, *arguments):
    return subprocess.check_output([sys.executable, script, *arguments], text=True)


def decimals(text):
    return [float(x) for x in re.findall(r"\d+\.\d+", text)]


def beats_its_baseline(script):
    error, baseline = decimals(run(script))
    assert error < baseline / 4


def devices(script):
    first, second = re.findall(r"has mean (.*)", run(script))
    assert first == second and 0.4 < float(first) < 0.5


def distributed(script):
    for ranks, epochs in ((2, 3), (1, 1)):  # The second run resumes.
        done = torchrun(ranks, "-m", "tests.loader.distributed.leaving", script)
        assert done.returncode == 0, done.stderr
        right = re.findall(r"right on (\d+) of 1001", done.stdout)
        assert len(right) == epochs and int(right[-1]) > 900


def forecast(script):
    inputs.write_series()
    report = run(script, "ETTh1.csv")
    error, baseline = decimals(report)
    assert error < baseline / 4
    assert re.search(r"Served live: ([1-9]\d*) of \1 ", report)


def shader_cifar(script):
    inputs.write_cifar()
    seeded = "import runpy, sys, torch; torch.manual_seed(0); "
    seeded += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    report = run("-c", seeded, script, "cifar", "--epochs", "1")
    assert float(re.search(r"Same answer: (.*?)%", report)[1]) > 90


def train_cifar(script):
    inputs.write_cifar()
    assert re.search(r"epoch 1: loss \d.*\ntest accuracy", run(script, "cifar", "--epochs", "1"))


def volume_demo(script):
    main = runpy.run_path(str(script))["main"]
    main.__globals__.update(WIDTH=64, HEIGHT=48, PHOTOGRAPHS=17)
    main(Path("demo"))
    photograph, render, _, _ = np.hsplit(np.asarray(Image.open("demo/volumes.png"), float), 4)
    assert np.abs(render - photograph).mean() < photograph.mean() / 2
    assert Image.open("demo/orbit.gif").n_frames == 36


CHECKS = {
    "devices": devices,
    "distributed": distributed,
    "forecast": forecast,
    "robot": beats_its_baseline,
    "segmentation": beats_its_baseline,
    "shader_cifar": shader_cifar,
    "train_cifar": train_cifar,
    "volume_demo": volume_demo,
    "weather": beats_its_baseline,
}


@pytest.mark.parametrize(("release", "name"), files("examples/*.py"))
def test_an_example_runs(release, name, tmp_path):
    CHECKS[Path(name).stem](unpack(release, name, tmp_path))
