import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker import transforms as T
from tests.loader.device.on_device import assert_same, fetch
from tests.transforms.ragged.support import (
    FORMS,
    assert_equal,
    batches_of,
    objects,
    padded,
    ragged,
    stored,
)

LONGEST = T.PadTo("longest")


@pytest.mark.parametrize("form", FORMS)
def test_rows_are_padded_to_the_longest_of_their_batch(form, tmp_path):
    rows = ragged(103)
    batches = batches_of(stored(rows, form, tmp_path), [T.PadTo("longest", -1)], shuffle=True)
    assert sorted(np.concatenate([x["y"] for x in batches])) == list(range(103))
    for batch in batches:
        own = [rows[k] for k in batch["y"]]
        assert list(batch) == ["x", "y", "x_size"]
        assert_equal(batch["x"], padded(own, fill=-1))
        assert_equal(batch["x_size"], np.array([len(row) for row in own]))


@pytest.mark.parametrize("form", FORMS)
def test_a_size_pads_only_what_varies_and_names_a_longer_row(form, tmp_path):
    tail = () if form == "vlen" else (3,)
    rows = ragged(tail=tail)
    source = stored(rows, form, tmp_path)
    for batch in batches_of(source, [T.PadTo(41)]):
        assert_equal(batch["x"], padded([rows[k] for k in batch["y"]], (41, *tail)))
        assert batch["x_size"].tolist() == [len(rows[k]) for k in batch["y"]]
    first = next(k for k, row in enumerate(rows) if len(row) > 34)
    with pytest.raises(stoker.ConfigError, match=rf"row {first}, field 'x'.*larger.*longest"):
        batches_of(source, [T.PadTo(34)], on_error="mask")


