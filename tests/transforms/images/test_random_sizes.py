"""Random sizes and borders, on arrays of one size and on files, against whole images in NumPy."""

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.fields import Field
from stoker.transforms.images.resize import ResizeStage
from tests.codecs.images.support import (
    assert_within,
    encode,
    epoch,
    images_of,
    opened,
    photo,
    planar,
    write,
)
from tests.transforms.reference import in_turn, transformed
from tests.transforms.support import apply, keys_for, make, plan, samples

JITTER = ("ScaleJitter", {"target_size": (30, 22), "scale_range": (0.25, 2)})
ZOOM = ("RandomZoomOut", {"fill": (1, 2, 3), "side_range": (1, 2.5), "p": 0.7})
FLIP = ("RandomHorizontalFlip", {})
CROP = ("RandomCrop", {"size": (20, 23), "pad_if_needed": True, "fill": (1, 2, 3)})
TO_FLOAT = ("ToFloat", {})
NORMALISE = ("Normalize", {"mean": (0.4, 0.5, 0.6), "std": (1, 2, 4)})


def padded_crop(mode):
    return ("RandomCrop", {"size": 19, "padding": (9, 14, 30, 8), "padding_mode": mode})


# These are one kernel on arrays of one size.
FUSED = {
    "scale jitter": [JITTER, FLIP, CROP],
    "nearest": [
        ("RandomResize", {"min_size": 5, "max_size": 40, "interpolation": "nearest"}),
        ("Pad", {"padding": (1, 2, 3, 4)}),
        ("CenterCrop", {"size": (21, 30)}),
    ],
    "a limited longer side": [
        ("RandomShortestSize", {"min_size": [30, 9, 17], "max_size": 33}),
        padded_crop("reflect"),
    ],
    "edge": [JITTER, padded_crop("edge")],
    "symmetric": [JITTER, padded_crop("symmetric")],
    "zooming out": [ZOOM, FLIP, CROP],
    "sometimes": [("RandomApply", {"transforms": [FLIP, JITTER]}), CROP],
}
OTHERS = {
    "arithmetic after a border": [JITTER, ZOOM, TO_FLOAT, NORMALISE, ("RandomCrop", {"size": 3})],
    "arithmetic between borders": [
        TO_FLOAT,
        ("RandomZoomOut", {"fill": 0.3}),
        NORMALISE,
        ("CenterCrop", {"size": 50}),
    ],
    "two fills": [JITTER, ("Pad", {"padding": 3, "fill": 200}), CROP],
    "two modes": [JITTER, ("Pad", {"padding": 3, "padding_mode": "reflect"}), padded_crop("edge")],
    "a resized border": [ZOOM, ("Resize", {"size": (18, 25)})],
    "a border first": [("Pad", {"padding": (4, 0), "fill": 9}), FLIP, JITTER, CROP],
}
IMAGES = samples((3, 17, 26), "u1", 24)
SIZES = [(45, 70), (64, 33), (16, 50), (52, 52)]
FILES = [encode(photo(*size), kind) for size in SIZES for kind in ("JPEG", "PNG")]


def assert_near(found, expected):
    """Integers may round the other way."""
    assert_within(found, expected, 1 if found.dtype == np.uint8 else 1.01 / 255)
    assert np.isclose(found, expected, atol=1e-5).mean() > 0.98


@pytest.mark.parametrize("name", FUSED)
def test_only_the_crop_is_computed_on_every_device(device, name):
    steps = FUSED[name]
    (stage,) = plan({"x": make(steps)}, {"x": Field(IMAGES.shape[1:], "u1")})["x"]
    assert isinstance(stage, ResizeStage)
    assert_near(apply(make(steps), IMAGES, device), transformed(steps, IMAGES, keys_for(IMAGES)))


@pytest.mark.parametrize("name", OTHERS)
def test_any_order_works_on_arrays(name):
    steps = OTHERS[name]
    assert_near(apply(make(steps), IMAGES), transformed(steps, IMAGES, keys_for(IMAGES)))


@pytest.mark.parametrize("name", FUSED | OTHERS)
def test_any_order_works_on_files(tmp_path, name):
    steps, images = (FUSED | OTHERS)[name], [planar(opened(data)) for data in FILES]
    found = images_of(write(tmp_path, FILES), make(steps))
    expected = [
        in_turn(steps, image, key, ["image"])
        for image, key in zip(images, keys_for(FILES), strict=True)
    ]
    assert_near(found[1::2], np.stack(expected[1::2]))
    # JPEGs that shrink sixfold are decoded at a reduced scale, which gives other values.
    assert np.abs(found.astype(float) - expected).mean() < 0.01 * np.ptp(found)


