"""A loop that streams begins to read the next epoch, and that changes nothing but the speed."""

import itertools
import time

import h5py
import numpy as np
import pytest

import stoker
from stoker.loader.host.shuffle_buffer import ShuffleBuffer
from stoker.sources.reading.structs import READY
from tests.loader.support import order_of, workers, write_counting

pytestmark = pytest.mark.filterwarnings("ignore:(only .* row groups|.*poorly mixed)")

CHUNKS = 377


@pytest.fixture(autouse=True)
def slow_last_steps(monkeypatch):
    """As in training, the workers have the time to finish what they were given."""
    release = ShuffleBuffer.release

    def after_the_warm_ups(buffer):
        while not all(task.succeeded for task, *_ in buffer._warm_ups):
            time.sleep(0.001)
        release(buffer)

    monkeypatch.setattr(ShuffleBuffer, "release", after_the_warm_ups)


def streaming(source, **options):
    options = {"shuffle": True, "memory": "400kB", "threads": 2, "prefetch": 3} | options
    return stoker.Loader(source, 32, **options)


def alone(source, epoch, **options):
    loader = streaming(source, **options)
    loader.set_epoch(epoch)
    return order_of(loader)


def chunks_read_early(loader):
    following = loader._engine._host.next_epoch
    blocks = following.held.values() if following else ()
    buffers = [x for block in blocks for x in block.values() if hasattr(x, "own_loads")]
    return sum(int((x.loads["state"][x.own_loads] == READY).sum()) for x in buffers)


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"shard": (1, 2)}, {"last": "drop"}, {"last": "pad"}],
    ids=str,
)
def test_epochs_in_a_row_are_those_of_new_loaders(compressed, options):
    loader = streaming(compressed, **options)
    for epoch in range(3):
        assert order_of(loader) == alone(compressed, epoch, **options)
        assert chunks_read_early(loader)
        assert not workers()


def test_what_was_read_early_is_not_read_again_and_counts_for_its_own_epoch(compressed):
    loader = streaming(compressed)
    for epoch in range(1, 4):
        # Trainers count the steps, and never ask for the end.
        order_of(itertools.islice(loader, len(loader)))
        assert chunks_read_early(loader)
        assert loader.stats().decoded_chunks == epoch * CHUNKS
    early = [*loader._engine._host.next_epoch.held.values()]
    running = iter(loader)
    next(running)
    held = running._batches.gi_frame.f_locals["prefetcher"]._buffer._held.values()
    assert any(block is early[-1] for block in held)


def test_a_loop_that_was_not_foreseen_starts_afresh(compressed):
    loader, other = streaming(compressed), streaming(compressed, seed=7)
    order_of(loader)
    loader.set_epoch(5)
    assert order_of(loader) == alone(compressed, 5)
    other.set_epoch(6)
    loader.load_state_dict(other.state_dict())
    assert order_of(loader) == alone(compressed, 6, seed=7)
    running = iter(other)
    order_of(other)
    next(running)
    loader.load_state_dict(other.state_dict())
    assert order_of(loader) == alone(compressed, 7, seed=7)[1:]


def test_a_file_that_changes_between_epochs_is_masked_from_the_first_batch_on(tmp_path):
    (path,) = write_counting(tmp_path, [3000])
    loader = streaming(stoker.HDF5(path), on_error="mask")
    order_of(loader)
    assert chunks_read_early(loader)
    with h5py.File(path, "a") as file:
        file["more"] = np.zeros(10_000)
    assert not any(batch["_valid"].any() for batch in itertools.islice(loader, 3))


def test_a_damaged_chunk_of_the_next_epoch_spoils_only_its_own_batch(tmp_path):
    (path,) = write_counting(tmp_path, [3000])
    expected = [alone(stoker.HDF5(path), epoch) for epoch in range(2)]
    first = expected[1][0][0] // 8 * 8
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((first, 0), b"damaged")
    loader = streaming(stoker.HDF5(path), on_error="mask", ids=True)
    for batches in expected:
        good = [[x for x in ids if not first <= x < first + 8] for ids in batches]
        assert [batch["_id"][batch["_valid"]].tolist() for batch in loader] == good


def test_chunk_files_are_not_read_early_since_only_reading_checks_them(tmp_path):
    zarr = pytest.importorskip("zarr")
    group = zarr.open_group(tmp_path / "rows.zarr", mode="w")
    group.create_array("x", data=np.ones((3000, 64), np.int32), chunks=(100, 64))
    loader = streaming(stoker.Zarr(tmp_path / "rows.zarr"))
    assert sum(len(batch["x"]) for batch in loader) == 3000
    assert loader.stats().decoded_chunks == 30
    assert not chunks_read_early(loader)