@given(
    varies=st.lists(st.booleans(), min_size=1, max_size=4).filter(any),
    dtype=st.sampled_from(["u1", "i2", ">i4", "f8", "c8", "c16", "?"]),
    multiple=st.integers(1, 5),
    batch_size=st.integers(1, 13),
    seed=st.integers(0, 99),
)
def test_any_axes_may_vary(varies, dtype, multiple, batch_size, seed):
    random = np.random.default_rng(seed)
    shapes = np.where(varies, random.integers(0, 6, (12, len(varies))), 2)
    shapes[:2] = np.where(varies, [[1], [3]], 2)
    rows = [random.integers(0, 3, shape).astype(dtype) for shape in shapes]
    transform = [T.PadTo("longest", 1, multiple=multiple)]
    for batch in batches_of(stored(rows, "objects", None), transform, batch_size):
        longest = shapes[batch["y"]].max(axis=0)
        full = np.where(varies, -(-longest // multiple) * multiple, longest)
        expected = padded([rows[k] for k in batch["y"]], tuple(full), 1)
        assert_equal(batch["x"], expected.astype(np.dtype(dtype).newbyteorder("=")))
        sizes = shapes[batch["y"]][:, varies]
        assert_equal(batch["x_size"], sizes if sum(varies) > 1 else sizes[:, 0])


def test_big_endian_rows_come_in_native_order(tmp_path):
    rows = ragged(dtype=">i2")
    source = stored(rows, "vlen", tmp_path)
    (batch,) = batches_of(source, [LONGEST], len(rows))
    assert_equal(batch["x"], padded([source[k]["x"] for k in range(len(rows))]).astype("i2"))


def test_python_lists_are_rows_too():
    source = stoker.Arrays({"x": objects([[], [1, 2], [3]])})
    (batch,) = batches_of(source, [LONGEST])
    assert_equal(batch["x"], np.array([[0, 0], [1, 2], [3, 0]]))


@pytest.mark.parametrize("size", ["longest", 40])
@pytest.mark.parametrize("form", ["objects", "offsets"])
def test_values_may_change_before_or_after(form, size, tmp_path):
    rows, mean = ragged(tail=(2,), dtype="u1"), np.array([0.25, 0.5])
    source, pad = stored(rows, form, tmp_path), T.PadTo(size, 7)
    shape = None if size == "longest" else (size, 2)
    scale, double = [T.ToFloat(), T.Normalize(mean, 2, -1)], T.Map(lambda x: x * 2)

    def check(transforms, reference, dtype="f4"):
        for batch in batches_of(source, transforms):
            assert batch["x"].dtype == dtype
            expected = reference([rows[k] for k in batch["y"]])
            np.testing.assert_allclose(batch["x"], expected, atol=1e-3 if dtype == "f2" else 1e-6)

    check([*scale, pad], lambda xs: padded([(x / 255 - mean) / 2 for x in xs], shape, 7))
    check([*scale, double, pad], lambda xs: padded([x / 255 - mean for x in xs], shape, 7))
    check([pad, *scale, double], lambda xs: padded(xs, shape, 7) / 255 - mean)
    check([T.ToFloat("float16"), pad], lambda xs: padded([x / 255 for x in xs], shape, 7), "f2")


def test_a_map_after_it_may_keep_or_end_the_variation():
    rows = ragged(tail=(2,))
    source = stored(rows, "objects", None).select({"x": "x", "sum": "x", "y": "y"})
    transform = {
        "x": [LONGEST, T.Map(lambda x: x[:, ::2].transpose(0, 2, 1))],
        "sum": [LONGEST, T.Map(lambda x: x.sum(axis=1)), T.RandomFlip(0, 1)],
    }
    for batch in batches_of(source, transform):
        expected = padded([rows[k] for k in batch["y"]])
        assert_equal(batch["x"], expected[:, ::2].transpose(0, 2, 1))
        assert_equal(batch["sum"], expected.sum(axis=1)[:, ::-1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pad", ["edge", "zero"])
def test_each_row_of_a_window_has_its_size(form, pad, tmp_path):
    rows = ragged()
    source = stored(rows, form, tmp_path).windows({"x": ("x", [0, 2]), "y": ("y", 0)}, pad=pad)
    longer = [*rows, *[rows[-1] if pad == "edge" else rows[0][:0]] * 2]
    for batch in batches_of(source, [LONGEST]):
        own = [longer[k + offset] for k in batch["y"] for offset in (0, 2)]
        assert_equal(batch["x"], padded(own).reshape(len(batch["y"]), 2, -1))
        assert_equal(batch["x_size"], np.reshape([len(row) for row in own], (-1, 2)))


def by_file(folder, shapes, dtype):
    random, rows = np.random.default_rng(0), []
    for number, shape in enumerate(shapes):
        values = random.integers(1, 200, (3, *shape)) * (1 + 2j if dtype == "c8" else 1)
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file.create_dataset("x", data=values.astype(dtype), compression="gzip")
            file["y"] = np.arange(3) + len(rows)
        rows += list(values.astype(dtype))
    return stoker.HDF5(sorted(folder.glob("*.h5"))), rows


def test_slices_whose_coils_and_widths_differ_by_file(tmp_path):
    source, rows = by_file(tmp_path, [(4, 6, 5), (2, 6, 9), (3, 6, 7)], "c8")
    for batch in batches_of(source, [LONGEST], 2, shuffle=True):
        assert_equal(batch["x"], padded([rows[k] for k in batch["y"]]))
        assert batch["x_size"].tolist() == [list(rows[k].shape[::2]) for k in batch["y"]]
    with pytest.raises(stoker.ConfigError, match=r"'x'.*PadTo"):
        batches_of(source, [T.CenterCrop(4)])


@pytest.mark.parametrize(
    "dtype, transforms",
    [
        ("c8", [T.RandomHorizontalFlip(), T.RandomCrop((4, 6), pad_if_needed=True)]),
        ("u1", [T.ToFloat(), T.RandomResizedCrop(5)]),
        ("u1", [T.PadTo(10, (1, 2))]),
        ("u1", [T.RandomVerticalFlip(), T.PadTo((7, 9))]),
    ],
)
def test_images_that_differ_by_file_are_treated_as_fixed_ones(tmp_path, dtype, transforms):
    source, rows = by_file(tmp_path, [(2, 6, 5), (2, 6, 9)], dtype)
    (batch,) = batches_of(source, transforms, 6)
    for number in (1, 4):
        (alike,) = batches_of(stoker.Arrays({"x": np.stack([rows[number]] * 6)}), transforms, 6)
        for name, expected in alike.items():
            np.testing.assert_allclose(batch[name][number], expected[number], atol=1e-6)


def test_such_images_are_decoded_only_once(tmp_path):
    source, _ = by_file(tmp_path, [(6, 5, 3), (4, 9, 3)], "u1")
    transform = {"x": [T.ChannelsFirst(), T.CenterCrop(4)]}
    with stoker.Loader(source, 2, shuffle=True, transform=transform) as loader:
        assert [x["x"].shape for x in loader] == [(2, 3, 4, 4)] * 3
        decoded = loader.stats().decoded_chunks
        list(loader)
        assert loader.stats().decoded_chunks == decoded > 0


@pytest.mark.parametrize(
    "shape, full, size", [((5,), (8,), 5), ((5, 2), (8, 2), 5), ((3, 5, 6), (3, 8, 8), [5, 6])]
)
def test_data_that_happens_not_to_vary_is_padded_all_the_same(shape, full, size):
    rows = np.ones((4, *shape), "f4")
    (batch,) = batches_of(stoker.Arrays({"x": rows}), [T.PadTo("longest", multiple=4)])
    assert_equal(batch["x"], padded(list(rows), full))
    assert batch["x_size"].tolist() == [size] * 4


def test_a_row_that_is_unlike_the_others_is_named_or_masked():
    rows = ragged(400, (2,))
    rows[8], rows[9] = None, np.ones((90, 3), "f4")
    source = stored(rows, "objects", None)
    with pytest.raises(stoker.DataError, match=r"row 8, field 'x'.*NoneType"):
        batches_of(source, [LONGEST])
    batch = batches_of(source, [LONGEST], on_error="mask")[1]
    assert batch["_valid"].tolist() == [True] * 3 + [False] * 2
    assert_equal(batch["x"], padded([*rows[5:8], *[np.ones((0, 2), "f4")] * 2]))
    assert batch["x_size"][3:].tolist() == [0, 0]


def test_devices_get_what_the_host_does(compute_device, tmp_path):
    rows = ragged(203)
    rows[:7], rows[150] = [rows[0][:0]] * 7, np.ones(50_000, "f4")
    source = stored(rows, "vlen", tmp_path).select({"x": "x", "y": "y", "z": "x"})
    transform = {"x": [LONGEST], "z": [T.PadTo(50_000), T.Normalize(1, 2)], "y": [T.ToFloat()]}
    for only in (["x", "y"], list(transform)):
        options = {"transform": {x: transform[x] for x in only}, "last": "pad", "as_tuple": True}
        expected = fetch(stoker.Loader(source.select(only), 7, **options))
        held = list(stoker.Loader(source.select(only), 7, device=compute_device, **options))
        assert_same(fetch(held[1:]), expected[1:])
        assert held[0][0].shape == (7, 0)


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_frameworks_get_rows_and_sizes(output):
    pytest.importorskip(output)
    rows = ragged()
    rows[:5] = [rows[0][:0]] * 5
    for batch in batches_of(stored(rows, "objects", None), [LONGEST], output=output):
        assert not any(isinstance(x, np.ndarray) for x in batch.values())
        assert_equal(np.asarray(batch["x"]), padded([rows[k] for k in np.asarray(batch["y"])]))


def test_one_long_row_neither_is_refused_nor_enlarges_the_other_batches(tmp_path):
    rows = [np.ones(100, "f4")] * 2000
    rows[0] = np.ones(500_000, "f4")
    source = stored(rows, "vlen", tmp_path)
    loader = stoker.Loader(source, 8, transform={"x": LONGEST}, memory="10MB")
    batches = iter(pickle.loads(pickle.dumps(loader)))
    assert next(batches)["x"].shape == (8, 500_000)
    tracemalloc.start()
    try:
        assert {batch["x"].shape for batch in batches} == {(8, 100)}
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "transforms, cause",
    [
        ([LONGEST, T.RandomFlip(0)], "one shape in every batch"),
        ([LONGEST, T.GaussianNoise()], "one shape in every batch"),
        ([LONGEST, LONGEST], "padded already"),
        ([T.PadTo((4, 4))], "two numbers"),
        ([T.ToFloat()], "PadTo"),
        ([T.CenterCrop(4)], "PadTo"),
    ],
)
def test_what_cannot_work_is_refused_on_construction(transforms, cause):
    with pytest.raises(stoker.ConfigError, match=f"'x'.*{cause}"):
        stoker.Loader(stored(ragged(), "objects", None), 4, transform={"x": transforms})


def test_wrong_arguments_and_text_are_refused():
    for arguments in (
        {"size": "max"},
        {"size": 8, "multiple": 2},
        {"size": "longest", "multiple": 0},
    ):
        with pytest.raises(stoker.ConfigError):
            T.PadTo(**arguments)
    with pytest.raises(stoker.ConfigError, match=r"'x'.*needs numbers"):
        batches_of(stoker.Arrays({"x": ["a", "bc"]}), [LONGEST])