@pytest.mark.parametrize("mode", ["constant", "symmetric"])
def test_pad_keeps_one_size(mode):
    steps = [("Pad", {"padding": (1, 0, 3, 20), "fill": 7, "padding_mode": mode}), FLIP]
    expected = transformed(steps, IMAGES, keys_for(IMAGES))
    np.testing.assert_array_equal(apply(make(steps), IMAGES), expected)


@pytest.mark.parametrize("size", [60, "longest"])
def test_pad_to_reports_the_drawn_sizes(size):
    batch = epoch(stoker.Arrays({"image": IMAGES}), [*make([JITTER]), T.PadTo(size, 9)], 24)
    for index, key in enumerate(keys_for(IMAGES)):
        expected, found = in_turn([JITTER], IMAGES[index], key, ["image"]), batch["image"][index]
        height, width = batch["image_size"][index]
        assert_within(found[:, :height, :width], expected, 1)
        assert (found[:, height:] == 9).all() and (found[:, :, width:] == 9).all()


def test_the_frames_of_a_padded_window_share_their_size():
    windows = stoker.Arrays({"image": IMAGES[:4]}).windows({"image": ("image", [0, 1])}, pad="zero")
    steps = OTHERS["a resized border"]
    frames = epoch(windows)["image"]
    expected = transformed(steps, frames, keys_for(frames), ["image"])
    assert_near(epoch(windows, make(steps))["image"], expected)


def test_floats_stay_floats_between_two_resizes():
    steps = [TO_FLOAT, JITTER, ("Resize", {"size": (18, 25)})]
    assert_within(apply(make(steps), IMAGES), transformed(steps, IMAGES, keys_for(IMAGES)), 1e-5)


def test_sizes_that_are_not_random_need_no_crop():
    steps = [("RandomShortestSize", {"min_size": [34]})]
    found = apply(make(steps), IMAGES)
    assert found.shape[2:] == (34, 52)
    assert_near(found, transformed(steps, IMAGES, keys_for(IMAGES)))


def test_a_bicubic_crop_of_a_jpeg_is_that_of_the_whole_image(tmp_path):
    data = encode(photo(200, 300))
    steps = [T.RandomShortestSize(80, interpolation="bicubic"), T.CenterCrop(32)]
    expected = planar(opened(data).resize((120, 80), Image.BICUBIC))[:, 24:56, 44:76]
    assert_within(images_of(write(tmp_path, [data]), steps)[0], expected, 1)


@pytest.mark.parametrize(
    "make_steps, message",
    [
        (lambda: [T.ScaleJitter((8, 8))], "random sizes.*RandomCrop"),
        (lambda: [T.RandomZoomOut(), T.Map(np.negative)], "random sizes"),
        (lambda: [T.RandomResize(4, 30), T.RandomCrop(20)], "pad_if_needed"),
        (lambda: [T.RandomResize(9, 8)], "max_size"),
        (lambda: [T.RandomShortestSize([])], "min_size"),
        (lambda: [T.ScaleJitter((8, 8), (2, 1))], "scale_range"),
        (lambda: [T.RandomZoomOut(side_range=(0.5, 2))], "side_range"),
        (lambda: [T.Pad(-1)], "padding"),
    ],
)
def test_what_cannot_work_is_named(make_steps, message):
    with pytest.raises(stoker.ConfigError, match=message):
        apply(make_steps(), IMAGES)


@pytest.mark.parametrize("first", [T.Pad(2), T.RandomZoomOut()])
def test_fields_of_different_sizes_cannot_share_a_border(first):
    fields = {"a": Field((8, 8), "u1"), "b": Field((4, 4), "u1")}
    with pytest.raises(stoker.ConfigError, match="cannot share"):
        plan({("a", "b"): [first, T.Resize((6, 6))]}, fields)


def test_fields_that_drew_their_sizes_apart_cannot_share_a_crop():
    source = stoker.Arrays({"a": IMAGES, "b": IMAGES})
    transform = {"a": make([JITTER]), "b": make([JITTER]), ("a", "b"): make([CROP])}
    with pytest.raises(stoker.DataError, match="one height and width"):
        epoch(source, transform)
