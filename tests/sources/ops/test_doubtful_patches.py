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


def own_arrays(kind, folder, shape):
    """A field "y", in which the axes of -1 differ from sample to sample."""
    arrays = [np.zeros([k + 5 if n < 0 else n for n in shape]) for k in range(4)]
    if kind == "from_dataset":
        return stoker.from_dataset([{"y": x} for x in arrays])
    for k, values in enumerate(arrays):
        np.save(folder / f"{k}.npy", values)
    return stoker.Files({"y": folder / "*.npy"})


@pytest.mark.parametrize("kind", ["Files", "from_dataset"])
def test_arrays_of_their_own_shapes_are_not_left_whole_in_silence(tmp_path, kind):
    masks = own_arrays(kind, tmp_path, (-1, 8, -1))
    with pytest.raises(stoker.ConfigError, match="'y' has an array of its own shape"):
        masks.patches((2, 2, 2))
    with pytest.warns(stoker.StokerWarning, match="'y' has an array of its own shape"):
        stoker.join([SOURCE, masks]).patches((2, 2, 2))


@pytest.mark.parametrize("shape", [(-1,), (-1, 4)])
def test_tokens_and_boxes_beside_patches_are_silent(tmp_path, shape):
    source = stoker.join([SOURCE, own_arrays("Files", tmp_path, shape)])
    assert source.patches((2, 2))[0]["y"].shape == (5, *shape[1:])
