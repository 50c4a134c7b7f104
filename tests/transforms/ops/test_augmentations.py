"""The pixels of each augmentation, against the reference, Pillow and torch."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import stoker
from stoker import transforms as T
from tests.transforms import reference
from tests.transforms.cases import FLIP, FLOAT, NORMALIZE, crop, step
from tests.transforms.support import apply, keys_for, make, passes, samples, stages_for

JITTER = step(
    "ColorJitter", brightness=(0.6, 1.4), contrast=(0.5, 1.5), saturation=(0, 2), hue=(-0.5, 0.5)
)
GRAY, BLUR = step("RandomGrayscale", p=0.4), step("GaussianBlur", kernel_size=(9, 5))
ERASE = step("RandomErasing", p=0.8, value=(1, 2, 3))


def maybe(*steps, p=0.5):
    return step("RandomApply", transforms=steps, p=p)


# Name: (sample shape, dtype, steps).
CASES = {
    "jitter, by frame": ((2, 3, 9, 13), "f4", [JITTER]),
    "jitter of one channel": ((1, 25, 27), "f4", [JITTER]),
    "blur of a narrow image": (
        (2, 3, 300),
        "f8",
        [step("GaussianBlur", kernel_size=(41, 5), sigma=(0.3, 9))],
    ),
    "noise on an odd count": ((101,), "f4", [step("GaussianNoise", mean=0.2, sigma=0.3)]),
    "erasing that may not fit": (
        (2, 2, 5, 16),
        "f4",
        [step("RandomErasing", p=1, scale=(0.2, 0.7), value="random")],
    ),
    "everything": (
        (3, 12, 20),
        "u1",
        [
            crop((12, 18), padding=2),
            FLOAT,
            maybe(JITTER, maybe(BLUR), p=0.8),
            GRAY,
            NORMALIZE,
            ERASE,
        ],
    ),
    "geometry for some": ((3, 8, 8), "f4", [maybe(crop(8, padding=2), GRAY, maybe(FLIP))]),
    "a function for some": ((3, 8, 8), "f4", [FLIP, maybe(step("Map", fn=np.sqrt), p=0.3), GRAY]),
}


@pytest.mark.parametrize("case", CASES)
def test_an_augmentation_matches_the_reference(case, device):
    shape, dtype, steps = CASES[case]
    batch = samples(shape, dtype, 48)
    result = apply(make(steps), batch, device)
    assert result.dtype == reference.result_dtype(steps, dtype)
    expected = reference.transformed(steps, batch, keys_for(batch))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("case", ["everything", "geometry for some", "a function for some"])
@pytest.mark.parametrize(("threads", "batch_size"), [(1, 7), (3, 2)])
def test_a_sample_depends_on_seed_and_epoch_alone(case, threads, batch_size, any_device):
    shape, dtype, steps = CASES[case]
    data = samples(shape, dtype, 20)
    options = {"shuffle": True, "seed": 5, "ids": True, "threads": threads, "device": any_device}
    source, transform = stoker.Arrays({"x": data}), {"x": make(steps)}
    with stoker.Loader(source, batch_size, transform=transform, **options) as loader:
        for epoch in range(2):
            expected = reference.transformed(steps, data, keys_for(data, 5, epoch))
            for batch in loader:
                result, ids = (
                    x.get() if hasattr(x, "get") else x for x in (batch["x"], batch["_id"])
                )
                np.testing.assert_allclose(result, expected[ids], rtol=0, atol=1e-5)


def test_a_whole_chain_is_one_stage_that_converts_only_where_it_must():
    shape, dtype, steps = CASES["everything"]
    stages = stages_for({"x": make(steps)}, {"x": samples(shape, dtype)})["x"]
    assert len(stages) == 1
    assert [stage.mutates_input for stage in passes(stages)] == [
        False,
        True,
        True,
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535)])
def test_integers_are_rounded_once(dtype, white, device):
    batch, steps = samples((3, 6, 17), dtype), [JITTER, step("GaussianNoise")]
    expected = reference.transformed(steps, batch / white, keys_for(batch)) * white
    result = apply([*make(steps[:1]), T.GaussianNoise(clip=False)], batch, device)
    assert result.dtype == dtype
    assert np.abs(result - expected).max() < 0.5 + 3e-6 * white


def test_samples_that_are_not_chosen_keep_every_bit():
    batch, finish = samples((3, 6, 17), "u1"), [T.ToFloat("float16"), *make([NORMALIZE])]
    skipped = apply([T.RandomApply(make([JITTER]), p=0), *finish], batch)
    np.testing.assert_array_equal(skipped, apply(finish, batch))


@pytest.mark.parametrize("dtype", ["?", "i2", "i8"])
def test_erasing_a_mask_leaves_the_rest_exact(dtype):
    batch, steps = samples((9, 9), "i4").astype(dtype), [step("RandomErasing", value=1)]
    expected = reference.transformed(steps, batch, keys_for(batch))
    np.testing.assert_array_equal(apply(make(steps), batch), expected, strict=True)


def turn_with_pillow(image, turns):
    hsv = np.array(image.convert("HSV"))
    hsv[..., 0] += np.uint8(round(turns * 255) % 256)
    return Image.frombytes("HSV", image.size, hsv.tobytes()).convert("RGB")


@pytest.mark.parametrize(
    ("transform", "with_pillow", "levels"),
    [
        (
            T.ColorJitter(brightness=(1.3, 1.3)),
            lambda i: ImageEnhance.Brightness(i).enhance(1.3),
            1,
        ),
        (T.ColorJitter(contrast=(0.4, 0.4)), lambda i: ImageEnhance.Contrast(i).enhance(0.4), 1),
        (T.ColorJitter(saturation=(1.7, 1.7)), lambda i: ImageEnhance.Color(i).enhance(1.7), 1),
        # Pillow holds a hue in 8 bits, and each step of that is 6 levels.
        (T.ColorJitter(hue=(0.2, 0.2)), lambda i: turn_with_pillow(i, 0.2), 14),
        (T.RandomGrayscale(1), lambda i: i.convert("L").convert("RGB"), 1),
    ],
)
def test_colors_match_pillow(transform, with_pillow, levels):
    batch = samples((3, 6, 17), "u1")
    expected = [with_pillow(Image.fromarray(image.transpose(1, 2, 0))) for image in batch]
    result = apply(transform, batch).transpose(0, 2, 3, 1)
    assert np.abs(result - np.array(expected, float)).max() <= levels


def test_blur_matches_torch():
    torch = pytest.importorskip("torch")
    batch = samples((3, 6, 17), "u1")
    across, down = (torch.signal.windows.gaussian(size, std=1.5) for size in (7, 3))
    weights = torch.outer(down / down.sum(), across / across.sum()).expand(3, 1, 3, 7)
    padded = torch.nn.functional.pad(torch.tensor(batch).float(), (3, 3, 1, 1), "reflect")
    expected = torch.nn.functional.conv2d(padded, weights, groups=3).numpy()
    assert np.abs(apply(T.GaussianBlur((7, 3), 1.5), batch) - expected).max() < 0.501
