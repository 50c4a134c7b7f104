"""Policies have torchvision's operations and magnitudes, and draw them as it does."""

import collections

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from stoker import transforms as T
from stoker.transforms.ops.policy import Operation, Policy
from stoker.transforms.ops.sub_policies import SUB_POLICIES
from tests.transforms.ops.test_colors import photos
from tests.transforms.support import apply
from tests.transforms.with_torchvision.test_colors import assert_same_distribution, by_torchvision

MAGNITUDES = {
    **dict.fromkeys(["Identity", "AutoContrast", "Equalize", "Invert"], 0),
    **dict.fromkeys(["ShearX", "ShearY", "Brightness", "Color", "Contrast", "Sharpness"], 0.27),
    **dict.fromkeys(["TranslateX", "TranslateY", "Rotate"], 9.6),
    "Posterize": 5,
    "Solarize": 0.7,
}


@pytest.mark.parametrize(
    ("interpolation", "fill"), [("nearest", None), ("bilinear", None), ("bilinear", (9, 99, 199))]
)
@pytest.mark.parametrize("name", MAGNITUDES)
def test_an_operation(name, interpolation, fill):
    images, theirs = photos(), v2.RandAugment(interpolation=interpolation, fill=fill)
    for magnitude in MAGNITUDES[name] * np.array([1, 1 if name.endswith("ize") else -1]):
        ours = Policy([[Operation(name, magnitude)]], 1, interpolation, fill, is_relative=False)
        expected = theirs._apply_image_or_video_transform(
            torch.from_numpy(images), name, float(magnitude), interpolation, theirs._fill
        )
        differs = np.abs(apply([ours], images) - expected.numpy().astype(int)) > 1
        # A place that lies halfway between two pixels may go to either.
        assert differs.mean() <= 0.001 * (interpolation == "nearest" and name == "Rotate")


@pytest.mark.parametrize("name", ["ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"])
def test_a_bicubic_operation(name):
    """torchvision has those only for Pillow's images."""
    images, magnitude, fill = photos(), MAGNITUDES[name], (9, 99, 199)
    ours = Policy([[Operation(name, magnitude)]], 1, "bicubic", fill, is_relative=False)
    theirs = v2.RandAugment(fill=fill)
    for found, image in zip(apply([ours], images), images, strict=True):
        expected = theirs._apply_image_or_video_transform(
            Image.fromarray(image.transpose(1, 2, 0)), name, magnitude, "bicubic", theirs._fill
        )
        assert np.abs(found.transpose(1, 2, 0) - np.asarray(expected, int)).max() <= 1


@pytest.mark.parametrize("policy", v2.AutoAugmentPolicy)
def test_the_sub_policies(policy):
    theirs = [
        ", ".join(" ".join(str(x) for x in step if x is not None) for step in pair)
        for pair in v2.AutoAugment(policy)._policies
    ]
    assert [line.strip() for line in SUB_POLICIES[policy.value].strip().splitlines()] == theirs


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandAugment", (1,)),
        ("RandAugment", (1, 4, 6)),
        ("TrivialAugmentWide", (4,)),
    ],
)
def test_the_same_images_can_come_and_as_often(name, arguments):
    """torchvision's results for one image are few, and each of ours must be one of them."""
    images = np.tile(photos()[0].astype("f4") / 255, (1500, 1, 1, 1))
    ours = apply([getattr(T, name)(*arguments)], images)
    theirs = by_torchvision(getattr(v2, name)(*arguments), images)
    kinds = list({x.tobytes(): x for x in theirs}.values())
    counts = [collections.Counter(), collections.Counter()]
    for counter, results in zip(counts, (ours, theirs), strict=True):
        found = {x.tobytes(): x for x in results}
        for data, count in collections.Counter(x.tobytes() for x in results).items():
            same = [(np.abs(found[data] - kind) > 1e-4).mean() < 0.005 for kind in kinds]
            counter[same.index(True)] += count
    assert counts[0].keys() == counts[1].keys()
    for kind, count in counts[1].items():
        assert abs(counts[0][kind] - count) < 4.5 * (counts[0][kind] + count) ** 0.5


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandAugment", ()),
        ("TrivialAugmentWide", ()),
        *[("AutoAugment", (policy,)) for policy in v2.AutoAugmentPolicy],
    ],
)
def test_whole_policies_are_distributed_alike(name, arguments):
    images = np.tile(photos()[0].astype("f4") / 255, (1500, 1, 1, 1))
    ours = apply([getattr(T, name)(*arguments)], images)
    theirs = by_torchvision(getattr(v2, name)(*arguments), images)

    def features(x):
        spreads = [x.mean(axis=(1, 2, 3)), x.std(axis=(1, 2, 3)), (x == 0).mean(axis=(1, 2, 3))]
        return np.column_stack([*spreads, x[:, 0, 2, 3], x[:, 1, -3, -2]])

    assert_same_distribution(features(ours), features(theirs))
