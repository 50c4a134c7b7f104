import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import stoker
from stoker import transforms as T
from stoker.fields import Field
from tests.codecs.images.support import assert_within, encode, epoch, photo, planar
from tests.transforms.ragged.support import objects
from tests.transforms.reference import blended
from tests.transforms.support import apply, plan, samples

SIDES = st.tuples(st.integers(1, 70), st.integers(1, 70))


def places(height, width, count):
    """Images whose two channels hold each pixel's row and column."""
    return np.tile(np.indices((height, width), np.uint8), (count, 1, 1, 1))


def boxes(batch):
    """(top, left, height, width) of `places` that were enlarged with "nearest"."""
    corners = batch.min(axis=(2, 3))
    return np.hstack([corners, batch.max(axis=(2, 3)) - corners + 1]).astype(int)


# torch itself goes wrong at a new width of 1.
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@given(shape=SIDES, size=SIDES.filter(lambda size: size[1] > 1), antialias=st.booleans())
def test_floats_match_torch(mode, shape, size, antialias):
    torch = pytest.importorskip("torch")
    batch = samples((2, *shape), np.float32, 2)
    expected = torch.nn.functional.interpolate(
        torch.from_numpy(batch).double(), size, mode=mode, antialias=antialias
    )
    assert_within(apply([T.Resize(size, mode, antialias=antialias)], batch), expected.numpy(), 1e-5)


@pytest.mark.parametrize("dtype, antialias", [("uint8", False), ("int16", True)])
def test_bicubic_integers_saturate(device, dtype, antialias):
    torch = pytest.importorskip("torch")
    batch, limits = samples((2, 23, 19), dtype, 3), np.iinfo(dtype)
    exact = torch.nn.functional.interpolate(
        torch.from_numpy(batch).double(), (17, 30), mode="bicubic", antialias=antialias
    ).numpy()
    assert exact.min() < limits.min - 1 and exact.max() > limits.max + 1
    found = apply([T.Resize((17, 30), "bicubic", antialias=antialias)], batch, device)
    assert_within(found, exact.clip(limits.min, limits.max), 0.53)


def bicubic_by_pillow(batch, size):
    """One axis at a time, since Pillow 13 starts with y where that shrinks much more than x."""
    planes = [Image.fromarray(x) for x in np.concatenate(batch)]
    for height in (batch.shape[2], size[0]):
        planes = [x.resize((size[1], height), Image.BICUBIC) for x in planes]
    return np.reshape(planes, (*batch.shape[:2], *size))


def assert_nearly_equal(found, expected):
    """A sum that lies just at a half may round the other way, and then move the next sum."""
    assert_within(found, expected, 2)
    assert (found != expected).sum() <= 4 + found.size // 50


@given(shape=SIDES, size=SIDES, is_encoded=st.booleans())
def test_bicubic_bytes_are_rounded_and_clipped_as_pillows(shape, size, is_encoded):
    batch, steps = samples((3, *shape), np.uint8, 2), [T.Resize(size, "bicubic")]
    files = objects([encode(Image.fromarray(x.transpose(1, 2, 0)), "PNG") for x in batch])
    found = apply([T.Decode(), *steps], files) if is_encoded else apply(steps, batch)
    assert_nearly_equal(found, bicubic_by_pillow(batch, size))


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_they_are_so_on_devices_and_under_flips_and_borders(device, mode):
    batch = samples((2, 41, 29), np.uint8, 3)
    resize = T.RandomShortestSize(23, interpolation="bicubic")
    steps = [resize, T.RandomHorizontalFlip(1), T.Pad(3, 9, mode), T.CenterCrop((38, 29))]
    expected = bicubic_by_pillow(batch, (32, 23))[..., ::-1]
    fill = {"constant_values": 9} if mode == "constant" else {}
    expected = np.pad(expected, [(0, 0), (0, 0), (3, 3), (3, 3)], mode, **fill)
    assert_nearly_equal(apply(steps, batch, device), expected)


@given(shape=SIDES, size=SIDES)
def test_bytes_match_pillow(shape, size):
    image = photo(*shape)
    (found,) = apply([T.Resize(size)], np.ascontiguousarray(planar(image))[np.newaxis])
    assert_within(found, planar(image.resize(size[::-1], Image.BILINEAR)), 1)


