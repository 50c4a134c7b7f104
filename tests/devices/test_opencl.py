"""What only OpenCL has: users' queues, several contexts, and work that a test can hold back."""

import threading

import numpy as np
import pytest

import stoker
from stoker import DeviceError
from tests.devices.support import SAMPLES, get, hold_back, launch, put, run_python, slow_copy

cl = pytest.importorskip("pyopencl")


@pytest.fixture
def users_queue(opencl_device):
    return cl.CommandQueue(cl.Context([opencl_device.current_queue().native.device]))


def test_a_users_queue_becomes_the_current_queue(users_queue):
    device = stoker.device(users_queue)
    assert device is stoker.device(users_queue)
    assert device is not stoker.device("opencl:0")
    assert device.name == "opencl:0"
    assert device.current_queue().native == users_queue
    memory = put(device, np.zeros(2, np.int32))
    launch(device, "store_at", 1, memory, np.int32(1), np.int32(9))
    assert memory.native.queue == users_queue
    assert memory.native.get().tolist() == [0, 9]


def test_a_users_queue_without_profiling_cannot_time(users_queue):
    queue = stoker.device(users_queue).current_queue()
    before = queue.timestamp()
    with pytest.raises(DeviceError, match="PROFILING_ENABLE"):
        queue.timestamp().seconds_since(before)


def test_an_out_of_order_queue_is_refused(users_queue):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(DeviceError, match="out-of-order"):
        stoker.device(cl.CommandQueue(users_queue.context, properties=unordered))


def test_an_aligned_view_is_a_whole_buffer_to_pyopencl(opencl_device):
    memory = opencl_device.allocate((4096,), np.uint8)
    assert memory.view((10,), np.int32, opencl_device.alignment).data.size == 40


def test_the_host_goes_on_while_queued_work_cannot(opencl_device):
    memory, result = put(opencl_device, np.zeros(4)), np.zeros(4)
    first, second = opencl_device.new_queue(), opencl_device.current_queue()
    release = hold_back(first)
    try:
        first.upload(memory, np.ones(4))
        second.wait_for(first.record())
        second.download(result, memory)
        finished = second.record()
        opencl_device.allocate_staging((4,), np.uint8)
        assert not finished.done()
    finally:
        release()
    finished.wait()
    assert result.tolist() == [1, 1, 1, 1]


def test_waiting_releases_the_gil(opencl_device):
    queue = opencl_device.new_queue()
    releaser = threading.Timer(0.05, hold_back(queue))
    event = queue.record()
    releaser.start()
    event.wait()  # With the GIL held, the timer could never end this.
    assert event.done()


def test_devices_keep_their_memory_and_kernels_apart(opencl_devices):
    first, second, _ = opencl_devices
    assert [device.name for device in opencl_devices] == ["opencl:0", "opencl:1", "opencl:2"]
    with pytest.raises(DeviceError, match=r"opencl:0 cannot be used by .*opencl:1"):
        second.current_queue().fill(first.allocate((1,), np.int32))
    with pytest.raises(DeviceError, match="compiled for another device"):
        second.current_queue().launch(first.kernel(SAMPLES, "locate"), 1, None)
    with pytest.raises(DeviceError, match="one device"):
        second.current_queue().timestamp().seconds_since(first.current_queue().timestamp())


def test_a_queue_waits_for_another_devices_event(opencl_devices):
    first, second, _ = opencl_devices
    target, between = put(first, np.uint32([0])), np.uint32([0])
    queue = first.new_queue()
    slow_copy(queue, target, put(first, np.uint32([42])))
    queue.download(between, target)
    second.current_queue().wait_for(queue.record())
    assert get(put(second, between))[0] == 42


@pytest.mark.parametrize(
    ("scalars", "message"),
    [
        ((np.int32(0),), "takes 3 arguments, not 2"),
        ((np.int32(0), np.int64(1)), "argument 2 of kernel store_at is int, not int64"),
        ((np.float32(0), np.int32(1)), "argument 1 of kernel store_at is int, not float32"),
        ((None, np.int32(1)), "argument 1 of kernel store_at is int, not memory"),
    ],
)
def test_wrong_scalars_are_named(opencl_device, scalars, message):
    with pytest.raises(DeviceError, match=message):
        launch(opencl_device, "store_at", 1, opencl_device.allocate((1,), np.int32), *scalars)


def test_a_number_in_place_of_memory_is_refused(opencl_device):
    with pytest.raises(DeviceError, match=r"is int\*, not int64"):
        launch(opencl_device, "locate", 1, np.int64(5))


FORKING = """
import os, stoker
device = stoker.device("opencl")
if os.fork() == 0:
    try:
        device.current_queue().record().wait()
    except stoker.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_forked_child_is_refused_instead_of_hanging(opencl_device):
    assert "was forked" in run_python(FORKING)
