"""PerSample with plain functions. `with_torchvision/` has it with torchvision's."""

import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageOps

import stoker
from stoker import transforms as T
from tests.codecs.images.support import encode, opened, photo, planar
from tests.transforms.ragged.support import objects
from tests.transforms.reference import salt_of, splitmix
from tests.transforms.support import apply, keys_for, load, samples

IMAGES = samples((3, 6, 8), "u1")
FILES = [encode(photo(20 + k, 31 - k), "PNG" if k % 2 else "JPEG") for k in range(5)]
DECODED = [planar(opened(file)) for file in FILES]


@pytest.mark.parametrize(
    ("as_type", "fn"),
    [("numpy", lambda x: x[..., ::-1]), ("torch", lambda x: x.flip(-1)), ("pil", ImageOps.mirror)],
)
@pytest.mark.parametrize("images", [IMAGES, IMAGES[:, :1], IMAGES[:, 0]])
def test_each_type_goes_there_and_back(as_type, fn, images):
    assert_array_equal(apply(T.PerSample(fn, as_type), images), images[..., ::-1], strict=True)


def test_a_function_may_change_shape_type_and_its_argument():
    images = IMAGES.copy()
    result = apply(T.PerSample(lambda x: float(np.invert(x, out=x).mean())), images)
    assert_allclose(result, (255 - IMAGES).mean(axis=(1, 2, 3)))
    assert_array_equal(images, IMAGES)


def test_a_second_argument_gets_the_samples_seed():
    expected = [splitmix(key, salt_of("x", 0)) % 1000 for key in keys_for(IMAGES)]
    assert apply(T.PerSample(lambda x, seed: seed % 1000), IMAGES).tolist() == expected


def test_images_may_get_their_size_after_it_or_from_it():
    half = T.PerSample(lambda x: 255 - x[:, ::2])
    result = apply([T.Decode(), half, T.PadTo((12, 31))], objects(FILES))
    for found, image in zip(result, DECODED, strict=True):
        expected = 255 - image[:, ::2]
        assert_array_equal(found[:, : expected.shape[1], : expected.shape[2]], expected)
    result = apply([T.Decode(), T.PerSample(lambda x: x.crop((1, 2, 5, 9)), "pil")], objects(FILES))
    assert_array_equal(result, [x[:, 2:9, 1:5] for x in DECODED])


def test_it_may_give_images_of_one_size_their_own():
    cut = T.PerSample(lambda x, seed: x[:, : 3 + seed % 3])
    batch = load({"x": [cut, T.PadTo((6, 8))]}, {"x": IMAGES})
    assert set(batch["x_size"][:, 0]) == {3, 4, 5}
    assert_array_equal(
        batch["x"], IMAGES * (np.arange(6)[:, None] < batch["x_size"][:, None, None, :1])
    )
    with pytest.raises(stoker.ConfigError, match=r"uint8 \(3, -1, 8\).*PadTo after it"):
        apply(cut, IMAGES)


def test_text_may_become_ragged_rows_or_other_text():
    words = objects(["a", "bcd", "ef"])
    codes = T.PerSample(lambda word: [ord(x) for x in word])
    assert apply([codes, T.PadTo("longest")], words).tolist() == [
        [97, 0, 0],
        [98, 99, 100],
        [101, 102, 0],
    ]
    assert apply(T.PerSample(str.upper), words).tolist() == ["A", "BCD", "EF"]


def test_random_apply_leaves_some_out_before_sizing():
    steps = [T.Decode(), T.RandomApply([T.PerSample(np.invert)]), T.PadTo((24, 31))]
    corners = apply(steps, objects(FILES * 8))[:, :, :9, :9]
    given = np.array([x[:, :9, :9] for x in DECODED * 8])
    kept, inverted = ((corners == x).all(axis=(1, 2, 3)) for x in (given, ~given))
    assert (kept ^ inverted).all() and 10 < kept.sum() < 30


def test_a_damaged_file_is_masked_and_never_reaches_the_function():
    source = stoker.Arrays({"x": objects([FILES[0], b"junk", FILES[1]])})
    steps = [T.Decode(), T.PerSample(lambda x: x[:, 5, 5])]
    (batch,) = stoker.Loader(source, 3, transform={"x": steps}, on_error="mask")
    assert batch["_valid"].tolist() == [True, False, True]
    assert_array_equal(batch["x"], [DECODED[0][:, 5, 5], [0, 0, 0], DECODED[1][:, 5, 5]])


