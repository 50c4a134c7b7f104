"""Guarantee 6: compressed data larger than `memory`."""

import itertools
import re
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker
from stoker import transforms as T
from stoker.loader.budget import mixed_groups
from tests.loader.support import (
    WIDTH,
    checked_ids,
    flat,
    order_of,
    rows_of,
    run_python,
    write_counting,
    write_repeated_chunk,
)

CHUNKS = 126 + 1 + 250
quietly = pytest.mark.filterwarnings("ignore:only .* row groups")


def test_data_that_fits_is_decoded_once_and_fully_shuffled(compressed):
    loader = stoker.Loader(compressed, 32, shuffle=True)
    in_memory = stoker.Arrays({"x": rows_of(range(3000)), "y": np.arange(3000)})
    assert order_of(loader) == order_of(stoker.Loader(in_memory, 32, shuffle=True))
    order_of(loader)
    assert loader.stats().decoded_chunks == CHUNKS


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("threads", [1, 4])
def test_each_chunk_is_decoded_once_an_epoch(compressed, shuffle, threads):
    loader = stoker.Loader(compressed, 32, shuffle=shuffle, memory="400kB", threads=threads)
    epochs = [flat(order_of(loader)) for _ in range(2)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(3000))] * 2
    assert (epochs[0] != epochs[1]) == shuffle
    assert loader.stats().decoded_chunks == 2 * CHUNKS


def test_the_order_does_not_depend_on_threads_or_prefetch(compressed):
    orders = [
        order_of(stoker.Loader(compressed, 32, shuffle=True, memory="400kB", **options))
        for options in ({"threads": 1, "prefetch": 1}, {"threads": 8}, {"prefetch": 64})
    ]
    assert orders[0] == orders[1] == orders[2]


def test_a_rank_decodes_its_own_share_and_another_each_epoch(compressed):
    loader = stoker.Loader(compressed, 32, shuffle=True, memory="400kB", shard=(1, 4))
    first, second = (set(flat(order_of(loader))) for _ in range(2))
    assert loader.stats().decoded_chunks <= 2 * (CHUNKS / 4 + 3)
    assert len(first & second) < len(first) / 2


@quietly
@given(
    lengths=st.lists(st.integers(1, 400), min_size=1, max_size=4),
    chunks=st.tuples(st.integers(1, 40), st.sampled_from([WIDTH, 24])),
    label_chunk=st.integers(1, 300),
    size=st.integers(1, 30),
    world=st.integers(1, 3),
    shuffle=st.booleans(),
    data=st.data(),
)
def test_any_layout_and_subset_streams_exactly_once(
    tmp_path_factory, lengths, chunks, label_chunk, size, world, shuffle, data
):
    storage = {"chunks": chunks, "maxshape": (None, WIDTH), "compression": 1}
    paths = write_counting(tmp_path_factory.mktemp("layout"), lengths, **storage)
    for path in paths:
        with h5py.File(path, "a") as file:
            labels = file.pop("y")[...]
            file.create_dataset(
                "y", data=labels, chunks=label_chunk, maxshape=(None,), compression=1
            )
    total = sum(lengths)
    random = np.random.default_rng(total)
    ids = data.draw(
        st.sampled_from(
            [np.arange(total), random.integers(total, size=total), np.arange(0, total, 3)]
        )
    )
    source = stoker.HDF5(paths).subset(ids)
    with pytest.raises(stoker.ConfigError, match="too small") as refusal:
        stoker.Loader(source, size, shuffle=shuffle, last="pad", memory=1)
    memory = re.search(r'memory="(.+?)"', str(refusal.value))[1]
    loaders = (
        stoker.Loader(source, size, shuffle=shuffle, last="pad", memory=memory, shard=(rank, world))
        for rank in range(world)
    )
    assert sorted(flat(flat(map(order_of, loaders)))) == sorted(ids)


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_streamed_loop_runs_across_epochs(compressed, shuffle):
    options = {"shuffle": shuffle, "loop": True, "memory": "400kB"}
    ranks = [stoker.Loader(compressed, 70, shard=(rank, 2), **options) for rank in range(2)]
    seen = np.array([flat(order_of(itertools.islice(loader, 50))) for loader in ranks]).T.ravel()
    epochs = seen[:6000].reshape(2, 3000)
    assert ((np.sort(epochs) if shuffle else epochs) == np.arange(3000)).all()


