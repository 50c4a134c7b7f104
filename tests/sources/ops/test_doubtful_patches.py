"""Patches that work, but probably not as intended."""

import numpy as np
import pytest

import stoker

VOLUMES = np.arange(4 * 6 * 8 * 10).reshape(4, 6, 8, 10)
SOURCE = stoker.Arrays({"x": VOLUMES})


@pytest.mark.parametrize(
    "choose",
    [
        lambda x: x.subset([5, 2]),
        lambda x: x.subset(slice(3, None)),
        lambda x: x.subset(slice(0, None, 2)),
        lambda x: x.select("x").subset(np.arange(8) > 0),
        lambda x: x.patches(2, stride=2).subset([9]),
        lambda x: x.split([0.5, 0.5]),
    ],
)
def test_choosing_among_random_patches_warns(choose):
    with pytest.warns(stoker.StokerWarning, match="at other places") as seen:
        choose(SOURCE.patches(3, per_sample=2))
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("patches", "indices"),
    [
        (SOURCE.patches(3, per_sample=2), slice(5)),
        (SOURCE.patches(3, per_sample=2), [0, 1, 2]),
        (SOURCE.patches(3, stride=3), [7, 1]),
        (SOURCE.patches((6, 8, 10)), [3, 1]),
    ],
)
def test_a_subset_that_keeps_the_places_is_silent(patches, indices):
    ids = np.arange(len(patches))[indices]
    np.testing.assert_array_equal(patches.subset(indices).column("x"), patches.column("x")[ids])


@pytest.mark.parametrize("shape", [(8, 10), (6, 10), (10, 8)])
def test_a_map_with_fewer_axes_warns(shape):
    source = stoker.Arrays({"x": VOLUMES, "land": np.zeros((4, *shape))})
    with pytest.warns(stoker.StokerWarning, match="'land' has fewer axes"):
        assert source.patches((2, 2, 2)).fields["land"].shape == shape


@pytest.mark.parametrize(
    ("shape", "size"),
    [((), (2, 2, 2)), ((10,), (2, 2)), ((4, 4), (2, 2, 2)), ((8, 10), (2, 8, 10))],
)
def test_labels_vectors_and_maps_that_still_line_up_are_silent(shape, size):
    source = stoker.Arrays({"x": VOLUMES, "y": np.zeros((4, *shape))})
    assert source.patches(size).fields["y"].shape == shape
