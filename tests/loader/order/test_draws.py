"""How a loader delivers a draw: mixed, with fresh random draws, and decoding little."""

import tracemalloc

import h5py
import numpy as np
import pytest

import stoker
from tests.loader.order.test_window import CHUNKS
from tests.loader.support import flat, order_of, rows_of, write_counting

pytestmark = pytest.mark.filterwarnings("ignore:only .* row groups")
KEPT_OR_STREAMED = pytest.mark.parametrize("memory", ["1GB", "400kB"])


def test_each_epoch_and_seed_has_its_own_draw_and_decodes_nothing_again(compressed):
    source = compressed.sample(1500)
    loader = stoker.Loader(source, 32, shuffle=True)
    assert (len(loader), loader.remaining) == (47, 1500)
    epochs = [set(flat(order_of(loader))) for _ in range(4)]
    epochs.append(set(flat(order_of(stoker.Loader(source, 32, seed=1)))))
    assert all(650 < len(epochs[0] & other) < 850 for other in epochs[1:])
    assert loader.stats().decoded_chunks == CHUNKS


@KEPT_OR_STREAMED
def test_without_a_shuffle_the_draw_comes_in_the_sources_order(compressed, memory):
    ids = flat(order_of(stoker.Loader(compressed.sample(9000, weights="y"), 32, memory=memory)))
    assert (len(ids), ids) == (9000, sorted(ids))


def test_a_batch_may_be_larger_than_the_source_that_it_is_drawn_from():
    (batch,) = stoker.Loader(stoker.Arrays({"y": np.arange(3)}).sample(12), 100)
    assert batch["y"].tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_streaming_decodes_only_groups_that_are_drawn_from(compressed):
    weights = np.arange(3000) < 1001
    loader = stoker.Loader(compressed.sample(60, weights=weights), 8, shuffle=True, memory="400kB")
    ids = np.array(flat(order_of(loader)))
    assert len(set(ids // 8)) <= loader.stats().decoded_chunks <= 1.1 * len(set(ids // 8))


def test_uneven_weights_decode_at_most_half_as_much_again(compressed):
    weights = np.random.default_rng(0).lognormal(0, 3, 3000)
    loader = stoker.Loader(compressed.sample(weights=weights), 32, shuffle=True, memory="400kB")
    order_of(loader)
    assert loader.stats().decoded_chunks <= 1.5 * CHUNKS


@KEPT_OR_STREAMED
@pytest.mark.parametrize("small_in_memory", [False, True])
def test_a_small_source_that_is_drawn_often_is_spread_over_the_epoch(
    compressed, tmp_path, memory, small_in_memory
):
    small = {"x": rows_of(np.arange(3000, 3020)), "y": np.arange(3000, 3020)}
    with h5py.File(tmp_path / "small.h5", "w") as file:
        file.create_dataset("x", data=small["x"], chunks=(8, 64), compression=1)
        file["y"] = small["y"]
    small = stoker.Arrays(small) if small_in_memory else stoker.HDF5(tmp_path / "small.h5")
    mixture = stoker.concat([compressed.sample(7000), small.sample(3000)])
    loader = stoker.Loader(mixture, 100, shuffle=True, memory=memory, ids=True)
    batches = np.array(order_of(loader))
    assert np.bincount(batches.ravel())[3000:].tolist() == [150] * 20
    shares = (batches >= 3000).mean(axis=1)
    assert 0.05 < shares.min() < shares.max() < 0.6
    assert all(len(set(fifth[fifth >= 3000])) == 20 for fifth in np.split(batches, 5))


@KEPT_OR_STREAMED
def test_a_source_that_is_not_drawn_from_comes_once(compressed, memory):
    mixture = stoker.concat([compressed.subset(range(100, 3000)).sample(700), compressed])
    loader = stoker.Loader(mixture, 50, shuffle=True, memory=memory, ids=True)
    batches = [(batch["_id"], batch["y"]) for batch in loader]
    ids, rows = (np.concatenate(x) for x in zip(*batches, strict=True))
    assert (rows == np.where(ids < 2900, ids + 100, ids - 2900)).all()
    assert sorted(rows[ids >= 2900]) == list(range(3000))
    assert len(ids) == len(set(ids)) == 3700


def test_a_sample_that_is_half_of_the_epoch_fills_neither_batches_nor_memory(tmp_path):
    source = stoker.HDF5(write_counting(tmp_path, [20_000]))
    weights = np.where(np.arange(20_000) == 77, 19_999, 1)
    order_of(stoker.Loader(source.sample(500, weights=weights), 250, shuffle=True, memory="2MB"))
    loader = stoker.Loader(source.sample(200_000, weights=weights), 250, shuffle=True, memory="2MB")
    tracemalloc.start()
    try:
        shares = [(batch["y"] == 77).mean() for batch in loader]
        assert tracemalloc.get_traced_memory()[1] < 12e6
    finally:
        tracemalloc.stop()
    assert 0.25 < min(shares) < max(shares) < 0.75


@KEPT_OR_STREAMED
@pytest.mark.parametrize("patches_first", [False, True])
def test_each_repeat_has_a_patch_of_its_own(tmp_path, memory, patches_first):
    volumes = np.arange(24 * 128 * 128, dtype=np.int32).reshape(24, 128, 128)
    with h5py.File(tmp_path / "volumes.h5", "w") as file:
        file.create_dataset("x", data=volumes, chunks=(1, 32, 32), compression=1)
    source, weights = stoker.HDF5(tmp_path / "volumes.h5"), np.arange(24) % 12 == 5
    if patches_first:
        source = source.patches(16).sample(900, weights=weights)
    else:
        source = source.sample(300, weights=weights).patches(16, per_sample=3)
    corners = []
    for batch in stoker.Loader(source, 10, shuffle=True, memory=memory, ids=True):
        rows = batch["_id"] // (1 if patches_first else 3)
        for patch, row, (y, x) in zip(batch["x"], rows, batch["_origin"], strict=True):
            np.testing.assert_array_equal(patch, volumes[row, y : y + 16, x : x + 16])
            corners.append((row, y, x))
    assert sorted(row for row, _, _ in corners) == [5] * 450 + [17] * 450
    assert len(set(corners)) > 850
