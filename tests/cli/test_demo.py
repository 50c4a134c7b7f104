"""`make demo`, and the training example."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks import demo
from tests.loader.support import run_python

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_demo(tmp_path, monkeypatch, capsys):
    def run(*path):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["demo", *map(str, path), "--seconds", "0"])
        demo.main()
        output = capsys.readouterr().out
        assert re.search(r"Stoker, first epoch +[\d,]+ samples/s", output)
        assert np.std(Image.open(tmp_path / "demo" / "batch.png")) > 10
        return output

    return run


def test_the_demo_makes_its_own_data_and_compares_with_h5py(run_demo):
    output = run_demo()
    assert "HDF5 of 40,000 samples" in output and "times h5py" in output


@pytest.mark.parametrize("kind", ["hdf5", "cifar", "images", "volumes"])
def test_the_demo_takes_each_kind(run_demo, data_sets, kind):
    assert ("times h5py" in run_demo(data_sets / kind)) == (kind == "hdf5")


def test_the_demo_picks_the_datasets_that_belong_together(run_demo, shared_data):
    output = run_demo(shared_data / "hdf5" / "ml" / "test_catvnoncat.h5")
    assert "test_set_x" in output and "test_set_y" in output and "list_classes" not in output


def test_the_demo_goes_on_where_plain_h5py_lacks_the_codec(shared_data, tmp_path, monkeypatch):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)  # Importing netCDF4 sets it.
    path, picture = shared_data / "hdf5" / "filters" / "h5ex_d_zstd.h5", tmp_path / "batch.png"
    code = "from benchmarks import demo; demo.main()"
    output = run_python(code, path, "--seconds", 0, "--picture", picture, cwd=ROOT)
    assert "Plain h5py cannot read" in output and picture.exists()


def test_the_demo_ends_on_one_line_for_a_bad_path(run_demo, tmp_path):
    (tmp_path / "notes.h5").write_text("notes")
    with pytest.raises(SystemExit, match=r"error: .*notes\.h5 is not an HDF5 file"):
        run_demo(tmp_path / "notes.h5")


def test_the_training_example_learns(tmp_path, monkeypatch, capsys):
    """Each class has a tint, which is learnt only if images come with their own labels."""
    from examples import train_cifar

    random = np.random.default_rng(0)
    tints = random.permutation(np.indices((3, 3, 3)).reshape(3, -1).T)[:10] * 60
    for name, count in (("data_batch_1.bin", 640), ("test_batch.bin", 200)):
        labels = np.sort(random.integers(10, size=count))
        images = tints[labels, :, None] + random.integers(120, size=(count, 3, 1024))
        np.column_stack([labels, images.reshape(count, -1)]).astype("u1").tofile(tmp_path / name)
    monkeypatch.setattr("sys.argv", ["train_cifar", str(tmp_path), "--epochs", "4"])
    train_cifar.main()
    assert float(re.search(r"test accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 70
