"""Parts of memory, launches, ordering and timing, on every back end that runs kernels."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import stoker
from stoker import DeviceError
from stoker.devices.buffer import Buffer
from tests.devices.support import SAMPLES, get, launch, put, slow_copy

PLACES = st.integers(0, 32)
STEPS = st.tuples(st.sampled_from(["upload", "download", "copy", "fill"]), PLACES, PLACES, PLACES)


@given(st.lists(STEPS, max_size=8))
def test_parts_behave_like_slices(compute_device, steps):
    model, other = np.arange(64, dtype=np.int16), np.arange(1000, 1064, dtype=np.int16)
    memory, other_memory = put(compute_device, model), put(compute_device, other)
    queue, downloads = compute_device.new_queue(), []
    for action, start, count, origin in steps:
        part = model[start : start + count]
        if action == "upload":
            part[:] = -other[origin : origin + count]
            queue.upload(memory, part.copy(), 2 * start)
        elif action == "copy":
            part[:] = other[origin : origin + count]
            queue.copy(memory, other_memory, 2 * count, 2 * start, 2 * origin)
        elif action == "fill":
            part[:] = origin
            queue.fill(memory, origin, 2 * start, 2 * count)
        else:
            downloads.append((np.empty_like(part), part.copy()))
            queue.download(downloads[-1][0], memory, 2 * start)
    assert_array_equal(get(memory, queue), model)
    for actual, expected in downloads:
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("value", [0, -1, 3])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.bfloat16, np.float32, np.int64])
def test_fill_takes_the_dtype_of_the_memory(compute_device, dtype, value):
    memory = put(compute_device, np.full(1001, 9, dtype))
    compute_device.current_queue().fill(memory, value)
    assert_array_equal(get(memory), np.full(1001, value, dtype))


MISTAKES = {
    "bytes 4 to 20 lie outside": lambda queue, memory: queue.upload(memory, np.ones(2), 4),
    "bytes -8 to 0 lie outside": lambda queue, memory: queue.download(np.ones(1), memory, -8),
    "bytes 20 to 16 lie outside": lambda queue, memory: queue.fill(memory, 1, 20),
    "bytes 0 to 20 lie outside": lambda queue, memory: memory.view((5,), np.int32),
    "byte 2 is not a boundary": lambda queue, memory: queue.fill(memory, 1, 2, 4),
    "byte 6 is not a boundary": lambda queue, memory: memory.view((1,), np.int32, 6),
    "cannot be filled with nan": lambda queue, memory: queue.fill(memory, float("nan")),
    "must not overlap": lambda queue, memory: queue.copy(memory, memory, 8, 4),
    "contiguous": lambda queue, memory: queue.download(np.ones(4, np.int32)[::2], memory),
    "Python objects": lambda queue, memory: queue.upload(memory, np.array([None])),
    "not ndarray": lambda queue, memory: queue.upload(np.ones(2), np.ones(2)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_and_changes_nothing(compute_device, message):
    memory = put(compute_device, np.arange(4, dtype=np.int32))
    with pytest.raises(DeviceError, match=message):
        MISTAKES[message](compute_device.current_queue(), memory)
    assert get(memory).tolist() == [0, 1, 2, 3]


def test_freed_memory_is_refused(compute_device):
    memory = compute_device.allocate((4,), np.int32)
    memory.free()
    with pytest.raises(DeviceError, match="has been freed"):
        launch(compute_device, "store_at", 1, memory, np.int32(0), np.int32(0))


def test_too_much_memory_is_an_error_and_the_device_goes_on(compute_device):
    with pytest.raises(DeviceError, match=rf"{compute_device.name} could not allocate .*B of mem"):
        compute_device.allocate((2 * compute_device.memory_bytes,), np.uint8)
    assert get(put(compute_device, np.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("count", [0, 1, 129, 1000])
def test_any_number_of_threads_runs(compute_device, count):
    values = np.arange(1, 1101, dtype=np.float32)
    source, target = put(compute_device, values), put(compute_device, values)
    launch(compute_device, "scale", count, target, source, np.float32(2), np.int64(count))
    values[:count] *= 2
    assert_array_equal(get(target), values)


def test_none_is_a_null_pointer(compute_device):
    target = compute_device.allocate((2,), np.float32)
    launch(compute_device, "scale", 2, target, None, np.float32(5), np.int64(2))
    assert get(target).tolist() == [5, 5]


@pytest.mark.parametrize("value", [1, 1.0, np.ones(1, np.int32), np.str_("1")])
def test_arguments_of_no_fixed_c_type_are_refused(compute_device, value):
    target = compute_device.allocate((2,), np.int32)
    with pytest.raises(DeviceError, match="store_at takes device memory and NumPy scalars"):
        launch(compute_device, "store_at", 1, target, np.int32(0), value)


@pytest.mark.parametrize(
    ("threads", "group"), [(-1, None), ((1, 1, 1, 1), None), ((4, 4), 4), (4, 0), (4, 2**20)]
)
def test_impossible_thread_shapes_are_refused(compute_device, threads, group):
    arguments = compute_device.allocate((2,), np.int32), np.int32(0), np.int32(0)
    with pytest.raises(DeviceError, match="store_at"):
        launch(compute_device, "store_at", threads, *arguments, group=group)


@pytest.mark.parametrize("shared", [True, False])
def test_threads_launch_one_kernel_with_their_own_arguments(compute_device, shared):
    kernel, common = compute_device.kernel(SAMPLES, "store_at"), compute_device.new_queue()

    def work(worker):
        queue = common if shared else compute_device.new_queue()
        memory = compute_device.allocate((200,), np.int32)
        for index in range(200):
            queue.launch(kernel, 1, memory, np.int32(index), np.int32(worker * 200 + index))
        return get(memory, queue)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(np.concatenate(list(pool.map(work, range(4)))), np.arange(800))


@pytest.fixture
def words(compute_device):
    """A target that holds 0 and a source that holds 42."""
    return put(compute_device, np.uint32([0])), put(compute_device, np.uint32([42]))


def test_a_queue_waits_for_a_slow_kernel_in_another(compute_device, words):
    first, second = compute_device.new_queue(), compute_device.new_queue()
    slow_copy(first, *words)
    second.wait_for(first.record())
    assert get(words[0], second)[0] == 42


def test_queued_work_outlives_freed_memory(compute_device, words):
    queue = compute_device.new_queue()
    slow_copy(queue, *words)
    words[1].free()
    put(compute_device, np.uint32([7]))
    assert get(words[0], queue)[0] == 42


def test_a_host_array_is_held_only_while_its_transfer_needs_it(compute_device, words):
    queue, source = compute_device.new_queue(), np.array([7], np.uint32)
    alive = weakref.ref(source)
    slow_copy(queue, *words)
    queue.upload(words[0], source)
    del source
    assert get(words[0], queue)[0] == 7
    assert alive() is None


def test_timestamps_measure_the_work_between_them(compute_device, words):
    queue, began = compute_device.new_queue(), time.perf_counter()
    before = queue.timestamp()
    slow_copy(queue, *words)
    seconds = queue.timestamp().seconds_since(before)
    # No processor takes 120 million dependent steps in 2 ms.
    assert 0.002 < seconds <= 1.05 * (time.perf_counter() - began)


def test_timestamps_of_two_queues_are_both_awaited(compute_device, words):
    slow, idle = compute_device.new_queue(), compute_device.new_queue()
    slow_copy(slow, *words)
    one, other = slow.timestamp(), idle.timestamp()
    other.seconds_since(one)
    assert one.done() and other.done()


def test_a_buffer_keeps_its_host_side_until_the_upload_is_done(compute_device, words):
    buffer, queue = Buffer(compute_device, (1,), np.uint32), compute_device.new_queue()
    buffer.write_host()[:] = 1
    slow_copy(queue, *words)
    memory = buffer.read_device(queue)
    buffer.write_host()[:] = 2
    assert get(memory, queue)[0] == 1


def test_a_second_queue_waits_for_a_buffers_upload(compute_device, words):
    buffer = Buffer(compute_device, (1,), np.uint32)
    first, second = compute_device.new_queue(), compute_device.new_queue()
    buffer.write_host()[:] = 12345
    slow_copy(first, *words)
    buffer.read_device(first)
    assert get(buffer.read_device(second), second)[0] == 12345


def test_a_buffers_download_follows_its_upload_on_another_queue(compute_device, words):
    buffer = Buffer(compute_device, (1,), np.uint32)
    first, second = compute_device.new_queue(), compute_device.new_queue()
    buffer.write_host()[:] = 12345
    slow_copy(first, *words)
    buffer.read_device(first)
    buffer.write_device()
    assert buffer.read_host(second)[0] == 12345


def test_a_freed_buffer_is_no_longer_being_uploaded(compute_device, words):
    buffer, queue = Buffer(compute_device, (1,), np.uint32), compute_device.new_queue()
    buffer.write_host()[:] = 1
    slow_copy(queue, *words)
    before_the_upload = queue.record()
    buffer.read_device(queue)
    buffer.free()
    assert before_the_upload.done()


def test_a_buffer_transfers_only_a_stale_side(compute_device):
    buffer = Buffer(compute_device, (1,), np.int32)
    buffer.write_host()[:] = 1
    compute_device.current_queue().fill(buffer.read_device(), 2)  # Behind the buffer's back.
    assert (buffer.read_host()[0], get(buffer.read_device())[0]) == (1, 2)


def test_a_queue_accepts_the_hosts_events(compute_device, words):
    queue = compute_device.new_queue()
    queue.wait_for(stoker.device("cpu").new_queue().record())
    assert get(words[1], queue)[0] == 42


def test_a_queue_waits_for_another_drivers_event(compute_device, words):
    source, queue = np.uint32([0]), compute_device.new_queue()
    queue.wait_for(SimpleNamespace(wait=lambda: source.fill(7)))
    queue.upload(words[0], source)
    assert get(words[0], queue)[0] == 7
