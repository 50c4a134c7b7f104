"""Chains of geometry and value transforms that together reach every form of the fused pass."""

import ml_dtypes
import numpy as np

from tests.transforms import reference


def step(name, **arguments):
    return name, arguments


def crop(size, **arguments):
    return step("RandomCrop", size=size, **arguments)


FLIP, UPSIDE_DOWN = step("RandomHorizontalFlip"), step("RandomVerticalFlip")
FIRST, LAST, FLOAT = step("ChannelsFirst"), step("ChannelsLast"), step("ToFloat")
NORMALIZE = step("Normalize", mean=[0.49, 0.48, 0.45], std=[0.25, 0.24, 0.26])

# Name: (sample shape, dtype, steps, passes).
CASES = {
    "cifar": ((3, 32, 32), "u1", [crop(32, padding=4), FLIP, FLOAT, NORMALIZE], 1),
    "reflect, odd sizes": (
        (2, 19, 37),
        "i2",
        [FLIP, crop((21, 35), padding=(5, 3, 0, 7), padding_mode="reflect"), UPSIDE_DOWN],
        1,
    ),
    "edge, interleaved in and out": (
        (9, 21, 3),
        "u1",
        [FIRST, crop((9, 20), padding=(6, 2), padding_mode="edge"), FLIP, FLOAT, NORMALIZE, LAST],
        1,
    ),
    "symmetric, wider than the image": (
        (3, 5),
        "f8",
        [crop((8, 20), padding=11, padding_mode="symmetric"), FLIP],
        1,
    ),
    "fill by channel, then channels reversed": (
        (3, 6, 18),
        "u2",
        [crop((9, 18), pad_if_needed=True, fill=(1, 2, 3)), step("RandomFlip", axis=0), LAST],
        2,
    ),
    "padding after scaling, to bfloat16": (
        (2, 3, 7, 17),
        "u2",
        [step("ToFloat", dtype="bfloat16"), NORMALIZE, crop(7, padding=2, fill=0.5), FLIP],
        1,
    ),
    "centre, larger and smaller, to float16": (
        (1, 8, 45),
        "i1",
        [step("CenterCrop", size=(11, 40)), FLIP, step("ToFloat", dtype="float16")],
        1,
    ),
    "crop of a crop, complex": ((9, 9), "c16", [crop(7), FLIP, crop(6, padding=1, fill=2)], 2),
    "wide transpose of a mask": ((6, 18, 7), "?", [FIRST, FLIP, FLOAT], 1),
    "means along a row, then flipped": (
        (4, 20),
        "f2",
        [step("Normalize", mean=np.arange(20) / 20, std=2, axis=-1), FLIP],
        2,
    ),
    "two scalings of bfloat16": (
        (3, 5, 5),
        ml_dtypes.bfloat16,
        [NORMALIZE, step("Normalize", mean=1, std=-3), LAST, FLOAT],
        1,
    ),
    "large integers keep their digits": (
        (),
        "i8",
        [step("ToFloat", dtype="float64"), step("Normalize", mean=2.0**40, std=2.0**60)],
        1,
    ),
    "uint32 to the unit range": ((33,), "u4", [FLOAT], 1),
    "a function in the middle": (
        (3, 8, 8),
        "u1",
        [FLIP, step("Map", fn=lambda batch: batch[:, :1] // 2), FLOAT],
        3,
    ),
}


def assert_matches(result, steps, batch, keys):
    """Exactly where values only move, and else to the rounding of the result's type."""
    expected = reference.transformed(steps, batch, keys)
    assert result.shape == expected.shape
    assert result.dtype == reference.result_dtype(steps, batch.dtype)
    if any(name in ("ToFloat", "Normalize") for name, _ in steps):
        own = float(ml_dtypes.finfo(result.dtype).eps) / 2
        noise = 4e-15 if result.dtype == "f8" else 1e-6
        np.testing.assert_allclose(result.astype("f8"), expected, rtol=own + noise, atol=noise)
    else:
        np.testing.assert_array_equal(result, expected)
