"""`select(concatenate=True)`."""

import numpy as np
import pytest

import stoker
from tests.sources.ops.support import epoch

rng = np.random.default_rng(0)
LEVELS, SURFACE = rng.random((5, 3, 4, 6), np.float32), rng.integers(-9, 9, (5, 4, 6), np.int16)
VECTORS, NUMBERS = rng.random((5, 4, 6, 2)), rng.random(5)
SOURCE = stoker.Arrays({"z": LEVELS, "t": SURFACE, "v": VECTORS, "n": NUMBERS})


@pytest.mark.parametrize(
    ("names", "axis", "expected"),
    [
        (["t", "z", "t"], 0, np.concatenate([SURFACE[:, None], LEVELS, SURFACE[:, None]], 1)),
        (["t", "v"], -1, np.concatenate([SURFACE[..., None], VECTORS], -1)),
        (["z", "z"], 1, np.concatenate([LEVELS, LEVELS], 2)),
        (["t", "t"], 0, np.concatenate([SURFACE, SURFACE], 1)),
        (["n", "n"], 0, np.stack([NUMBERS, NUMBERS], 1)),
    ],
)
def test_fields_are_joined_as_numpy_joins_them(names, axis, expected):
    found = epoch(SOURCE.select({"x": names}, concatenate=True, axis=axis))["x"]
    assert found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("names", "axis", "cause"),
    [(["z", "t"], 1, "along axis 1"), (["z", "n"], 0, "along axis 0"), (["z", "t"], 3, "no axis")],
)
def test_shapes_that_do_not_fit_are_named(names, axis, cause):
    with pytest.raises(stoker.ConfigError, match=rf"'z': \(3, 4, 6\).*{cause}"):
        SOURCE.select({"x": names}, concatenate=True, axis=axis)
