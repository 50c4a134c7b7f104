"""Guarantee 5, and the hand-over to frameworks."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stoker
from stoker import transforms as T
from stoker.prefetch.pool import usable_cores
from tests.loader.support import counting, flat, order_of, rows_of


def test_hoarding_with_the_shallowest_ring_overwrites_nothing():
    loader = stoker.Loader(counting(500), 4, threads=1, prefetch=1)
    kept = list(loader)
    list(loader)
    loader.close()
    assert flat(order_of(kept)) == list(range(500))


@pytest.mark.parametrize("output", ["numpy", "torch", "jax"])
def test_a_view_of_a_dropped_batch_keeps_its_values(output):
    pytest.importorskip(output)
    loader = stoker.Loader(counting(400), 4, prefetch=1, output=output)
    views = [batch["x"][1:3, ::2] for batch in loader]
    del loader
    gc.collect()
    for step, view in enumerate(views):
        np.testing.assert_array_equal(view, rows_of([4 * step + 1, 4 * step + 2])[:, ::2])


@pytest.mark.parametrize("output", ["numpy", "torch", "jax"])
def test_batches_are_the_rings_own_aligned_memory(output):
    pytest.importorskip(output)
    address_of = {
        "numpy": lambda x: x.ctypes.data,
        "torch": lambda x: x.data_ptr(),
        "jax": lambda x: x.unsafe_buffer_pointer(),
    }[output]
    source = stoker.Arrays({"x": np.zeros((3000, 5), np.uint8)})
    loader = stoker.Loader(source, 3, prefetch=8, threads=1, output=output)
    slots = {address_of(batch["x"]) for batch in loader}
    assert len(slots) <= 16
    assert not any(address % 64 for address in slots)
    ring = loader._engine._pipeline.outputs["x"]._ring
    ring = [*ring._free, *(loan.slot for loan in ring._loans.values())]
    assert all(any(0 <= x - start < len(memory) for memory, start, _ in ring) for x in slots)


def test_writing_to_a_batch_leaves_the_source_alone():
    loader = stoker.Loader(counting(40), 40)
    next(iter(loader))["x"][...] = 0
    assert flat(order_of(loader)) == list(range(40))


def test_nothing_batch_sized_is_allocated_and_memory_is_flat_over_100_epochs():
    source = stoker.Arrays({"x": np.zeros((2048, 3, 32, 32), np.uint8)})
    loader = stoker.Loader(source, 256, shuffle=True, transform={"x": [T.RandomHorizontalFlip()]})
    assert sum(1 for _ in loader) == 8
    tracemalloc.start()
    try:
        # Without a GIL, Python itself gives each thread half a megabyte.
        barrier = threading.Barrier(usable_cores())
        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(lambda _: barrier.wait(), range(usable_cores())))
        _, of_threads = tracemalloc.get_traced_memory()
        for _ in range(100):
            for _ in loader:
                pass
        grown, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - of_threads < 256 * 3072 / 2
    assert grown < 200_000  # The programs that are kept for reuse.


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_frameworks_get_every_number_type_and_text_stays_numpy(output):
    framework = pytest.importorskip(output)
    arrays = {
        name: np.arange(4).astype(name)
        for name in ["bool", "uint16", "int32", "float16", "complex64"]
    }
    source = stoker.Arrays({**arrays, "text": list("abcd"), "half": np.arange(4, dtype="f4")})
    (batch,) = stoker.Loader(source, 4, output=output, transform={"half": [T.ToFloat("bfloat16")]})
    for name, values in arrays.items():
        assert isinstance(batch[name], framework.Tensor if output == "torch" else framework.Array)
        np.testing.assert_array_equal(np.asarray(batch[name]), values, strict=True)
    assert "bfloat16" in str(batch["half"].dtype)
    assert batch["half"].tolist() == [0, 1, 2, 3]
    assert batch["text"].tolist() == list("abcd")


@pytest.mark.parametrize("too_large", [2**31, 1e39])
def test_jax_never_wraps_a_value_silently(too_large):
    pytest.importorskip("jax")
    batches = iter(stoker.Loader(stoker.Arrays({"time": [7, too_large]}), 1, output="jax"))
    assert next(batches)["time"].tolist() == [7]
    with pytest.raises(stoker.DataError, match=r"'time'.*x64"):
        next(batches)
