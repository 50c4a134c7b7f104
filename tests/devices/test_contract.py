"""What every back end, the host included, does in the same way."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stoker
from stoker.devices.buffer import Buffer

DTYPES = [bool, np.uint8, np.int16, np.int64, np.float16, ml_dtypes.bfloat16, np.float64]


def download(queue, memory, like):
    array = np.empty(like.shape, like.dtype)
    queue.download(array, memory)
    queue.record().wait()
    return array


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7, 3)])
def test_a_round_trip_through_staging_memory(any_device, shape, dtype):
    dtype = np.dtype(dtype)
    staging = any_device.allocate_staging(shape, dtype)
    assert (staging.shape, staging.dtype) == (shape, dtype)
    assert staging.size == 0 or staging.ctypes.data % 64 == 0
    staging[...] = np.random.default_rng(0).integers(0, 100, shape)
    memory, queue = any_device.allocate(shape, dtype), any_device.new_queue()
    queue.upload(memory, staging)
    assert download(queue, memory, staging).tobytes() == staging.tobytes()
    assert (memory.native.shape, memory.native.dtype) == (shape, dtype)


def test_a_strided_temporary_array_uploads(any_device):
    expected = np.arange(600_000).reshape(600, 1000).T[::2]
    memory, queue = any_device.allocate(expected.shape, expected.dtype), any_device.new_queue()
    queue.upload(memory, np.arange(600_000).reshape(600, 1000).T[::2])
    assert_array_equal(download(queue, memory, expected), expected)


def test_an_event_orders_two_queues(any_device):
    values = np.arange(1_000_000)
    memory = any_device.allocate(values.shape, values.dtype)
    first, second = any_device.new_queue(), any_device.current_queue()
    first.upload(memory, values)
    uploaded = first.record()
    second.wait_for(uploaded)
    assert_array_equal(download(second, memory, values), values)
    assert uploaded.done()


def test_a_name_gives_the_same_device_again(any_device):
    assert stoker.device(any_device.name) is any_device
    assert stoker.device(f" {any_device.kind.upper()}:0 ") is any_device
    assert stoker.device(any_device) is any_device


def test_a_wrong_index_is_refused(any_device):
    with pytest.raises(stoker.DeviceError, match=f"there is no {any_device.kind}:99"):
        stoker.device(f"{any_device.kind}:99")


def test_a_buffer_uploads_what_the_host_wrote(any_device):
    buffer, queue = Buffer(any_device, (1000,), np.int32), any_device.new_queue()
    for start in (0, 7):
        values = np.arange(start, start + 1000, dtype=np.int32)
        buffer.write_host()[:] = values
        assert_array_equal(download(queue, buffer.read_device(queue), values), values)
        assert buffer.host_is_current and buffer.device_is_current


def test_a_buffer_downloads_what_the_device_wrote(any_device):
    buffer, queue = Buffer(any_device, (2, 3), np.float32), any_device.new_queue()
    buffer.write_host()[:] = 1
    queue.upload(buffer.write_device(), np.full((2, 3), 2, np.float32))
    assert_array_equal(buffer.read_host(queue), np.full((2, 3), 2))


def test_an_empty_buffer_cannot_be_read(any_device):
    fresh, freed = (Buffer(any_device, (4,), np.uint8) for _ in range(2))
    freed.write_host()[:] = 1
    freed.read_device()
    freed.free()
    for read in (fresh.read_host, fresh.read_device, freed.read_host, freed.read_device):
        with pytest.raises(stoker.DeviceError, match="nothing has been written"):
            read()