@pytest.mark.parametrize("damaged", [0, 1, 2, 3])
def test_inside_random_apply_a_damaged_file_spoils_no_other_sample(damaged):
    def batch_of(files):
        # A flip cannot skip samples itself, so the chosen ones are gathered for both steps.
        some = T.RandomApply([T.PerSample(np.invert), T.RandomFlip(0)])
        steps = [T.Decode(), T.CenterCrop(8), some]
        source = stoker.Arrays({"x": objects(files)})
        return next(iter(stoker.Loader(source, 15, transform={"x": steps}, on_error="mask")))

    files, is_sound = FILES * 3, np.arange(15) != damaged
    expected = batch_of(files)["x"] * is_sound[:, None, None, None]
    files[damaged] = b"junk"
    batch = batch_of(files)
    assert_array_equal(batch["_valid"], is_sound)
    assert_array_equal(batch["x"], expected)


def test_inside_random_apply_an_error_names_its_own_sample():
    steps = T.RandomApply([T.RandomResize(5, 30), T.RandomCrop((6, 8))])
    source, messages = stoker.Arrays({"x": samples((3, 6, 8), "u1", 200)}), []
    for size in (1, 200):
        with pytest.raises(stoker.ConfigError, match="smaller than RandomCrop") as caught:
            list(stoker.Loader(source, size, transform={"x": steps}))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_torch_draws_follow_the_sample_and_leave_the_global_generator_alone():
    def draw(x):
        beta = torch.distributions.Beta(1.0, 2.0).sample()
        parts = torch.rand(1), torch.empty(1).uniform_(), torch.randn_like(x), torch.randperm(9)
        return torch.cat([*parts, beta[None]])

    source, before = (
        stoker.Arrays({x: np.zeros((40, 1), "f4") for x in "ab"}),
        torch.get_rng_state(),
    )
    transform = {("a", "b"): T.PerSample(draw, "torch")}
    (whole,) = stoker.Loader(source, 40, transform=transform, threads=1)
    parts = list(stoker.Loader(source, 5, transform=transform, threads=3))
    assert_array_equal(np.concatenate([x["b"] for x in parts]), whole["a"])
    assert all(len(set(whole["a"][:, k])) == 40 for k in (0, 1, 2, -1))
    assert torch.equal(before, torch.get_rng_state())


def test_noise_that_one_field_skips_does_not_shift_later_draws():
    def draw(x):
        if x.is_floating_point():
            x = x + 0 * torch.randn_like(x)
        return x.roll(int(torch.randint(8, ())), -1)

    batch = load({("a", "b"): T.PerSample(draw, "torch")}, {"a": IMAGES / 1, "b": IMAGES})
    assert_array_equal(batch["a"], batch["b"])
    assert (batch["b"] != IMAGES).any()


def test_a_second_parameter_that_looks_like_a_field_is_doubted():
    with pytest.warns(stoker.StokerWarning, match="'mask' gets each sample's seed"):
        load({("x", "y"): T.PerSample(lambda image, mask: image)}, {"x": IMAGES, "y": IMAGES})


def test_a_generator_of_its_own_is_doubted_and_cannot_be_shared():
    noise = random.Random(0).random
    with pytest.warns(stoker.StokerWarning, match="batches will not repeat"):
        apply(T.PerSample(lambda x: x + noise()), IMAGES)
    with pytest.raises(stoker.ConfigError, match="would not stay aligned"):
        load({("x", "y"): T.PerSample(lambda x: x + noise())}, {"x": IMAGES, "y": IMAGES})


def test_pillow_does_not_blend_a_mask():
    grow = T.PerSample(lambda x: x.resize((20, 15)), "pil")
    masks = IMAGES[:, 0] // 128 * 9
    batch = load({("x", T.Mask("y")): grow}, {"x": masks, "y": masks})
    assert np.unique(batch["y"]).tolist() == [0, 9] and len(np.unique(batch["x"])) > 2


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (T.PerSample(lambda x: None), "returned None"),
        (T.PerSample(lambda x: 1 / 0), r"PerSample\(<lambda>\) on field 'x' raised ZeroDivision"),
        (T.PerSample(lambda x, seed: x[0] if seed % 2 else x), "samples of both"),
        (T.PerSample(lambda x, seed: x[0] if seed > 99 else x), r"\(6, 8\), after uint8 \(3, 6"),
        ([T.Map(lambda x: x / 2), T.PerSample(ImageOps.mirror, "pil")], "needs uint8"),
    ],
)
def test_a_function_that_cannot_work_is_named(transform, message):
    with pytest.raises(stoker.StokerError, match=message):
        apply(transform, IMAGES)
