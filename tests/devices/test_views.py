"""Native arrays over parts of device memory, and the leases that they hold."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stoker.prefetch.ring import Ring
from tests.devices.support import get, put, queued_copy, slow_copy

VIEWS = {
    "itself": lambda array: array,
    "slice": lambda array: array[1:3],
    "row": lambda array: array[2],
    "reshape": lambda array: array.reshape(2, 12),
    "ravel": lambda array: array.ravel(),
    "transpose": lambda array: array.T,
    "retyped": lambda array: array.view(np.uint8),
    "chain": lambda array: array[1:].reshape(-1)[3:9][1:],
}


@pytest.mark.parametrize("offset", [0, 12, 1024])
@pytest.mark.parametrize("name", VIEWS)
def test_any_view_holds_the_lease(compute_device, name, offset):
    values = np.arange(512, dtype=np.int32)
    ring = Ring(lambda: put(compute_device, values), 1)
    lease = ring.lease()
    slot = lease.slot
    view = VIEWS[name](slot.view((4, 6), np.int32, offset, owner=lease))
    del lease
    other = ring.lease()
    assert other.slot is not slot
    expected = VIEWS[name](values[offset // 4 :][:24].reshape(4, 6))
    # CuPy would need a kernel of its own to put a transposed array in C's order.
    assert_array_equal(view.T.get().T if name == "transpose" else view.get(), expected)
    del view
    assert ring.lease().slot is slot


def test_a_copy_does_not_hold_the_lease(compute_device):
    ring = Ring(lambda: put(compute_device, np.arange(4)), 1)
    lease = ring.lease()
    slot = lease.slot
    copy = queued_copy(slot.view((4,), np.int64, owner=lease))
    del lease
    assert ring.lease().slot is slot
    assert copy.get().tolist() == [0, 1, 2, 3]


def test_a_view_shares_its_bytes_in_both_directions(compute_device):
    count = compute_device.alignment // 4
    memory = put(compute_device, np.zeros(2 * count, np.int32))
    view = memory.view((count,), np.int32, compute_device.alignment)
    compute_device.current_queue().fill(memory, 3)
    assert view.get().tolist() == [3] * count
    fives = np.full(count, 5, np.int32)
    view.set(fives)
    assert get(memory).tolist() == [3] * count + [5] * count


def test_a_view_outlives_freed_memory(compute_device):
    memory = put(compute_device, np.arange(1000))
    view = memory.native[10:13]
    memory.free()
    put(compute_device, np.zeros(1000, np.int64))
    assert view.get().tolist() == [10, 11, 12]


def test_a_slow_kernel_still_sees_its_dropped_slot(compute_device):
    uploads, consumer = compute_device.new_queue(), compute_device.new_queue()
    ring = Ring(lambda: compute_device.allocate((1,), np.uint32), 1)
    results = [compute_device.allocate((1,), np.uint32) for _ in range(3)]
    for number, result in enumerate(results):
        lease = ring.lease()
        lease.fence = consumer.record
        uploads.upload(lease.slot, np.uint32([number]))
        consumer.wait_for(uploads.record())
        slow_copy(consumer, result, lease.slot)
        del lease
    uploads.record().wait()
    assert [get(result, consumer)[0] for result in results] == [0, 1, 2]
