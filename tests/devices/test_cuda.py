"""Sharing streams and memory with CuPy and PyTorch. All of it needs an NVIDIA GPU."""

import gc
import weakref

import numpy as np
import pytest

from tests.devices.support import SAMPLES, get, put

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("compute_device", ["cuda"], indirect=True)]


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
