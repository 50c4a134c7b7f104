"""What only translations use, on devices too. `with_torchvision/` tests the translating."""

import numpy as np
from numpy.testing import assert_array_equal

import stoker
from stoker import transforms as T
from stoker.transforms.bridges.stand_ins import PadIfSmaller, ToDtype
from tests.loader.device.on_device import fetch
from tests.transforms.support import apply, samples


def test_a_small_image_is_padded_below_and_on_the_right():
    images = samples((3, 4, 9), "u1")
    expected = np.pad(images, [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=7)
    assert_array_equal(apply(PadIfSmaller(6, fill=7), images), expected)


def test_so_is_a_mask_of_a_random_size_before_it_is_widened(any_device):
    steps = [
        T.RandomResize(3, 9),
        PadIfSmaller(6, 255),
        T.RandomCrop(6),
        ToDtype(None, mask="int64"),
    ]
    source = stoker.Arrays({"gt": np.ones((40, 5, 5), "u1")})
    (batch,) = fetch(stoker.Loader(source, 40, transform={T.Mask("gt"): steps}, device=any_device))
    sides = (batch["gt"][:, 0] == 1).sum(axis=1)
    is_inside = np.maximum(*np.indices((6, 6))) < sides[:, None, None]
    assert_array_equal(batch["gt"], np.where(is_inside, 1, 255), strict=True)
    assert set(sides) == {3, 4, 5, 6}
