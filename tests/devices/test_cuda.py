"""Sharing streams and memory with CuPy and PyTorch. It needs a GPU, or the simulator."""

import gc
import weakref

import numpy as np
import pytest

import stoker
from tests.devices.support import SAMPLES, get, put, run_python, slow_copy

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("compute_device", ["cuda"], indirect=True)]

needs_torch = pytest.mark.real_gpu(reason="PyTorch's CUDA build calls the driver itself")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(compute_device):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch built for CUDA")
    return torch


def test_the_current_queue_follows_cupy(compute_device, cupy):
    with cupy.cuda.Stream() as stream:
        assert compute_device.current_queue().native.ptr == stream.ptr
    assert compute_device.current_queue().native.ptr == cupy.cuda.get_current_stream().ptr


@needs_torch
def test_the_current_queue_follows_torch_and_spares_its_stream(compute_device, torch):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert compute_device.current_queue().native.ptr == stream.cuda_stream
        gc.collect()
        assert torch.ones(3, device="cuda").sum().item() == 3


def test_a_launch_leaves_the_callers_stream_current(compute_device, cupy):
    memory, queue = put(compute_device, np.int32([0])), compute_device.new_queue()
    with cupy.cuda.Stream():
        chosen = cupy.cuda.Stream().use()
        kernel = compute_device.kernel(SAMPLES, "store_at")
        queue.launch(kernel, 1, memory, np.int32(0), np.int32(9))
        assert cupy.cuda.get_current_stream() == chosen
    assert get(memory, queue)[0] == 9


def test_streams_do_not_block_and_staging_is_pinned(compute_device, cupy):
    assert compute_device.new_queue().native.is_non_blocking
    staging = compute_device.allocate_staging((100,), np.uint8)
    attributes = cupy.cuda.runtime.pointerGetAttributes(staging.ctypes.data)
    assert attributes.type == cupy.cuda.runtime.memoryTypeHost


@needs_torch
def test_a_dlpack_tensor_shares_memory_and_holds_the_owner(compute_device, torch):
    memory, owner = put(compute_device, np.arange(8)), {"any object"}
    alive = weakref.ref(owner)
    tensor = torch.from_dlpack(memory.view((4,), np.int64, 16, owner))[1:]
    del owner
    assert alive() is not None
    assert tensor.data_ptr() == memory.native.data.ptr + 24
    assert tensor.tolist() == [3, 4, 5]
    del tensor
    assert alive() is None


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_host_array_outlives_its_last_reference_until_its_transfer(compute_device, direction):
    word, queue = put(compute_device, np.uint32([0])), compute_device.new_queue()
    array = owner = compute_device.allocate_staging((1,), np.uint32)
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    alive = weakref.ref(owner)
    slow_copy(queue, word, word)
    getattr(queue, direction)(*((word, array) if direction == "upload" else (array, word)))
    del array, owner
    assert alive() is not None
    queue.record().wait()
    assert alive() is None


def test_work_that_failed_is_not_taken_for_done(compute_device):
    """In a process of its own, since a kernel's fault ends the context."""
    printed = run_python("""
import stoker
gpu = stoker.device("cuda:0")
queue = gpu.new_queue()
event = queue.record()
queue.launch(gpu.kernel("KERNEL void fail() { __trap(); }", "fail"), 1)
for action in (lambda: queue.record().wait(), event.done):
    try:
        action()
    except stoker.DeviceError as error:
        print(error)
""")
    assert [line.startswith("cuda:0 could not") for line in printed.splitlines()] == [True, True]


def test_a_system_error_while_compiling_is_a_device_error(compute_device, cupy, monkeypatch):
    def refuse(code):
        raise PermissionError("the kernel cache is read-only")

    monkeypatch.setattr(cupy, "RawModule", refuse)
    with pytest.raises(stoker.DeviceError, match=r"could not compile a kernel: .* read-only"):
        compute_device.kernel("KERNEL void never_built() {}", "never_built")
