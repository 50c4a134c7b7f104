"""Changes of tone and colour, against Pillow and plain NumPy."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import stoker
from stoker import transforms as T
from tests.transforms.support import apply, load, samples

# Name: (the transform, what Pillow does, by how many levels they may differ).
WITH_PILLOW = {
    "invert": (T.RandomInvert(1), ImageOps.invert, 0),
    "solarize": (T.RandomSolarize(128, 1), ImageOps.solarize, 0),
    "posterize": (T.RandomPosterize(3, 1), lambda x: ImageOps.posterize(x, 3), 0),
    "equalize": (T.RandomEqualize(1), ImageOps.equalize, 0),
    "autocontrast": (T.RandomAutocontrast(1), ImageOps.autocontrast, 1),
    "sharpen": (T.RandomAdjustSharpness(2, 1), lambda x: ImageEnhance.Sharpness(x).enhance(2), 1),
}
# Name: (sample shape, dtype, transforms), for the checks of device kernels.
CHAINS = {
    "tones": ((3, 17, 19), "u1", [transform for transform, *_ in WITH_PILLOW.values()]),
    "distortion": (
        (2, 3, 6, 7),
        "f4",
        [T.RandomPhotometricDistort(), T.Grayscale(), T.Grayscale(3)],
    ),
    "gamma": ((2, 5, 7, 9), "f4", [T.RandomGamma3D(p=1), T.RandomGamma3D(p=1, retain_stats=True)]),
}


def photos(count=6):
    """Each has its own uneven histogram. The last two have flat and nearly flat channels."""
    random = np.random.default_rng(0)
    middles = random.uniform(60, 200, (count, 3, 1, 1))
    images = random.normal(middles, 25, (count, 3, 33, 41)).clip(0, 255).astype(np.uint8)
    images[-2:, :2] = 77
    images[-1, 1, 0, :5] = 3
    return images


def by_pillow(change, images):
    changed = [change(Image.fromarray(image.transpose(1, 2, 0))) for image in images]
    return np.array(changed, float).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("name", WITH_PILLOW)
def test_a_tone_matches_pillow(name, device):
    transform, change, levels = WITH_PILLOW[name]
    result = apply([transform], photos(), device)
    assert result.dtype == np.uint8
    assert np.abs(result - by_pillow(change, photos())).max() <= levels


@pytest.mark.parametrize("name", ["solarize", "posterize", "equalize"])
def test_unrounded_integers_count_as_their_nearest_level(name):
    transform, change, _ = WITH_PILLOW[name]
    result = apply([T.GaussianNoise(-0.4 / 255, 0), transform], photos())
    np.testing.assert_array_equal(result, by_pillow(change, photos()))


def test_autocontrast_does_not_stretch_what_rounding_would_remove():
    flat = np.full_like(photos(), 77)
    result = apply([T.GaussianNoise(0, 0.01 / 255), T.RandomAutocontrast(1)], flat)
    np.testing.assert_array_equal(result, flat)


def test_equalize_takes_floats_that_are_no_level():
    image = np.array([np.nan, np.inf, -np.inf, 1e30, -1, 0.5], "f4").reshape(1, 1, 2, 3)
    result = apply([T.RandomEqualize(1)], image)
    np.testing.assert_allclose(result.ravel(), [0, 1, 0, 1, 0, 127 / 255], atol=1e-6)


def test_grayscale_gives_one_channel_or_three(device):
    expected = by_pillow(lambda x: x.convert("L").convert("RGB"), photos())
    one = apply([T.Grayscale()], photos(), device)
    assert np.abs(one - expected[:, :1]).max() <= 1 and one.shape[1] == 1
    for images in (one, photos()):
        np.testing.assert_array_equal(apply([T.Grayscale(3)], images, device), one.repeat(3, 1))


@pytest.mark.parametrize(
    "transforms",
    [
        [T.RandomEqualize(), T.RandomAdjustSharpness(2)],
        [T.RandomPhotometricDistort()],
        [T.RandomChoice([T.Grayscale(3), T.RandomSolarize(128, 1)])],
        [T.Grayscale()],
        [T.Grayscale(), T.Grayscale(3)],
    ],
)
def test_files_of_any_size_are_changed_before_their_crop(transforms, tmp_path):
    (tmp_path / "a").mkdir()
    for number, image in enumerate([*photos()[:-1], photos()[-1, :, :20]]):
        Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / "a" / f"{number}.png")
    entries = {"image": [*transforms, T.CenterCrop((17, 41))]}
    (batch,) = stoker.Loader(stoker.ImageFolder(tmp_path), 6, transform=entries)
    expected = load({"image": transforms}, {"image": photos()})["image"][..., 8:25, :]
    np.testing.assert_array_equal(batch["image"][:-1], expected[:-1], strict=True)


def test_distortion_makes_each_change_with_its_probability(device):
    """A halving of the brightness shows in the sum, and a shuffle in the order."""
    pixels = np.tile(np.array([0.2, 0.4, 0.8], "f4").reshape(3, 1, 1), (3000, 1, 1, 1))
    distort = T.RandomPhotometricDistort((0.5, 0.5), (1, 1), (1, 1), (0, 0), p=0.6)
    result = apply([distort], pixels, device).reshape(-1, 3)
    assert np.isclose(result.sum(axis=1), 0.7).mean() == pytest.approx(0.6, abs=0.03)
    orders, counts = np.unique(result.argsort(axis=1), axis=0, return_counts=True)
    assert orders.tolist() == [list(x) for x in itertools.permutations(range(3))]
    np.testing.assert_allclose(counts / 3000, [0.5, *[0.1] * 5], atol=0.03)


@pytest.mark.parametrize(("invert", "retain_stats"), [(False, False), (True, True)])
def test_gamma_follows_its_formula(invert, retain_stats, device):
    volumes = samples((2, 5, 7, 9), "f4", 3) * np.float32(2000) - np.float32(900)
    volumes[0, 0] = 7
    gamma = T.RandomGamma3D((1.4, 1.4), 1, invert=invert, retain_stats=retain_stats)
    result, sign = apply([gamma], volumes, device), -1 if invert else 1
    assert (result[0, 0] == 7).all()
    for found, volume in zip(result.reshape(6, -1)[1:], volumes.reshape(6, -1)[1:], strict=True):
        x = sign * volume.astype(float)
        y = ((x - x.min()) / np.ptp(x)) ** 1.4 * np.ptp(x) + x.min()
        y = (y - y.mean()) / y.std() * x.std() + x.mean() if retain_stats else y
        np.testing.assert_allclose(found, sign * y, atol=0.005)


def test_each_channel_draws_a_gamma_from_either_side_of_one(device):
    volumes = np.tile(np.array([0, 0.5, 1], "f4"), (1000, 2, 1, 1, 1))
    gammas = -np.log2(apply([T.RandomGamma3D((0.9, 2), 1)], volumes, device)[:, :, 0, 0, 1])
    quantiles = np.quantile(gammas, [0, 0.25, 0.45, 0.75, 1])
    np.testing.assert_allclose(quantiles, [0.9, 0.95, 0.99, 1.5, 2], atol=0.05)
    assert abs(np.corrcoef(gammas.T)[0, 1]) < 0.1


def test_only_some_samples_cannot_lose_channels():
    with pytest.raises(stoker.ConfigError, match="keep their 3 channels"):
        apply([T.RandomApply([T.Grayscale()])], photos())


def test_a_threshold_in_other_units_is_noticed():
    with pytest.raises(stoker.ConfigError, match="above white"):
        apply([T.ToFloat(), T.RandomSolarize(128)], photos())
    with pytest.warns(UserWarning, match="ToFloat"):
        apply([T.RandomSolarize(0.5)], photos())
