"""`stoker preview` with a transform or a source from the user's own file."""

import sys

import numpy as np
import pytest
from PIL import Image

import stoker
from tests.cli.test_commands import run

RECIPE = """
import numpy as np
import stoker
from stoker import transforms as T

mask = np.zeros((2, 48, 48), np.uint8)
mask[:, 36:, :12] = 1
source = stoker.Arrays({
    "image": np.zeros((2, 3, 48, 48), np.uint8),
    "mask": mask,
    "boxes": [np.array([[0.0, 0, 20, 24]])] * 2,
    "classes": [np.array([2])] * 2,
    "points": np.full((2, 1, 2), 30),
})
boxes = T.BoundingBoxes("boxes", "XYWH", "classes")
key = ("image", T.Mask("mask"), boxes, T.KeyPoints("points"))
transform = {key: [T.RandomHorizontalFlip(1)]}
last = [transform, {"image": [T.ToFloat(), T.ChannelsLast()]}]
padded = {key: [T.Pad((48, 0, 0, 48), {"mask": 255})]}
crop = {"image": [T.RandomResizedCrop(8)]}
if __name__ == "__main__":
    raise SystemExit("training began")
"""


@pytest.fixture(autouse=True)
def recipe(tmp_path, monkeypatch):
    (tmp_path / "my_recipe.py").write_text(RECIPE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(("place", "name"), [("my_recipe.py", "transform"), ("my_recipe", "last")])
def test_targets_are_drawn_where_the_transform_took_them(place, name):
    said = run("preview", "--source", f"{place}:source", "--transform", f"{place}:{name}")
    assert "2 samples of 'image', 'mask', 'boxes', 'points' are in" in said
    is_marked = np.asarray(Image.open("grid.png"))[4:196, 4:196].any(axis=2)
    expected = np.zeros((192, 192), bool)
    expected[144:, 144:] = expected[:96, 112:] = True
    expected[2:94, 114:190] = False
    number, point = np.s_[2:18, 114:126], np.s_[119:126, 67:74]
    assert is_marked[number].any() and is_marked[point].any()
    is_marked[number] = is_marked[point] = False
    np.testing.assert_array_equal(is_marked, expected)


def test_a_masks_padding_is_grey():
    run("preview", "--source", "my_recipe.py:source", "--transform", "my_recipe.py:padded")
    assert Image.open("grid.png").getpixel((20, 180)) == (128, 128, 128)


def test_a_seed_gives_other_draws(data_sets):
    pictures = []
    for seed in (0, 0, 1):
        options = ["--transform", "my_recipe.py:crop", "--seed", seed, "--count", 3]
        assert "3 samples of 'image' are" in run("preview", data_sets / "cifar", *options)
        pictures.append(Image.open("grid.png").tobytes())
    assert pictures[0] == pictures[1] != pictures[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either paths"),
        ([".", "--source", "my_recipe.py:source"], "either paths"),
        (["--source", "my_recipe.py"], "takes a file or module and a name"),
        (["--source", "my_recipe.py:source.subset([0])"], "takes a file or module and a name"),
        (["--source", "my_recipe.py:train"], "has no 'train'"),
        (["--source", "my_recipe.py:transform"], "is a dict, not a source"),
        (["--source", "missing.py:source"], "cannot be loaded: FileNotFoundError"),
        (
            ["--source", "my_recipe.py:source", "--transform", "my_recipe.py:mask"],
            "must map fields",
        ),
    ],
)
def test_a_wrong_name_is_explained(arguments, message):
    with pytest.raises(stoker.ConfigError, match=message):
        run("preview", *arguments)
