"""Each method's own rules, and its errors."""

import pickle

import h5py
import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.sources.ops.support import OwnSource, crop, epoch, tolerating, write


@pytest.fixture
def source():
    rng = np.random.default_rng(0)
    shapes = {"image": (3, 12, 14), "mask": (12, 14), "other": (12, 15), "classes": (5,)}
    arrays = {name: rng.random((20, *shape), np.float32) for name, shape in shapes.items()}
    return stoker.Arrays(arrays | {"row": np.arange(20), "word": [f"w{k}" for k in range(20)]})


@pytest.fixture
def volumes(tmp_path):
    for name, shape in (("large", (9, 8, 7)), ("small", (5, 8, 7))):
        write(tmp_path / f"{name}.h5", image=np.ones(shape, "f4"), mask=np.ones((9, 8, 7), "u1"))
    return stoker.HDF5(tmp_path, sample_axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.windows(21), "window of 21 rows is larger than its data.* has 20 rows"),
        (lambda s: s.windows(10**15), "larger than its data"),
        (lambda s: s.windows({"x": ("row", [-15, 5])}), "window of 21 rows"),
        (lambda s: s.subset(slice(0, 20, 2)).windows(2), "rows that a subset"),
        (lambda s: s.subset([]).windows(2), "larger than its data"),
        (lambda s: s.windows(0), "size must be a whole number"),
        (lambda s: s.windows(2, stride=1.5), "stride must be a whole number"),
        (lambda s: s.windows({"x": "row"}), "look like"),
        (lambda s: s.windows({"x": ("row", [])}), "look like"),
        (lambda s: s.windows({"x": ("row", [0, [1]])}), "look like"),
        (lambda s: s.windows({"x": ("rows", [0])}), "no field 'rows'; the fields are"),
        (lambda s: s.select("mask").patches(4).windows(2), "windows before patches"),
        (lambda s: s.select("mask").patches((13, 4)), r"\(13, 4\) is larger.*\(12, 14\)"),
        (lambda s: s.select("mask").patches(10**30), "larger than its data"),
        (lambda s: s.select("image").patches(8), r"such as \(64, 64\) crops"),
        (lambda s: s.patches((4, 4)), r"aligned.*\(12, 14\) in 'image' but \(12, 15\) in 'other'"),
        (lambda s: s.patches((2, 2, 2, 2)), "more axes than any field"),
        (lambda s: s.select("mask").patches(4, stride=5), "covers everything"),
        (lambda s: s.select("mask").patches(4, stride=2, per_sample=2), "no per_sample"),
        (lambda s: s.select({"_origin": "mask"}).patches(4), "rename yours"),
        (lambda s: s.select({"x": ["mask", "other"]}), "cannot stack 'mask'.*'other'"),
        (lambda s: s.select({"x": ["row", "word"]}), "cannot stack.*numbers$"),
        (lambda s: s.select({"x": ["image", "mask"]}), "cannot stack.*concatenate=True"),
        (lambda s: s.select({}), "at least one field"),
        (lambda s: s.select(None), "fields must"),
        (lambda s: s.select([["image", "image"]]), "fields must"),
        (lambda s: s.subset([20]), "index 20 is out of range for 20 samples"),
        (lambda s: s.subset([0.5]), "list of integers"),
        (lambda s: s.subset([True, False]), r"mask of 20 samples cannot have shape \(2,\)"),
        (lambda s: s.split([0.5, 0.4]), "sum to 1"),
        (lambda s: s.split([0.5, 0.5], by="episode"), '"sample" or "file", not .episode.$'),
        (lambda s: s.split([0.5, 0.5], by="word"), r'grouped\(by="word"\)'),
        (lambda s: s.split([0.5, 0.5], by="file"), "1 files or groups cannot be split"),
        (lambda s: s.moments("word"), "real numbers"),
        (lambda s: s.moments("mask", keep_axis=2), "no fixed axis"),
        (lambda s: s.moments("mask", keep_axis=1.0), "no fixed axis"),
        (lambda s: s.column("label"), "no field 'label'"),
    ],
)
def test_what_cannot_work_is_refused_at_once(source, call, message):
    with pytest.raises(stoker.ConfigError, match=message):
        call(source)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.select("image").patches(6), r"small\.h5: a patch of \(6, 6, 6\) is larger"),
        (lambda s: s.patches(4), r"small\.h5: patches cannot be aligned"),
        (lambda s: stoker.Loader(s, 1), r"\(9, 8, 7\) in .*large.*\(5, 8, 7\) in .*small.*patches"),
        (lambda s: stoker.Loader(s.patches((4, 4)), 1), "every axis that differs"),
        (lambda s: s.column("image"), "different shapes"),
        (lambda s: s.select({"x": ["image", "mask"]}), "cannot stack"),
        (lambda s: s.moments("image", keep_axis=0), "no fixed axis"),
    ],
)
def test_volumes_that_do_not_fit_are_named(volumes, call, message):
    with pytest.raises(stoker.ConfigError, match=message):
        call(volumes)


