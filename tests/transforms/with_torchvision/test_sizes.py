"""Resizing and borders give torchvision's values, and draw sizes and places as it does."""

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker import transforms as T
from tests.codecs.images.support import assert_within, epoch, photo, planar
from tests.transforms.support import apply

PHOTOS = np.stack([planar(photo(37, 50, seed)) // 2 + 64 for seed in range(2)])
BICUBIC = v2.InterpolationMode.BICUBIC


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("Resize", (20, BICUBIC)),
        ("Resize", ((60, 31), BICUBIC, None, False)),
        ("RandomResize", (24, 25)),
        ("RandomShortestSize", (60, 75, BICUBIC)),
        ("ScaleJitter", ((40, 90), (0.75, 0.75))),
        ("Pad", ((1, 2, 3, 4), (5, 6, 7))),
        ("Pad", ((3, 5), 0, "reflect")),
    ],
)
def test_values(name, arguments):
    theirs = getattr(v2, name)(*arguments)(torch.from_numpy(PHOTOS))
    assert_within(apply([getattr(T, name)(*arguments)], PHOTOS), theirs.numpy(), 1)


def measures(image):
    """The size, and the corner of the part that is 1, of what is not 2."""
    rows, columns = np.nonzero(image != 2)
    height, width = rows.max() + 1, columns.max() + 1
    top, left = np.argwhere(image == 1)[0]
    return height, width, top, left, top - left


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("RandomResize", {"min_size": 8, "max_size": 12}),
        ("RandomShortestSize", {"min_size": [8, 16, 32], "max_size": 40}),
        ("ScaleJitter", {"target_size": (20, 30), "scale_range": (0.3, 2)}),
        ("RandomZoomOut", {"side_range": (1.2, 3), "p": 0.7}),
    ],
)
def test_distributions(name, arguments):
    images = np.ones((2000, 1, 8, 16), np.uint8)
    steps = [getattr(T, name)(**arguments), T.PadTo(64, 2)]
    ours = epoch(stoker.Arrays({"image": images}), steps, 500)["image"]
    torch.manual_seed(0)
    transform = getattr(v2, name)(**arguments)
    theirs = [transform(tv_tensors.Image(image)).numpy() for image in images]
    found, expected = (np.array([measures(x[0]) for x in each]).T for each in (ours, theirs))
    for one, other in zip(found, expected, strict=True):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 0.001
