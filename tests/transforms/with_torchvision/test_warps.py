"""Warps beside torchvision's: values at fixed parameters, and distributions."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from stoker import transforms as T
from tests.transforms.support import apply, samples

MODES = [InterpolationMode.NEAREST, InterpolationMode.BILINEAR]
IMAGES = samples((3, 37, 50), "u1", 2)
SIZE = IMAGES.shape[-2:]


def assert_alike(found, expected, mode):
    """Within a level. A place that is halfway between two pixels may be rounded to either."""
    assert found.shape == expected.shape
    is_off = abs(found.astype(int) - expected.numpy()) > 1
    assert is_off.mean() <= (0.002 if mode == InterpolationMode.NEAREST else 0)


def ramps(count):
    """Each pixel's x and y, and a third channel of ones."""
    y, x = np.indices(SIZE, np.float32)
    return np.tile([x, y, np.ones_like(x)], (count, 1, 1, 1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("angle", [0, 33.3, -101.7, 180, 400])
@pytest.mark.parametrize(
    "more", [{}, {"expand": True, "fill": None}, {"center": (9, 30), "fill": (255, 9, 99)}]
)
def test_rotation(mode, angle, more):
    ours, theirs = (x.RandomRotation((angle, angle), mode, **more) for x in (T, v2))
    assert_alike(apply([ours], IMAGES), theirs(torch.tensor(IMAGES)), mode)


@pytest.mark.parametrize("angle", [90, -90, 45, 3, 217])
@pytest.mark.parametrize("center", [None, (7, 11)])
def test_expansion(angle, center):
    ours, theirs = (x.RandomRotation((angle, angle), MODES[1], True, center) for x in (T, v2))
    assert_alike(apply([ours], IMAGES), theirs(torch.tensor(IMAGES)), MODES[1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "more",
    [
        {"scale": (0.613, 0.613), "fill": 200},
        {"shear": (21, 21)},
        {"shear": (-9, -9, 31, 31), "scale": (1.7, 1.7), "center": (40, 3)},
    ],
)
def test_affine(mode, more):
    ours, theirs = (x.RandomAffine((14, 14), interpolation=mode, **more) for x in (T, v2))
    assert_alike(apply([ours], IMAGES), theirs(torch.tensor(IMAGES)), mode)


def test_a_perspective_takes_whole_pixels_to_the_corners():
    """The corners are read back from ramps, beside which lies the image."""
    batch = np.concatenate([ramps(2), IMAGES], axis=1)
    corners = np.array([[0, 0], [49, 0], [49, 36], [0, 36]])
    for found, image in zip(
        apply([T.RandomPerspective(0.7, 1, fill=9)], batch), IMAGES, strict=True
    ):
        is_inside = abs(found[2] - 1) < 1e-5
        y, x = np.nonzero(is_inside)
        u, v = found[:2, is_inside].astype(float) + 0.5
        x, y, one, zero = x + 0.5, y + 0.5, np.ones(len(x)), np.zeros(len(x))
        rows = [
            [u, v, one, zero, zero, zero, -x * u, -x * v],
            [zero, zero, zero, u, v, one, -y * u, -y * v],
        ]
        fitted = np.linalg.lstsq(np.concatenate(rows, axis=1).T, np.concatenate([x, y]))[0]
        ends = np.c_[corners, np.ones(4)] @ np.append(fitted, 1).reshape(3, 3).T
        ends = ends[:, :2] / ends[:, 2:]
        assert_allclose(ends, ends.round(), atol=0.01)
        expected = F.perspective(
            torch.tensor(image).float(), corners.tolist(), ends.round().tolist(), fill=9
        )
        assert_allclose(found[3:], expected, atol=0.05)


def test_an_elastic_warp_resamples_as_torchvisions():
    found = apply([T.ElasticTransform(30, 3)], np.concatenate([ramps(1), IMAGES[:1]], axis=1))[0]
    shares = (found[:2] - ramps(1)[0, :2]).transpose(1, 2, 0) * 2 / SIZE[::-1]
    expected = F.elastic(torch.tensor(IMAGES[0]).float(), torch.tensor(shares[None]), fill=0)
    is_inside = abs(found[2] - 1) < 1e-6
    assert is_inside.mean() > 0.8
    assert_allclose(found[3:, is_inside], expected.numpy()[:, is_inside], atol=0.05)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomRotation", {"degrees": (-20, 70)}),
        ("RandomAffine", {"degrees": 0, "translate": (0.1, 0.2)}),
        ("RandomAffine", {"degrees": 9, "scale": (0.8, 1.4), "shear": (-5, 20, -12, 3)}),
        ("RandomPerspective", {"distortion_scale": 0.6, "p": 0.7}),
        ("ElasticTransform", {}),
        ("ElasticTransform", {"alpha": (8, 30), "sigma": (1.5, 2)}),
    ],
)
def test_distributions(name, arguments):
    """Of where some pixels come from, and of the differences between those."""
    torch.manual_seed(0)
    batch = ramps(600)
    ours, theirs = (getattr(x, name)(interpolation=MODES[1], **arguments) for x in (T, v2))
    results = apply([ours], batch), np.stack([theirs(x) for x in torch.tensor(batch)])
    picked = [x[:, :2, [18, 19, 18, 12, 25, 1], [25, 25, 27, 16, 36, 2]] for x in results]
    figures = [np.concatenate([x, np.diff(x)], 2).reshape(len(batch), -1).round(3) for x in picked]
    assert stats.ks_2samp(*figures, method="asymp").pvalue.min() > 2e-4