def test_a_volume_that_was_left_out_need_not_fit(volumes):
    assert epoch(volumes.subset([0]).patches(6))["mask"].shape == (1, 6, 6, 6)


def test_a_window_never_crosses_a_group(tmp_path):
    path = write(tmp_path / "demos.h5", **{"a/x": np.arange(5), "b/x": np.arange(5)})
    with pytest.raises(stoker.ConfigError, match="never crosses a group"):
        stoker.HDF5(path, groups="*").windows(2, across_files=True)


def test_an_int_size_crops_the_masks_axes_and_leaves_labels(source):
    patches = source.select(["image", "mask", "classes", "word"]).patches(5)
    shapes = {name: field.shape for name, field in patches.fields.items()}
    assert shapes == {
        "image": (3, 5, 5),
        "mask": (5, 5),
        "classes": (5,),
        "word": (),
        "_origin": (2,),
    }


def test_a_flip_cannot_take_the_images_channels_and_the_masks_rows(source):
    with pytest.raises(stoker.ConfigError, match="means different axes"):
        stoker.Loader(source, 2, transform={("image", "mask"): T.RandomFlip(0)})


def test_random_origins_are_uniform_and_independent(source):
    origins = source.select("mask").patches((10, 11), per_sample=600).column("_origin")
    counts = np.bincount(origins[:, 0] * 4 + origins[:, 1])
    assert len(counts) == 12
    assert np.abs(counts - 1000).max() < 120


def test_patches_do_not_move_with_memory_order_or_rank(tmp_path):
    images = np.arange(400 * 32 * 32, dtype=np.int32).reshape(-1, 32, 32)
    source = stoker.HDF5(write(tmp_path / "a.h5", (1, 16, 16), x=images)).patches(8, per_sample=2)
    plain = epoch(source, seed=5)
    mixed = epoch(source, 7, seed=5, shuffle=True, memory="600kB", shard=(1, 2), threads=1)
    assert np.array_equal(mixed["x"], plain["x"][mixed["_id"]])
    assert not np.array_equal(epoch(source, seed=6)["_origin"], plain["_origin"])


def test_patches_of_patches_count_origins_in_the_stored_row(source):
    masks = source.column("mask")
    got = epoch(source.select(["mask", "row"]).patches(8, stride=8).patches(3, per_sample=2))
    for patch, row, origin in zip(got["mask"], got["row"], got["_origin"], strict=True):
        assert np.array_equal(patch, crop(masks[row], origin, (3, 3)))


def test_windows_of_text(source):
    assert epoch(source.windows(2, stride=9))["word"].tolist() == [
        ["w0", "w1"],
        ["w9", "w10"],
        ["w18", "w19"],
    ]


