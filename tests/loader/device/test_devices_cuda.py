"""Batches for CuPy, PyTorch and JAX on their own streams. It needs a GPU, or the simulator."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.devices.stand_ins import stand_in
from tests.devices.support import put, queued_copy, run_python, slow_copy
from tests.devices.test_cuda import needs_torch
from tests.devices.test_cuda import torch as torch
from tests.loader.device.on_device import AUGMENT, IMAGES, assert_same, fetch, pictures

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("compute_device", ["cuda"], indirect=True)]

OPTIONS = {"shuffle": True, "prefetch": 1, "last": "pad", "transform": {"image": AUGMENT}}

needs_jax = pytest.mark.real_gpu(reason="JAX's CUDA build calls the driver itself")


@pytest.fixture
def jax(compute_device):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX built for CUDA")
    return jax


def on_the_host():
    return fetch(stoker.Loader(pictures(), 16, **OPTIONS))


@pytest.mark.parametrize("kind", ["non_blocking", "ptds"])
def test_work_on_a_cupy_stream_sees_dropped_batches(compute_device, kind):
    from stoker.devices.cuda import CudaQueue

    word, copies = put(compute_device, np.uint32([0])), []
    with pytest.importorskip("cupy").cuda.Stream(**{kind: True}) as stream:
        for batch in stoker.Loader(pictures(), 16, device=compute_device, **OPTIONS):
            if len(copies) == 1:
                slow_copy(CudaQueue(compute_device, stream), word, word)
            copies.append({name: queued_copy(values) for name, values in batch.items()})
        assert_same(fetch(copies), on_the_host())


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_stream_that_is_chosen_within_a_job_waits_too(compute_device, library, monkeypatch):
    cupy, torch = pytest.importorskip("cupy"), stand_in("torch", monkeypatch)
    torch.cuda.init()
    options = {"shuffle": True, "transform": {"image": AUGMENT}, "device_memory": "1MB"}
    batches = iter(stoker.Loader(pictures(), 16, device=compute_device, **options))
    next(batches)
    stream = cupy.cuda.Stream(non_blocking=True)
    if library == "torch":
        torch.stream = stream
    with stream if library == "cupy" else contextlib.nullcontext():
        batch = next(batches)
    with stream:
        fetched = fetch([batch])
    assert_same(fetched, fetch(stoker.Loader(pictures(), 16, **options))[1:2])


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_work_on_a_stand_ins_stream_sees_dropped_batches(compute_device, output, monkeypatch):
    library = stand_in(output, monkeypatch)
    loader = stoker.Loader(pictures(), 16, device=compute_device, output=output, **OPTIONS)
    copies = [{name: library.clone(values) for name, values in batch.items()} for batch in loader]
    with library.stream:
        assert_same(fetch(copies), on_the_host())


@needs_torch
@pytest.mark.parametrize("stream", ["default_stream", "Stream"])
def test_work_on_a_torch_stream_sees_dropped_batches(compute_device, torch, stream):
    word, copies = put(compute_device, np.uint32([0])), []
    with torch.cuda.stream(getattr(torch.cuda, stream)()):
        for batch in stoker.Loader(pictures(), 16, device="cuda", output="torch", **OPTIONS):
            if len(copies) == 1:
                slow_copy(compute_device.current_queue(), word, word)
            assert all(tensor.is_cuda for tensor in batch.values())
            copies.append({name: tensor.clone() for name, tensor in batch.items()})
        fetched = [{name: x.cpu().numpy() for name, x in copy.items()} for copy in copies]
    assert_same(fetched, on_the_host())


@needs_torch
def test_tensors_are_the_rings_own_memory(torch):
    loader = stoker.Loader(pictures(), 16, device=torch.device("cuda", 0), output="torch")
    before = torch.cuda.memory_allocated()
    batches = list(loader)
    assert torch.cuda.memory_allocated() <= before
    assert np.array_equal(torch.cat([x["image"] for x in batches]).cpu(), IMAGES)


@needs_torch
def test_a_rank_makes_no_context_on_the_first_gpu(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    printed = run_python("""
import numpy as np, stoker, torch
torch.cuda.set_device(1)
source = stoker.Arrays({"x": np.arange(99)})
print(sum(x["x"].sum().item() for x in stoker.Loader(source, 4, device="cuda:1", output="torch")))
print(torch._C._cuda_hasPrimaryContext(0))
""")
    assert printed.split() == ["4851", "False"]


@needs_torch
def test_bfloat16_tensors(torch):
    transform = {"image": [T.ToFloat(ml_dtypes.bfloat16)]}
    loader = stoker.Loader(pictures(), 16, transform=transform, device="cuda", output="torch")
    expected = (torch.from_numpy(IMAGES[:16]) / 255).bfloat16()
    assert torch.equal(next(iter(loader))["image"].cpu(), expected)


@needs_jax
def test_queued_jax_work_sees_dropped_batches(jax):
    @jax.jit
    def delay(matrix):
        return jax.lax.fori_loop(0, 20, lambda _, x: jax.numpy.tanh(x @ x), matrix)

    matrix, copies = jax.numpy.ones((4096, 4096)), []
    for batch in stoker.Loader(pictures(), 16, device="cuda", output="jax", **OPTIONS):
        assert batch["image"].device.platform == "gpu" and batch["label"].dtype == np.int32
        matrix = delay(matrix)
        copies.append(batch["image"] * matrix[0, 0].round())
    expected = [{"image": batch["image"]} for batch in on_the_host()]
    assert_same([{"image": np.asarray(copy)} for copy in copies], expected)


@needs_jax
@pytest.mark.parametrize("device_memory", [None, "1MB"])
def test_jax_does_not_wrap_large_integers(jax, device_memory):
    source = stoker.Arrays({"time": np.array([1, 2**40])})
    loader = stoker.Loader(source, 1, device="cuda", device_memory=device_memory, output="jax")
    with pytest.raises(stoker.DataError, match="'time' holds 1099511627776"):
        list(loader)
