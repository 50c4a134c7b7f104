"""Masks keep their classes and their own fill, or else there is a warning."""

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.fields import Field
from tests.codecs.images.support import encode, epoch
from tests.transforms.ragged.support import objects
from tests.transforms.support import plan, samples

INSIDE = np.kron(samples((3, 4), bool, 8), np.ones((12, 12), bool))
IMAGES, MASKS = INSIDE[:, None].repeat(3, axis=1).astype("u1") * 200, INSIDE.astype("u1") * 15


def pairs_in_files(folder, **options):
    for number, (image, mask) in enumerate(zip(IMAGES, MASKS, strict=True)):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{number}.jpg", quality=95)
        indexed = Image.fromarray(mask)
        indexed.putpalette(bytes(range(255, -1, -1)) * 3)
        indexed.save(folder / f"{number}.png")
    return stoker.Files({"image": f"{folder}/*.jpg", "gt": f"{folder}/*.png"}, **options)


@pytest.fixture(params=["arrays", "files", "an array beside a file"])
def pairs(request, tmp_path):
    if request.param == "arrays":
        return stoker.Arrays({"image": IMAGES, "gt": MASKS})
    files = pairs_in_files(tmp_path, mode={"gt": "MASK"})
    if request.param == "files":
        return files
    return stoker.join([files.select("image"), stoker.Arrays({"gt": MASKS})])


@pytest.mark.parametrize(
    "make_steps",
    [
        lambda fill: [
            T.ScaleJitter((48, 48), (0.5, 1.5), "bicubic"),
            T.RandomHorizontalFlip(),
            T.RandomCrop(50, pad_if_needed=True, fill=fill),
        ],
        lambda fill: [T.RandomZoomOut(fill, (1, 2), p=1), T.RandomResizedCrop(64, (0.8, 1))],
        lambda fill: [T.Pad(5, fill), T.Resize((60, 70))],
        lambda fill: [T.RandomResize(30, 45), T.PadTo(64, fill)],
    ],
)
def test_a_mask_follows_its_image_and_has_its_own_fill(pairs, make_steps):
    batch = epoch(pairs, {("image", T.Mask("gt")): make_steps({"gt": 255, "others": 100})})
    image = batch["image"][:, 0]
    mask = batch["gt"].reshape(image.shape)
    assert set(np.unique(mask)) == {0, 15, 255} and len(np.unique(image)) > 10
    shown = np.array([0, 255, 15])[np.digitize(image, [50, 150])]
    assert np.mean(shown == mask) > 0.95


@pytest.mark.parametrize(
    "fill, expected",
    [
        ({"gt": 255}, (0, 255)),
        ({T.Mask("gt"): 255, "image": (7, 8, 9)}, (7, 255)),
        ({T.Mask: 255, "others": 3}, (3, 255)),
        ({T.Mask: 255, "gt": 4}, (0, 4)),
        (5, (5, 5)),
    ],
)
def test_fill_is_by_field(fill, expected):
    source = stoker.Arrays({"image": IMAGES, "gt": MASKS})
    batch = epoch(source, {("image", T.Mask("gt")): T.Pad(1, fill)})
    assert (batch["image"][0, 0, 0, 0], batch["gt"][0, 0, 0]) == expected


def test_a_fill_for_no_field_is_refused():
    with pytest.raises(stoker.ConfigError, match="fill names 'mask'; the fields are"):
        plan({"gt": T.Pad(1, {"mask": 255})}, {"gt": Field((4, 4), "u1")})


@pytest.mark.parametrize(
    "image, name, shape, dtype, interpolation",
    [
        ((3, 8, 8), "regions", (8, 8), "u1", None),
        ((3, 8, 8), "regions", (1, 8, 8), "i2", None),
        ((1, 4, 8, 8), "organs", (4, 8, 8), "u1", None),
        ((8, 8), "gt", (8, 8), "u1", None),
        ((1, 8, 8), "target", (1, 8, 8), "i8", "bilinear"),
        ((3, 8, 8), "mask", (8, 8), "f4", None),
    ],
)
def test_a_likely_mask_that_is_blended_gets_a_warning(image, name, shape, dtype, interpolation):
    fields = {"image": Field(image, "u1"), name: Field(shape, dtype)}
    with pytest.warns(stoker.StokerWarning, match=rf"Mask\('{name}'\)") as seen:
        plan({("image", name): T.Resize(5, interpolation)}, fields)
    assert len(seen) == 1
    plan({("image", T.Mask(name)): T.Resize(5, interpolation)}, fields)
    plan({("image", name): T.Resize(5, {name: "bilinear"})}, fields)


@pytest.mark.parametrize(
    "shapes",
    [
        {"left": (8, 8), "right": (8, 8)},
        {"blurred": (3, 8, 8), "target": (3, 8, 8)},
        {"frames": (5, 3, 8, 8), "next": (3, 8, 8)},
        {"grey": (1, 8, 8), "mask": (4, 8, 8)},
    ],
)
def test_images_get_no_warning(shapes):
    plan({tuple(shapes): T.Resize(5)}, {name: Field(x, "u1") for name, x in shapes.items()})


def test_a_mask_that_is_decoded_as_colours_gets_a_warning(tmp_path):
    with pytest.warns(stoker.StokerWarning, match=r"mode=\{'gt': 'MASK'\}"):
        epoch(pairs_in_files(tmp_path), {("image", T.Mask("gt")): T.CenterCrop(9)})


def test_one_decode_serves_an_image_and_its_mask():
    mask = Image.fromarray(MASKS[0])
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    row = np.frombuffer(encode(mask, "PNG"), np.uint8)[None]
    batch = epoch(stoker.Arrays({"image": row, "gt": row}), {("image", T.Mask("gt")): T.Decode()})
    assert batch["image"].shape == (1, 3, 36, 48)
    np.testing.assert_array_equal(batch["gt"][0], MASKS[:1])


def test_a_mask_without_channels_has_none_to_move():
    fields = {"image": Field((6, 7, 3), "u1"), "gt": Field((6, 7), "u1")}
    stages = plan({("image", T.Mask("gt")): [T.ChannelsFirst(), T.ChannelsLast()]}, fields)
    assert stages == {"image": [], "gt": []}


@pytest.mark.parametrize(("name", "channels"), [("mask", 3), ("target", 1)])
@pytest.mark.parametrize("transform", [T.GaussianBlur(3), T.ColorJitter(0.5), T.RandomInvert()])
def test_a_transform_of_values_warns_of_an_unmarked_mask(name, channels, transform):
    fields = {"image": np.zeros((2, 3, 8, 8), "u1"), name: np.zeros((2, channels, 8, 8), "u1")}
    with pytest.warns(stoker.StokerWarning, match=f"change its values.*Mask..{name}"):
        stoker.Loader(stoker.Arrays(fields), 2, transform={("image", name): [transform]})


@pytest.mark.parametrize("last", [T.Resize((4, 4)), T.CenterCrop(4)])
def test_later_work_on_varying_sizes_does_not_hide_a_mask_of_another_size(last):
    images = objects([np.ones((1, 8 + k, 9), "u1") for k in range(4)])
    masks = objects([np.ones((1, 8 + k + (k == 2), 9), "u1") for k in range(4)])
    steps = [T.RandomCrop(6), T.RandomResize(4, 8), T.PerSample(np.copy), last]
    loader = stoker.Loader(
        stoker.Arrays({"image": images, "mask": masks}),
        4,
        transform={("image", T.Mask("mask")): steps},
        on_error="mask",
    )
    assert next(iter(loader))["_valid"].tolist() == [True, True, False, True]
