"""The loader's `transform` argument: who shares draws, and what is refused."""

import re

import numpy as np
import pytest

from stoker import transforms as T
from stoker.errors import ConfigError, StokerWarning
from stoker.fields import Field
from tests.transforms import reference
from tests.transforms.cases import CASES, FLIP, crop
from tests.transforms.support import keys_for, load, make, plan, samples

IMAGE = Field((3, 8, 8), np.uint8)


def test_a_tuple_key_shares_draws_and_later_entries_follow():
    image, steps = samples((3, 8, 8), "u1"), [crop(6, padding=2), FLIP]
    entries = {("image", "mask"): make(steps), "image": T.ToFloat()}
    result = load(entries, {"image": image, "mask": image[:, 0].astype(np.int64)})
    expected = reference.transformed(steps, image, keys_for(image), ("image", "mask"))
    np.testing.assert_array_equal(result["mask"], expected[:, 0])
    np.testing.assert_array_equal(result["image"], expected / np.float32(255))


def test_entries_draw_independently():
    shape, dtype, steps, _ = CASES["cifar"]
    batch = samples(shape, dtype, 50)
    result = load({"a": make(steps), "b": make(steps)}, {"a": batch, "b": batch})
    assert (result["a"] == result["b"]).all(axis=(1, 2, 3)).sum() < 3


def test_work_that_changes_nothing_has_no_stage():
    entries = {"a": [], "b": [T.ChannelsLast(), T.ChannelsFirst()], "c": T.ToFloat()}
    fields = {"a": IMAGE, "b": IMAGE, "c": Field((4,), np.float32), "d": IMAGE}
    assert plan(entries, fields) == {name: [] for name in fields}


def test_geometry_on_channels_last_warns():
    with pytest.warns(StokerWarning, match=r"'x'.*ChannelsFirst\(\)"):
        plan({"x": T.RandomHorizontalFlip()}, {"x": Field((8, 8, 3), np.uint8)})


@pytest.mark.parametrize(
    "transform", [T.RandomCrop(4), T.RandomErasing(), T.RandomApply([T.RandomVerticalFlip()])]
)
def test_shared_draws_need_equal_sizes(transform):
    fields = {"image": IMAGE, "mask": Field((9, 8), np.uint8)}
    with pytest.raises(ConfigError, match=r"cannot share.*\(9, 8\)"):
        plan({("image", "mask"): transform}, fields)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([T.ToFloat()], r"as in \{'x': \[\.\.\.\]\}"),
        ({"y": []}, r"names 'y'; the fields are \['x'\]"),
        ({("x", "x"): T.RandomFlip(0)}, "names 'x' twice"),
        ({"x": [np.sqrt]}, r"wrap a function in Map\(\)"),
        ({"x": [T.ToFloat]}, r"write ToFloat\(\)"),
    ],
)
def test_a_malformed_argument_is_explained(entries, message):
    with pytest.raises(ConfigError, match=message):
        plan(entries, {"x": IMAGE})