def test_a_small_window_warns_once_and_names_a_memory_that_does_not(compressed):
    with pytest.warns(stoker.StokerWarning, match="poorly mixed") as caught:
        loader = stoker.Loader(compressed, 8, shuffle=True, memory="60kB")
    order_of(loader)
    (warning,) = caught
    memory = re.search(r'memory="(.+?)"', str(warning.message))[1]
    larger = stoker.Loader(compressed, 8, shuffle=True, memory=memory)
    order_of(larger), order_of(larger)
    assert larger.stats().decoded_chunks == 2 * CHUNKS


def test_256_row_groups_mix_sorted_classes_like_a_full_shuffle(tmp_path):
    def entropy(memory):
        loader = stoker.Loader(source, 128, shuffle=True, memory=memory, last="drop")
        shares = np.array([np.bincount(x["y"] // 4000, minlength=10) for x in loader]) / 128
        return -(shares * np.log(shares.clip(1e-9))).sum(axis=1).mean(), loader._engine._plan

    source = stoker.HDF5(write_counting(tmp_path, [4000] * 10, chunk_rows=16))
    windowed, budget = entropy("1.95MB")
    assert 240 <= mixed_groups(budget.streaming) <= 272
    assert windowed > 0.98 * entropy("2GB")[0]


def test_uncompressed_data_gets_a_full_shuffle_at_any_budget(tmp_path):
    source = stoker.HDF5(write_counting(tmp_path, [1000, 1000], chunks=None))
    orders = [order_of(stoker.Loader(source, 8, shuffle=True, memory=x)) for x in ("2GB", "50kB")]
    assert orders[0] == orders[1]
    assert (
        len(
            {row // 250 for row in checked_ids(next(iter(stoker.Loader(source, 99, shuffle=True))))}
        )
        == 8
    )


def test_resident_memory_stays_in_the_budget_on_ten_times_the_data(tmp_path):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        write_repeated_chunk(file, 200_000)
    code = """
        import sys, psutil, stoker
        source, process = stoker.HDF5(sys.argv[1]), psutil.Process()
        list(stoker.Loader(source.subset(range(2000)), 8, memory="4MB"))
        before = peak = process.memory_info().rss
        loader = stoker.Loader(source, 256, shuffle=True, memory="82MB", threads=8)
        for batch in (batch for _ in range(2) for batch in loader):
            assert batch["x"][-1, -1] == 7
            peak = max(peak, process.memory_info().rss)
        print(peak - before)
    """
    assert 40e6 < int(run_python(code, tmp_path / "large.h5")) < 82e6 + 24e6


@pytest.fixture(scope="module")
def large_images(tmp_path_factory):
    """400 MB, in rows of 1 MB."""
    path = tmp_path_factory.mktemp("large") / "images.h5"
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "x", (400, 1000, 1000), "u1", chunks=(1, 1000, 1000), compression=1
        )
        dataset[0] = 7
        chunk = dataset.id.read_direct_chunk((0, 0, 0))[1]
        for row in range(1, len(dataset)):
            dataset.id.write_direct_chunk((row, 0, 0), chunk)
    return stoker.HDF5(path)


def test_small_crops_of_large_rows_stay_in_the_budget(large_images):
    crop = {"x": T.CenterCrop(8)}
    next(iter(stoker.Loader(large_images, 2, transform=crop, memory="20MB")))
    tracemalloc.start()
    try:
        loader = stoker.Loader(large_images, 2, transform=crop, memory="20MB", threads=1)
        assert sum(int(batch["x"].sum()) for batch in loader) == 400 * 64 * 7
        assert 10e6 < tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loop", [False, True])
def test_a_window_far_smaller_than_a_batchs_rows_is_refused(large_images, loop):
    options = {"transform": {"x": T.CenterCrop(8)}, "loop": loop}
    with pytest.raises(stoker.ConfigError, match="the rows of one batch") as refusal:
        stoker.Loader(large_images, 128, memory="40MB", **options)
    enough = re.search(r'pass memory="(.*?)"', str(refusal.value))[1]
    assert len(next(iter(stoker.Loader(large_images, 128, memory=enough, **options)))["x"]) == 128
