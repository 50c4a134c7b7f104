"""Colour transforms give torchvision's values, and draw as it does."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from stoker import transforms as T
from tests.transforms.ops.test_colors import photos
from tests.transforms.support import apply


def by_torchvision(transform, images):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # More only wait for each other, on such small images.
    return np.array([transform(image).numpy() for image in torch.from_numpy(images)], float)


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test of each column, at about one in a million."""
    for first, second in zip(ours.T, theirs.T, strict=True):
        # Between the values, so that rounding does not split a heap of equal ones.
        edges = np.linspace(second.min() - 0.013, second.max() + 0.017, 97)
        shares = [np.searchsorted(np.sort(x), edges) / len(x) for x in (first, second)]
        assert np.abs(shares[0] - shares[1]).max() < 2.7 * (1 / len(first) + 1 / len(second)) ** 0.5


@pytest.mark.parametrize("white", [255, 1])
@pytest.mark.parametrize(
    ("name", "arguments", "levels"),
    [
        ("RandomInvert", (1,), 0),
        ("RandomSolarize", (0.4, 1), 0),
        ("RandomPosterize", (0, 1), 0),
        ("RandomPosterize", (3, 1), 0),
        ("RandomPosterize", (8, 1), 0),
        ("RandomEqualize", (1,), 0),
        ("RandomAutocontrast", (1,), 1),
        ("RandomAdjustSharpness", (0, 1), 1),
        ("RandomAdjustSharpness", (2, 1), 1),
        ("Grayscale", (1,), 1),
        ("Grayscale", (3,), 1),
    ],
)
def test_values(name, arguments, levels, white):
    images = photos() if white == 255 else photos().astype("f4") / 255
    arguments = (arguments[0] * white, 1) if name == "RandomSolarize" else arguments
    ours = apply([getattr(T, name)(*arguments)], images)
    theirs = by_torchvision(getattr(v2, name)(*arguments), images)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=levels if white == 255 else 1e-5)


def test_distortions_are_distributed_alike():
    image = np.array([[0.1, 0.9], [0.45, 0.3], [0.8, 0.55]], "f4").reshape(3, 1, 2)
    images = np.tile(image, (3000, 1, 1, 1))
    ours = apply([T.RandomPhotometricDistort()], images)
    theirs = by_torchvision(v2.RandomPhotometricDistort(), images)
    assert_same_distribution(ours.reshape(-1, 6), theirs.reshape(-1, 6))
