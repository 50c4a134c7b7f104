"""torchvision's transforms, untranslated: they run in PerSample, and are refused elsewhere."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker import transforms as T
from tests.transforms.support import apply, load, samples

IMAGES = samples((3, 12, 15), "u1")
POINTERS = "from_torchvision.*PerSample"


@pytest.mark.parametrize(
    "transform",
    [
        v1.RandomHorizontalFlip(0.01),
        v1.Compose([v1.ToTensor()]),
        v2.RandomInvert(1),
        v2.Compose([v2.RandomInvert(1), v2.Lambda(np.negative)]),
        torch.nn.Sequential(v2.RandomInvert(1)),
        v2.functional.invert,
        v2.MixUp(num_classes=3),
    ],
    ids=lambda x: type(x).__name__,
)
def test_each_wrong_place_points_to_the_right_ones(transform):
    for wrap in (lambda x: x, lambda x: [x], T.Map, T.MapBatch, lambda x: T.RandomApply([x])):
        with pytest.raises(stoker.ConfigError, match=POINTERS):
            apply(wrap(transform), IMAGES)
    for steps in (transform, [transform]):
        with pytest.raises(stoker.ConfigError, match=r"\{'x': from_torchvision"):
            load(steps, {"x": IMAGES})
    with pytest.raises(stoker.ConfigError, match='pass as_type="torch"'):
        T.PerSample(transform)


def test_a_lambda_works_in_map_and_what_follows_it_is_doubted():
    assert_array_equal(apply(T.Map(v2.Lambda(np.invert)), IMAGES), ~IMAGES)
    with pytest.warns(stoker.StokerWarning, match=POINTERS):
        apply(T.Map(v2.Compose([v2.Lambda(np.invert), v2.RandomInvert(1)])), IMAGES)


@pytest.mark.parametrize("kind", [T.Map, T.PerSample])
def test_one_that_a_function_hides_is_doubted(kind):
    with pytest.warns(stoker.StokerWarning, match="unchanged.*skip NumPy arrays"):
        apply(kind(lambda x: v2.RandomInvert(1)(x)), IMAGES)


@pytest.mark.parametrize("as_type", ["torch", "pil"])
@pytest.mark.parametrize("module", [v1, v2])
def test_per_sample_draws_anew_for_each_sample_but_alike_for_each_field(module, as_type):
    transforms = [module.RandomCrop(9), module.AugMix(), module.RandomRotation(30)]
    transform = {("x", "y"): T.PerSample(module.Compose(transforms), as_type)}
    images = IMAGES[[0] * 8]
    first, second = (load(transform, {"x": images, "y": images}) for _ in range(2))
    assert len(np.unique(first["x"], axis=0)) == 8
    assert_array_equal(second["y"], first["x"])


def test_per_sample_keeps_a_mask_aligned_after_noise():
    both = v2.Compose([v2.GaussianNoise(sigma=0), v2.RandomCrop(9)])
    fields = dict.fromkeys("xy", IMAGES[:, :1] / np.float32(255))
    batch = load({("x", T.Mask("y")): T.PerSample(both, "torch")}, fields)
    assert_array_equal(batch["x"], batch["y"])


def test_per_sample_tells_v2_of_a_mask():
    both = v2.Compose([v2.RandomResizedCrop(20), v2.RandomInvert(1)])
    masks = IMAGES[:, :1] // 128 * 9
    batch = load({("x", T.Mask("y")): T.PerSample(both, "torch")}, {"x": masks, "y": masks})
    assert np.unique(batch["y"]).tolist() == [0, 9]
    assert np.corrcoef(batch["x"].ravel(), batch["y"].ravel())[0, 1] < -0.6