# At sizes where a centre falls between two pixels, Pillow's rounding errors pick either.
@pytest.mark.parametrize("size", [(10, 35), (48, 12)])
def test_nearest_matches_pillow(device, size):
    batch = samples((20, 31), np.uint8, 3)
    expected = [np.asarray(Image.fromarray(x).resize(size[::-1], Image.NEAREST)) for x in batch]
    np.testing.assert_array_equal(apply([T.Resize(size, "nearest")], batch, device), expected)


@pytest.mark.parametrize(
    "dtype, tolerance",
    [
        ("uint8", 0.501),
        ("int16", 0.51),
        ("uint32", 0.501),
        ("int64", 2.0**15),
        ("float16", 1e-3),
        (ml_dtypes.bfloat16, 4e-3),
        ("float64", 1e-14),
    ],
)
def test_every_kind_of_number_is_blended(device, dtype, tolerance):
    batch = samples((2, 2, 23, 19), dtype, 3)
    if batch.dtype.kind in "iu":
        batch[0], batch[1] = np.iinfo(dtype).max, np.iinfo(dtype).min
    found = apply([T.Resize((9, 30), "bilinear")], batch, device)
    assert found.dtype == batch.dtype
    assert_within(found, blended(batch, (9, 30)), tolerance)


def test_nearest_keeps_64_bits_exactly(device):
    batch = samples((9, 9), np.int64, 2)
    found = apply([T.Resize(27)], batch, device)
    np.testing.assert_array_equal(found, batch.repeat(3, axis=1).repeat(3, axis=2))


def test_a_nan_spreads_no_further_than_its_weight(device):
    batch = np.ones((1, 12, 12), np.float32)
    batch[0, 4, 7] = np.nan
    found = apply([T.Resize((4, 12))], batch, device)
    assert np.argwhere(np.isnan(found[0])).tolist() == [[1, 7]]


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ((20,), (20, 31)),
        ((20, None, 25), (16, 25)),
        ((None, None, 35), (22, 35)),
        (([45],), (45, 70)),
    ],
)
def test_one_number_sizes_the_shorter_side(arguments, expected):
    for order in (1, -1):
        field = Field((45, 70)[::order], np.uint8)
        stages = plan({"x": T.Resize(*arguments)}, {"x": field})["x"]
        assert (stages[-1].output if stages else field).shape == expected[::order]


def test_a_random_crop_is_the_resized_box_on_every_device(device):
    grid, batch = places(30, 41, 40), samples((2, 30, 41), np.float32, 40)
    drawn = boxes(apply([T.RandomResizedCrop(48, interpolation="nearest")], grid))
    found = apply([T.RandomResizedCrop((14, 25))], batch, device)
    for image, result, (top, left, height, width) in zip(batch, found, drawn, strict=True):
        assert_within(
            result, blended(image[:, top : top + height, left : left + width], (14, 25)), 1e-5
        )


