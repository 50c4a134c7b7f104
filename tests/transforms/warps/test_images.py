"""Warps of images. `with_torchvision/test_warps.py` compares them with torchvision's."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import stoker
from stoker import transforms as T
from stoker.fields import Field
from stoker.transforms.targets.motions import Crops, Points
from stoker.transforms.warps.bends import gaussian
from tests.transforms.reference import salt_of
from tests.transforms.support import apply, keys_for, load, plan, samples

WARPS = {
    "rotation": T.RandomRotation(170, "bilinear", center=(20, 11)),
    "affine": T.RandomAffine(30, (0.1, 0.2), (0.7, 1.4), (-9, 9, -5, 5), "bilinear"),
    "perspective": T.RandomPerspective(p=0.8),
    "elastic": T.ElasticTransform((25, 15), (4, 3)),
}


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f8"])
@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("bilinear", 1)])
def test_a_rotation_equals_scipys(dtype, interpolation, order):
    batch = samples((2, 2, 14, 35), dtype, 2)
    found = apply([T.RandomRotation((31.3, 31.3), interpolation, fill=None)], batch)
    expected = ndimage.rotate(
        batch.astype(float), 31.3, (-2, -1), reshape=False, order=order, mode="grid-constant"
    )
    assert found.dtype == dtype
    assert_allclose(found, expected, atol={"u1": 0.51, "i2": 1, "f2": 1e-3, "f8": 1e-5}[dtype])


@pytest.mark.parametrize("size", [(4, 4), (14, 35)])
def test_a_bicubic_rotation_equals_pillows(size, device):
    """Noise overshoots everywhere, which uint8 must not, also if it goes on as floats."""
    batch = samples((3, *size), "u1", 2)
    found = apply([T.RandomRotation((31.3, 31.3), "bicubic", fill=9), T.ToFloat()], batch, device)
    for at in np.ndindex(batch.shape[:2]):
        expected = Image.fromarray(batch[at].astype("f4")).rotate(31.3, Image.BICUBIC, fillcolor=9)
        assert_allclose(found[at] * 255, np.clip(expected, 0, 255), atol=0.01)


def test_an_image_with_no_room_for_a_cubic_is_not_blended():
    batch = samples((3, 3, 20), "u1", 2)
    found, expected = (apply([T.RandomRotation(9, x)], batch) for x in ("bicubic", "nearest"))
    assert_array_equal(found, expected)


def test_a_right_angle_with_expand_is_exact():
    batch = samples((3, 6, 19), "f4", 2)
    found = apply([T.RandomRotation((90, 90), "bilinear", expand=True)], batch)
    assert_array_equal(found, np.rot90(batch, 1, (2, 3)))


@pytest.mark.parametrize(("sigma", "length"), [(0, 5), (1.5, 40), (5, 9), (2, 1)])
def test_elastic_noise_is_blurred_as_by_scipy(sigma, length):
    noise, (_, firsts, weights) = samples((), "f8", length), gaussian(sigma, length)
    found = [noise[first:][: len(row)] @ row for first, row in zip(firsts, weights, strict=True)]
    assert_allclose(found, ndimage.gaussian_filter(noise, sigma, mode="mirror"), atol=1e-6)


@pytest.mark.parametrize("name", WARPS)
def test_points_follow_their_pixels(name):
    """Ramps show where each pixel comes from. That point must be moved to the pixel."""
    y, x = np.indices((33, 41), np.float32) + 0.5
    batch = np.tile([x, y, np.ones_like(x)], (8, 1, 1, 1))
    found = apply([WARPS[name]], batch)
    sample, row, column = np.nonzero(abs(found[:, 2] - 1) < 1e-6)
    origins = found[sample, :2, row, column].astype(float)
    (motion,) = WARPS[name]._motions(salt_of("x", 0), batch.shape[1:])
    sizes = np.tile([33, 41], (8, 1))
    moved = motion.move(Points(origins, sample, sizes, keys_for(batch), Crops())).xy
    centres = np.c_[column, row] + 0.5
    assert len(sample) > 3000 and abs(origins - centres).mean() > 0.3
    assert abs(moved - centres).mean() < (0.1 if name == "elastic" else 1e-4)


def test_masks_keep_their_values_and_have_a_fill_of_their_own():
    mask = np.tile(np.indices((24, 24)).sum(axis=0) // 12 % 2 * 200, (6, 1, 1)).astype("u1")
    fields = {"x": mask[:, None].repeat(3, axis=1), "gt": mask}
    warp = T.RandomPerspective(p=1, fill={"x": (1, 2, 3), "gt": 255})
    batch = load({("x", T.Mask("gt")): [warp]}, fields)
    assert set(np.unique(batch["gt"])) == {0, 200, 255}
    assert len(np.unique(batch["x"])) > 50
    assert_array_equal(
        np.median(batch["x"].transpose(0, 2, 3, 1)[batch["gt"] == 255], 0), (1, 2, 3)
    )
    assert (batch["gt"][batch["x"][:, 0] == 200] == 200).all()


def test_samples_that_are_not_chosen_stay_as_they_are():
    batch = samples((1, 9, 9), "f4", 200)
    batch[:, 0, 4, 4] = np.nan
    found = apply([T.RandomApply([T.RandomPerspective(1, p=0.5)], 0.6)], batch)
    assert 0.6 < (found.view("u4") == batch.view("u4")).all(axis=(1, 2, 3)).mean() < 0.8


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_devices_agree_with_the_host_to_the_bit(device, dtype):
    batch = samples((2, 21, 34), dtype, 5)
    warps = [T.RandomAffine(99, (0.1, 0.1), (0.9, 2), 9), T.RandomPerspective(fill=(5, 6))]
    transforms = [*warps, T.ElasticTransform(30, 2)]
    assert_array_equal(apply(transforms, batch, device), apply(transforms, batch))


@pytest.mark.parametrize("name", [*WARPS, "expand"])
def test_encoded_images_are_warped_at_their_own_sizes(name):
    warp = WARPS.get(name) or T.RandomRotation(60, expand=True)
    images = [samples(shape, "u1", 3) for shape in [(20, 31), (33, 18), (25, 25)]]
    files = np.empty(3, object)
    for k, image in enumerate(images):
        Image.fromarray(image.transpose(1, 2, 0)).save(file := io.BytesIO(), "png")
        files[k] = file.getvalue()
    found = load({"x": [T.Decode(), warp, T.CenterCrop(28)]}, {"x": files})["x"]
    for k, image in enumerate(images):
        steps = [T.RandomFlip(-1, p=0), warp, T.CenterCrop(28)]  # The warp has the same place.
        assert_array_equal(found[k], apply(steps, np.stack([image] * 3))[k])


def test_expanding_keeps_the_whole_image():
    batch = np.ones((8, 1, 20, 30), np.float32)
    found = load(
        {"x": [T.RandomRotation(180, "bilinear", True, fill=None), T.PadTo(40)]}, {"x": batch}
    )
    assert_allclose(found["x"].sum(axis=(1, 2, 3)), 600, rtol=0.005)
    assert len(np.unique(found["x_size"], axis=0)) > 4


def test_expanding_by_random_angles_needs_a_size_after_it():
    with pytest.raises(stoker.ConfigError, match="Resize or a crop must follow"):
        plan({"x": [T.RandomRotation(30, expand=True)]}, {"x": Field((3, 8, 8), "u1")})
