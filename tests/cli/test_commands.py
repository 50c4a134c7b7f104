"""`stoker preview` and `stoker bench`."""

import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import stoker
from stoker.cli import app
from tests.cli.conftest import RED

WHOLE = ["--sample-axis", "none"]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        ("hdf5", [], "64 samples of 'data'"),
        ("cifar", ["--count", 5], "5 samples of 'image'"),
        ("images", [], "6 samples of 'image'"),
        ("volumes", [*WHOLE, "-f", "scan"], "3 samples of 'scan'"),
    ],
)
def test_preview_draws_each_kind(data_sets, tmp_path, kind, options, said):
    assert said in run("preview", data_sets / kind, "-o", tmp_path / "grid.png", *options)
    middle = Image.open(tmp_path / "grid.png").crop((44, 44, 60, 60))
    assert np.all(np.asarray(middle) == RED) if kind == "images" else np.std(middle) > 2


def test_a_tile_is_the_sample_enlarged(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(1, 3, 32, 32), dtype=np.uint8)
    np.save(tmp_path / "one.npy", image)
    run("preview", tmp_path / "one.npy", "-o", tmp_path / "grid.png")
    tile = np.asarray(Image.open(tmp_path / "grid.png"))[4:100:3, 4:100:3]
    np.testing.assert_array_equal(tile, image[0].transpose(1, 2, 0))


def test_preview_names_a_picture_that_it_cannot_save(data_sets, tmp_path):
    with pytest.raises(stoker.StokerError, match=r"grid\.png cannot be saved"):
        run("preview", data_sets / "hdf5", "-o", tmp_path / "missing" / "grid.png")


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        ("hdf5", ["--batch-size", 10], ""),
        ("cifar", ["--split", "train"], ""),
        ("images", [], "resized to 224 x 224"),
        ("volumes", WHOLE, "patches of (10, 64, 12)"),
    ],
)
def test_bench_gives_a_rate_and_a_limit_for_each_kind(data_sets, kind, options, said):
    output = run("bench", data_sets / kind, "--seconds", 0, *options)
    assert re.search(r"first epoch: [\d,]+ samples/s", output)
    assert "is the limit" in output and said in output


def test_bench_fits_large_samples_into_memory(tmp_path):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.uint8, (40, 4 << 20))
    assert "samples/s" in run("bench", tmp_path / "large.npy", "--seconds", 0, "--memory", "80MB")


def test_volumes_taken_for_rows_name_the_way_out(data_sets):
    assert "pass sample_axis=None" in str(run("inspect", data_sets / "volumes"))