def torchvisions_boxes(height, width, scale, ratio, count=200_000):
    """The first of ten attempts that fits, or else the central box."""
    rng = np.random.default_rng(0)
    area = height * width * rng.uniform(*scale, (count, 10))
    aspect = np.exp(rng.uniform(*np.log(ratio), (count, 10)))
    sizes = np.rint(np.sqrt([area / aspect, area * aspect])).astype(int)
    fits = (sizes > 0).all(axis=0) & (sizes[0] <= height) & (sizes[1] <= width)
    h, w = sizes[:, np.arange(count), fits.argmax(axis=1)]
    failed = ~fits.any(axis=1)
    h[failed], w[failed] = (
        min(height, round(width / ratio[0])),
        min(width, round(height * ratio[1])),
    )
    top, left = (np.where(failed, n // 2, rng.integers(n + 1)) for n in (height - h, width - w))
    return np.stack([top, left, h, w], axis=1)


@pytest.mark.parametrize(
    "shape, scale, ratio", [((36, 48), (0.08, 1), (3 / 4, 4 / 3)), ((48, 14), (0.3, 0.9), (0.5, 3))]
)
def test_boxes_follow_torchvisions_distribution(shape, scale, ratio):
    found = boxes(apply([T.RandomResizedCrop(48, scale, ratio, "nearest")], places(*shape, 12000)))
    expected = torchvisions_boxes(*shape, scale, ratio)

    def measures(top, left, height, width):
        return top, left, height, width, height * width, height / width, top - left

    for ours, theirs in zip(measures(*found.T), measures(*expected.T), strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("shape, box", [((3, 40), [0, 18, 3, 4]), ((40, 3), [18, 0, 4, 3])])
def test_a_box_that_never_fits_falls_back_to_the_centre(device, shape, box):
    crop = T.RandomResizedCrop(8, scale=(0.9, 1), interpolation="nearest")
    assert boxes(apply([crop], places(*shape, 2), device)).tolist() == [box] * 2


@pytest.mark.parametrize(
    "name, dtype, interpolation",
    [
        ("Mask", "uint8", "bilinear"),
        ("y", "int64", None),
        ("y", "bool", None),
        ("y", "uint8", {"y": "nearest"}),
    ],
)
def test_masks_are_never_blended_and_follow_their_image(name, dtype, interpolation):
    inside = np.kron(samples((3, 3), bool, 8), np.ones((12, 12), bool))
    mask = (inside * 9).astype(dtype)
    source = stoker.Arrays({"image": inside.astype(np.uint8) * 200, name: mask})
    batch = epoch(source, {("image", name): T.RandomResizedCrop(31, interpolation=interpolation)})
    assert batch[name].dtype == dtype and set(np.unique(batch[name])) == set(np.unique(mask))
    assert len(np.unique(batch["image"])) > 10
    assert np.mean((batch["image"] > 100) == (batch[name] > 0)) > 0.99


def test_boxes_are_not_shared_among_sizes():
    fields = {"image": Field((3, 20, 20), np.uint8), "mask": Field((10, 10), np.uint8)}
    with pytest.raises(stoker.ConfigError, match="cannot share"):
        plan({("image", "mask"): T.RandomResizedCrop(8)}, fields)


def test_pad_to_works_on_arrays_too(device):
    images = samples((2, 5, 7), np.float32, 3)
    batch = epoch(stoker.Arrays({"image": images}), [T.PadTo((6, 9), -1)], device=device)
    expected = np.pad(images, [(0, 0), (0, 0), (0, 1), (0, 2)], constant_values=-1)
    np.testing.assert_array_equal(batch["image"], expected)
    assert batch["image_size"].tolist() == [[5, 7]] * 3


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: T.Resize(0), "size"),
        (lambda: T.Resize(None), "size"),
        (lambda: T.Resize((8, 8), max_size=9), "max_size"),
        (lambda: T.Resize(8, max_size=8), "max_size"),
        (lambda: T.Resize(8, "lanczos"), "bilinear"),
        (lambda: T.Resize(10**7), "pixels"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), "scale"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), "ratio"),
        (lambda: T.PadTo(5), "larger"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(stoker.ConfigError, match=message):
        plan({"x": make()}, {"x": Field((9, 9), np.uint8)})


@pytest.mark.parametrize("ratio, width, height", [(0.5, 18, 37), (2, 53, 26), (3, 53, 18)])
def test_the_fallback_box_rounds_as_torchvisions_does(device, ratio, width, height):
    batch = samples((37, 53), np.uint8, 1)
    crop = T.RandomResizedCrop((height, width), scale=(2, 2), ratio=(ratio, ratio))
    top, left = (37 - height) // 2, (53 - width) // 2
    expected = batch[:, top : top + height, left : left + width]
    np.testing.assert_array_equal(apply([crop], batch, device), expected)


def test_one_picture_at_two_scales_shares_its_flips():
    small = np.random.default_rng(0).integers(256, size=(40, 3, 6, 8), dtype=np.uint8)
    source = stoker.Arrays({"small": small, "large": small.repeat(2, -1).repeat(2, -2)})
    flips = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    (batch,) = stoker.Loader(source, 40, transform={("small", "large"): flips})
    np.testing.assert_array_equal(batch["large"], batch["small"].repeat(2, -1).repeat(2, -2))
    assert 0 < (batch["small"] == small).all(axis=(1, 2, 3)).sum() < 20
