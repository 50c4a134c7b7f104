"""Far more threads than cores, so that each is interrupted anywhere, give what one gives."""

import sys

import h5py
import numpy as np
import pytest

import stoker
from tests.loader.sharing.support import HDF5_STORAGE, IDS, write
from tests.loader.support import checked_ids, order_of, rows_of, workers

pytestmark = pytest.mark.filterwarnings("ignore:(only .* row groups|.*poorly mixed)")
THREADS = 64


@pytest.fixture(autouse=True)
def quick_turns():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def run(source, threads, **options):
    """Two epochs' batches, the chunks that were decoded, and the most threads that ran."""
    options = {"shuffle": True, "threads": threads, "prefetch": 2 * threads} | options
    with stoker.Loader(source, 4, **options) as loader:
        order, most = [], 0
        for batch in (batch for _ in range(2) for batch in loader):
            order.append(checked_ids(batch))
            most = max(most, len(workers()))
        return order, loader.stats().decoded_chunks, most


@pytest.mark.parametrize("kind", [*HDF5_STORAGE, "parquet"])
@pytest.mark.parametrize("here", ["1", "2"], ids=["own memory", "shared memory"])
def test_kept_chunks_are_decoded_once(tmp_path, monkeypatch, kind, here):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", here)
    source = stoker.open(write(tmp_path, kind))
    assert run(source, THREADS) == (*run(source, 1)[:2], THREADS)


def test_streamed_chunks_come_in_the_same_order(compressed):
    order, _, most = run(compressed, THREADS, memory="700kB")
    assert (order, most) == (run(compressed, 1, memory="700kB")[0], THREADS)


def test_fetched_chunks_are_decoded_once(tmp_path, http_server):
    source = stoker.open(http_server.url(write(tmp_path, "narrow chunks")))
    assert run(source, THREADS) == (*run(source, 1)[:2], THREADS)


def test_python_on_all_threads_gives_the_same_batches(tmp_path):
    with h5py.File(tmp_path / "ragged.h5", "w") as file:
        file.create_dataset("x", IDS.shape, h5py.vlen_dtype("i4"))[:] = rows_of(IDS)
        file["y"] = IDS
    steps = [{"x": [stoker.transforms.PadTo(64)]}, stoker.transforms.MapBatch(dict)]
    source = stoker.HDF5(tmp_path / "ragged.h5")
    assert run(source, THREADS, transform=steps)[0] == run(source, 1, transform=steps)[0]


def test_a_damaged_chunk_masks_its_own_rows_on_every_thread(tmp_path):
    with h5py.File(path := write(tmp_path, "gzip"), "r+") as file:
        file["x"].id.write_direct_chunk((16, 0), b"no gzip")
    options = {"shuffle": True, "threads": THREADS, "prefetch": 128, "on_error": "mask"}
    batches = stoker.Loader(stoker.HDF5(path), 4, **options)
    sound = order_of({name: x[batch["_valid"]] for name, x in batch.items()} for batch in batches)
    np.testing.assert_array_equal(np.sort(np.concatenate(sound)), np.delete(IDS, range(16, 32)))