@pytest.mark.parametrize(
    ("fractions", "sizes"),
    [
        ([0.7, 0.2, 0.1], [14, 4, 2]),
        ([0.99, 0.01], [19, 1]),
        ([1, 0.0], [20, 0]),
        ([3, 17], [3, 17]),
    ],
)
def test_splits_are_disjoint_and_cover_the_source(source, fractions, sizes):
    for shuffle in (True, False):
        parts = [x.column("row").tolist() for x in source.split(fractions, shuffle=shuffle)]
        assert [len(part) for part in parts] == sizes
        rows = [row for part in parts for row in part]
        assert (sorted(rows) if shuffle else rows) == list(range(20))


def test_a_seed_names_one_split(source):
    held_out = [source.split([0.75, 0.25], seed)[1].column("row").tolist() for seed in (0, 1)]
    assert held_out == [[4, 7, 10, 12, 16], [0, 8, 13, 15, 19]]


def test_moments_do_not_cancel_and_name_what_is_missing():
    values = 1e9 + np.random.default_rng(1).random((300_000, 2))
    np.testing.assert_allclose(stoker.Arrays({"x": values}).moments("x")[1], values.std(), 1e-6)
    values[:, 1] = np.nan
    with pytest.raises(stoker.DataError, match="no values at index 1"):
        stoker.Arrays({"x": values}).moments("x", keep_axis=0)


@pytest.mark.parametrize("rows", [285, 100_001])
def test_a_channel_that_never_changes_has_no_deviation(rows):
    """Rounding must not leave one of 1e-13, by which `Normalize` would divide."""
    values = np.full((rows, 3), [0.1, 0.7, -273.15])
    values[:2, 1] = values[: rows - 5, 2] = np.nan
    mean, std = stoker.Arrays({"x": values}).moments("x", keep_axis=0)
    assert mean.tolist() == [0.1, 0.7, -273.15] and std.tolist() == [0, 0, 0]


def test_derived_sources_keep_classes_and_can_be_pickled(tmp_path):
    images = np.arange(6 * 5 * 5).reshape(6, 5, 5)
    for source in (OwnSource({"x": images}), stoker.HDF5(write(tmp_path / "a.h5", x=images))):
        source.classes = ["cat", "dog"]
        derived = source.subset(slice(1, None)).windows(2).patches(3, stride=2)
        expected = derived[-1]["x"]
        copy = pickle.loads(pickle.dumps(derived))
        assert copy.classes == ["cat", "dog"]
        assert np.array_equal(copy[-1]["x"], expected)
        assert np.array_equal(expected, images[4:, 2:, 2:])


@pytest.mark.parametrize(
    "other",
    [
        lambda s: s.windows(3).subset(slice(1, 11)),
        lambda s: s.windows({"mask": ("mask", [0, 2, 1])}).subset(slice(10)),
        lambda s: s.windows(3).subset(slice(10)).patches(4),
    ],
)
def test_a_state_of_other_samples_is_refused(source, other):
    masks = source.select("mask")
    state = stoker.Loader(masks.windows(3).subset(slice(10)), 2).state_dict()
    with pytest.raises(stoker.StokerError, match="other data"):
        stoker.Loader(other(masks), 2).load_state_dict(state)


@pytest.mark.parametrize("memory", ["1GB", "200kB"])
def test_windows_of_patches_that_only_h5py_can_read(tmp_path, memory):
    frames = np.arange(90 * 30 * 30, dtype=np.int32).reshape(90, 30, 30)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=frames, chunks=(4, 8, 8), scaleoffset=0)
    clips = stoker.HDF5(tmp_path / "a.h5").windows(6).patches(9)
    with tolerating("poorly mixed"):
        got = epoch(clips, 4, shuffle=True, memory=memory)
    assert sorted(got["_id"]) == list(range(85))
    for clip, origin, first in zip(*got.values(), strict=True):
        assert np.array_equal(clip, crop(frames[first : first + 6], origin, (9, 9)))


def test_an_integer_that_a_stack_would_round_is_an_error():
    table = stoker.Arrays({"id": np.array([1, 2**53 + 1]), "pt": np.ones(2)})
    stacked = table.select({"x": ["pt", "id"]})
    assert stacked[0]["x"].tolist() == [1, 1]
    with pytest.raises(stoker.DataError, match=r"row 1.*too large"):
        stacked[1]