@pytest.mark.parametrize(
    ("transform", "field", "message"),
    [
        (T.RandomCrop(9), IMAGE, "larger than the padded image"),
        (T.RandomCrop(8, padding=10**9), IMAGE, "1 to 1,048,576 elements"),
        (T.CenterCrop(2), Field((0, 4), "u1"), "1 to 1,048,576 elements"),
        (T.RandomFlip(0), Field((2**31,), "u1"), "up to 2,147,483,647"),
        (T.RandomCrop(8, padding=1, fill=256), IMAGE, "256 does not fit uint8"),
        (T.RandomCrop(8, padding=1, fill=(1, 2)), IMAGE, "one for each channel"),
        (T.RandomCrop(8, padding=1, fill="red"), IMAGE, "must be a number"),
        (T.RandomHorizontalFlip(), Field((8,), "u1"), "at least 2 axes"),
        (T.RandomFlip(3), IMAGE, "at least 4 axes"),
        (T.ChannelsFirst(), Field((8, 8), "u1"), "at least 3 axes"),
        (T.RandomFlip(0), Field((2,), object), "needs numbers"),
        (T.ToFloat(), Field((2,), "c8"), "real numbers"),
        (T.ColorJitter(0.1), Field((8, 8, 3), "u1"), r"1 or 3 channels.*ChannelsFirst\(\)"),
        (T.RandomGrayscale(), Field((4, 8, 8), "u1"), "1 or 3 channels"),
        (T.GaussianNoise(), Field((8,), "i2"), "unsigned integers, or floats"),
        (T.GaussianBlur(17), IMAGE, "less than the image's side"),
        (T.GaussianBlur(3), Field((8, 8), "c8"), "real numbers"),
        (T.RandomErasing(value="random"), IMAGE, r"put ToFloat\(\) before it"),
        (T.RandomErasing(value=(1, 2)), IMAGE, "value has 2 values"),
        (T.RandomErasing(value=0.5), IMAGE, "0.5 does not fit uint8"),
        (T.RandomApply([T.RandomCrop(4)]), IMAGE, r"keep shape and dtype.*\(3, 4, 4\)"),
        (T.RandomApply([T.ToFloat()]), IMAGE, "keep shape and dtype.*float32"),
        (T.Normalize(0.5, 0.5), IMAGE, r"put ToFloat\(\) before it"),
        (T.Normalize([0, 1, 2], 1), Field((8, 8, 3), "f4"), "3 means for axis -3.*ChannelsFirst"),
        (T.Normalize([0, 1, 2], 1), Field((20, 3), "f4"), "pass axis=-1$"),
        (T.Normalize([0, 1, 2], 1), Field((4, 8, 8), "f4"), "no axis has that length"),
    ],
)
def test_a_transform_that_does_not_fit_names_the_field_and_the_cause(transform, field, message):
    name = re.escape(repr(transform))
    with pytest.raises(ConfigError, match=f"{name} does not fit field 'x'.*{message}"):
        plan({"x": transform}, {"x": field})


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("RandomCrop", [0], "size"),
        ("RandomCrop", [(1, 2, 3)], "size"),
        ("CenterCrop", [2.5], "size"),
        ("RandomCrop", [4, (1, 2, 3)], "padding"),
        ("RandomCrop", [4, -1], "padding"),
        ("RandomCrop", [4, 1, False, 0, "wrap"], "padding_mode"),
        ("RandomFlip", [0.5], "axis"),
        ("RandomHorizontalFlip", [float("nan")], "between 0 and 1"),
        ("ToFloat", ["int32"], "float16, bfloat16.*Map"),
        ("Normalize", [0, 0], "std is 0, .*a floor"),
        ("Normalize", [0, [1, 0, 1]], "std is 0 at index 1,"),
        ("Normalize", [np.nan, 1], "must be finite"),
        ("Normalize", [[0, 1], [1, 2, 3]], "one length"),
        ("Normalize", [0, 1, "last"], "axis"),
        ("ColorJitter", [-0.1], "brightness"),
        ("ColorJitter", [0, (2, 1)], "contrast"),
        ("ColorJitter", [0, 0, "much"], "saturation"),
        ("ColorJitter", [0, 0, 0, 0.6], "hue"),
        ("RandomGrayscale", [2], "between 0 and 1"),
        ("GaussianBlur", [4], "odd"),
        ("GaussianBlur", [3, 0], "sigma"),
        ("GaussianNoise", [0, -1], "sigma"),
        ("RandomErasing", [0.5, (0, 2)], "scale"),
        ("RandomErasing", [0.5, (0, 1), (0, 1)], "ratio"),
        ("RandomErasing", [0.5, (0, 1), (1, 2), "noise"], "random"),
        ("RandomApply", [[abs]], "not a Stoker transform"),
        ("Map", [3], "needs a function"),
    ],
)
def test_a_bad_argument_is_refused_at_once(name, arguments, message):
    with pytest.raises(ConfigError, match=message):
        getattr(T, name)(*arguments)


@pytest.mark.parametrize("flip", [T.RandomFlip(1), T.RandomApply([T.RandomFlip(2)])])
def test_a_shared_flip_must_mean_one_axis_in_all_fields(flip):
    cubes = {"image": Field((2, 8, 8, 8), np.uint8), "mask": Field((8, 8, 8), np.uint8)}
    with pytest.raises(ConfigError, match="negative axis"):
        plan({("image", "mask"): flip}, cubes)
    clips = {"image": Field((4, 3, 8, 8), np.uint8), "mask": Field((4, 8, 8), np.uint8)}
    assert all(plan({("image", "mask"): T.RandomFlip(0)}, clips).values())
