import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stoker.devices.host import aligned_empty
from stoker.devices.protocol import Event
from stoker.prefetch.ring import ByteRing, Ring, without_lease


class ManualEvent(Event):
    finished = False

    def done(self):
        return self.finished

    def wait(self):
        self.finished = True


def numbered_ring(size):
    return Ring(itertools.count().__next__, size)


def torch_slice(array):
    return pytest.importorskip("torch").from_numpy(array)[4:]


def torch_dlpack(array):
    return pytest.importorskip("torch").from_dlpack(array).reshape(2, -1)


VIEWS = {
    "slice of a slice": lambda array: array[8:][::2],
    "retyped": lambda array: array.view(np.float32).reshape(4, 4).T,
    "memoryview": memoryview,
    "torch": torch_slice,
    "dlpack": torch_dlpack,
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_holds_the_lease(name):
    ring = ByteRing(lambda: aligned_empty((64,), np.dtype(np.uint8)), 1)
    leased, slot = ring.lease_bytes()
    view = VIEWS[name](leased)
    del leased
    other = ring.lease_bytes()
    assert other[1] != slot
    del view
    assert ring.lease_bytes()[1] == slot


@pytest.mark.parametrize("size", [0, 4])
def test_leased_bytes_are_the_slots_own_and_outlast_the_ring(size):
    leased, start = ByteRing(lambda: np.zeros(size, np.uint8), 1).lease_bytes()
    leased[:] = 7
    assert without_lease(leased).ctypes.data == start
    assert without_lease(leased).tolist() == [7] * size


def test_a_prompt_consumer_reuses_one_slot():
    ring = numbered_ring(3)
    assert len({ring.lease().slot for _ in range(20)}) == 1


def test_a_hoarder_gets_new_slots_and_the_ring_shrinks_back():
    ring = numbered_ring(2)
    hoard = [ring.lease() for _ in range(10)]
    assert {lease.slot for lease in hoard} == set(range(10))
    hoard.clear()
    hoard = [ring.lease() for _ in range(10)]
    assert sum(lease.slot < 10 for lease in hoard) == 2


def test_a_fenced_slot_returns_only_when_its_event_is_done():
    ring, event = numbered_ring(2), ManualEvent()
    lease = ring.lease()
    slot, lease.fence = lease.slot, lambda: event
    del lease
    other = ring.lease()
    assert other.slot != slot
    event.finished = True
    assert ring.lease().slot == slot


def test_the_oldest_fence_is_awaited_before_a_new_slot_is_made():
    ring, events = numbered_ring(2), [ManualEvent(), ManualEvent()]
    older, newer = ring.lease(), ring.lease()
    slot, older.fence, newer.fence = older.slot, lambda: events[0], lambda: events[1]
    del older, newer
    assert ring.lease().slot == slot
    assert [event.finished for event in events] == [True, False]


def test_the_fence_is_recorded_after_the_lease_ends():
    ring, events = numbered_ring(3), []
    lease = ring.lease()
    lease.fence = lambda: events.append(ManualEvent()) or events[-1]
    ring.lease()
    assert not events
    del lease
    ring.lease()
    assert len(events) == 1


def test_threads_never_share_a_slot():
    ring, event = Ring(list, 3), ManualEvent()
    event.finished = True

    def work(worker):
        for turn in range(2000):
            lease = ring.lease()
            lease.fence = (lambda: event) if turn % 2 else None
            lease.slot.append(worker)
            ring.lease()
            assert lease.slot == [worker]
            lease.slot.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
