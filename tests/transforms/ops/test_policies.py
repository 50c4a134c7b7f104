"""Policies on every device and at every place in a list. `with_torchvision/` has their values."""

import numpy as np
import pytest
from PIL import Image

import stoker
from stoker import transforms as T
from stoker.transforms.ops.policy import Operation, Policy
from tests.transforms.ops.test_colors import photos
from tests.transforms.support import apply, load


def fixed(*operations, fill=None):
    return Policy([[Operation(*x) for x in operations]], 1, "nearest", fill, is_relative=False)


# All kinds of change, for the checks of device kernels.
CHAINS = {
    "a policy": (
        (3, 17, 19),
        "u1",
        [
            fixed(
                ("Equalize", 0),
                ("Rotate", 20),
                ("Contrast", 0.5),
                ("AutoContrast", 0),
                ("Sharpness", 1),
            )
        ],
    )
}


def test_operations_are_the_single_transforms_in_turn():
    policy = fixed(("Contrast", 0.5), ("Equalize", 0), ("Invert", 0, 0), ("Posterize", 5))
    singles = [T.ColorJitter(contrast=(1.5, 1.5)), T.RandomEqualize(1), T.RandomPosterize(5, 1)]
    np.testing.assert_array_equal(apply([policy], photos()), apply(singles, photos()))


def test_a_translation_leaves_the_fill_behind():
    result = apply([fixed(("TranslateX", 5.9), fill=(1, 2, 3))], photos())
    np.testing.assert_array_equal(result[..., 5:], photos()[..., :-5])
    assert (result[..., :5] == np.reshape([1, 2, 3], (3, 1, 1))).all()


def test_no_operations_change_nothing():
    np.testing.assert_array_equal(apply([T.RandAugment(0)], photos()), photos())


@pytest.mark.parametrize(
    "policy",
    [
        T.TrivialAugmentWide(interpolation="bilinear"),
        T.RandAugment(1, interpolation="bicubic"),
        T.AutoAugment("cifar10", fill=128),
    ],
)
def test_a_device_draws_and_gives_what_the_host_does(policy, device):
    images = photos(100)
    found, expected = apply([policy], images, device), apply([policy], images)
    assert (expected != images).any(axis=(1, 2, 3)).mean() > 0.6
    # Equalize and its like may send a value that lies between two levels either way.
    assert (np.abs(found - expected.astype(int)) > 1).mean(axis=(1, 2, 3)).max() < 0.02


def test_all_frames_of_a_sample_change_alike():
    videos = photos(40)[:, None].repeat(2, axis=1)
    expected = apply([T.RandAugment()], videos[:, 0])[:, None].repeat(2, axis=1)
    np.testing.assert_array_equal(apply([T.RandAugment()], videos), expected)


def test_files_are_augmented_at_their_own_size_before_a_crop(tmp_path):
    images = photos(30)
    (tmp_path / "a").mkdir()
    for number, image in enumerate([images[0, :, :20], *images[1:]]):
        Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / "a" / f"{number:02}.png")
    entries = {"image": [T.RandAugment(), T.CenterCrop((17, 41))]}
    (batch,) = stoker.Loader(stoker.ImageFolder(tmp_path), 30, transform=entries)
    expected = load({"image": [T.RandAugment()]}, {"image": images})["image"][..., 8:25, :]
    np.testing.assert_array_equal(batch["image"][1:], expected[1:])


def test_a_mask_is_refused():
    fields = {"image": photos(), "mask": photos()[:, :1]}
    with pytest.raises(stoker.ConfigError, match="images alone"):
        load({("image", T.Mask("mask")): [T.RandAugment()]}, fields)
    with pytest.warns(UserWarning, match="looks like a mask"):
        load({("image", "mask"): [T.RandAugment()]}, fields)
