"""Random parameters, recovered from the pixels, follow torchvision's distributions."""

import numpy as np
import pytest
from scipy import stats

from stoker import transforms as T
from tests.transforms.support import apply

COUNT = 4000


def results(transform, sample):
    return apply(transform, np.repeat(np.float32([sample]), COUNT, axis=0))


def assert_uniform(values, low, high):
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001


def assert_share(chosen, p):
    assert stats.binomtest(int(chosen.sum()), len(chosen), p).pvalue > 0.001


@pytest.mark.parametrize(("reach", "low", "high"), [(0.4, 0.6, 1.4), (1.5, 0, 2.5)])
def test_brightness_and_contrast_factors_are_uniform_and_independent(reach, low, high):
    dark, light = results(T.ColorJitter(reach, 0.3), [[0.1, 0.2]])[:, 0].T
    brightness = (dark + light) / 0.3
    contrast = (light - dark) / (0.1 * brightness)
    assert_uniform(brightness, low, high)
    assert_uniform(contrast, 0.7, 1.3)
    assert stats.pearsonr(brightness, contrast).pvalue > 0.001


def test_saturation_and_hue_are_uniform():
    color = np.reshape([0.5, 0.4, 0.4], (3, 1, 1))
    red, green, blue = results(T.ColorJitter(saturation=0.5, hue=0.1), color)[..., 0, 0].T
    chroma = red - np.minimum(green, blue)
    assert_uniform(chroma / 0.1, 0.5, 1.5)
    assert_uniform((green - blue) / chroma / 6, -0.1, 0.1)


def test_either_change_is_as_likely_to_come_first():
    # Brightness clips the 1 if it comes first.
    flat = results(T.ColorJitter((1.5, 1.5), (0, 0)), [[0, 1]])[:, 0, 0]
    assert set(flat) == {0.5, 0.75}
    assert_share(flat == 0.5, 0.5)


def test_a_blur_draws_one_uniform_sigma_for_both_axes():
    blurred = results(T.GaussianBlur(3, (0.5, 2)), np.pad([[1]], 2))
    np.testing.assert_allclose(blurred[:, 1, 2], blurred[:, 2, 1], rtol=1e-5)
    assert_uniform(np.sqrt(-0.5 / np.log(blurred[:, 2, 1] / blurred[:, 2, 2])), 0.5, 2)


def test_noise_is_normal_and_uncorrelated():
    noise = (results(T.GaussianNoise(1, 2, clip=False), np.zeros(51)) - 1) / 2
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert 4 < np.abs(noise).max() < 6
    for values in (noise, np.abs(noise)):
        assert np.abs(np.corrcoef(values.T) - np.eye(51)).max() < 5 / np.sqrt(COUNT)


def test_erased_boxes_are_like_those_drawn_by_rejection():
    rng, (rows, columns) = np.random.default_rng(0), (24, 60)
    area = rng.uniform(0.02, 0.33, 20 * COUNT) * rows * columns
    aspect = np.exp(rng.uniform(np.log(0.3), np.log(3.3), len(area)))
    sizes = np.rint(np.sqrt([area * aspect, area / aspect])).astype(int)
    heights, widths = sizes[:, (sizes[0] < rows) & (sizes[1] < columns)]
    tops, lefts = rng.integers(rows - heights + 1), rng.integers(columns - widths + 1)

    erased = results(T.RandomErasing(0.7), np.ones((rows, columns))) == 0
    chosen = erased.any(axis=(1, 2))
    assert_share(chosen, 0.7)
    down, across = erased[chosen].any(axis=2), erased[chosen].any(axis=1)
    found = [down.sum(1), across.sum(1), down.argmax(1), across.argmax(1)]
    for ours, expected in zip(found, [heights, widths, tops, lefts], strict=True):
        assert stats.ks_2samp(ours, expected).pvalue > 0.001


@pytest.mark.parametrize(
    ("transform", "p"),
    [
        (T.RandomGrayscale(), 0.1),
        (T.RandomApply([T.RandomGrayscale(0.5)], 0.6), 0.3),
        (T.RandomApply([T.RandomFlip(0, 0.5)], 0.6), 0.3),
    ],
)
def test_probabilities_multiply(transform, p):
    assert_share(results(transform, np.reshape([1, 0, 0], (3, 1, 1)))[:, 0, 0, 0] < 1, p)
