"""Transforms without random draws give torchvision's values."""

import numpy as np
import torch
from torchvision.transforms import v2

from stoker import transforms as T
from tests.transforms.support import apply, samples


def test_crop_and_normalize():
    images, statistics = samples((3, 12, 15), "u1"), ((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))
    theirs = v2.Compose(
        [v2.CenterCrop((7, 18)), v2.ToDtype(torch.float32, scale=True), v2.Normalize(*statistics)]
    )
    ours = apply([T.CenterCrop((7, 18)), T.ToFloat(), T.Normalize(*statistics)], images)
    np.testing.assert_allclose(ours, theirs(torch.from_numpy(images)), atol=1e-5)
