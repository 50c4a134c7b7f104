"""Waits whose absence no batch would show. Most of them bound the memory that queued work holds."""

import numpy as np
import pytest

import stoker
from stoker.devices.protocol import ComputeQueue
from stoker.loader.device.batches import DeviceBatches, FieldSlot
from stoker.loader.device.outputs import DeviceOutput, Run
from stoker.prefetch.ring import Ring
from tests.devices.support import put, slow_copy
from tests.loader.device.on_device import pictures


@pytest.fixture
def uploads(monkeypatch):
    """For each upload, an event that follows it, and how many earlier ones were unfinished."""
    noted, upload = [], ComputeQueue.upload

    def noting(queue, *arguments, **options):
        unfinished = sum(not event.done() for event, _ in noted)
        upload(queue, *arguments, **options)
        noted.append((queue.record(), unfinished))

    monkeypatch.setattr(ComputeQueue, "upload", noting)
    return noted


def test_resident_data_goes_up_a_block_at_a_time(compute_device, uploads):
    source = stoker.Arrays({"x": np.zeros((4, 3 << 20), np.uint8)})
    loader = stoker.Loader(source, 1, device=compute_device, device_memory="1GB")
    next(iter(loader))
    assert [unfinished for _, unfinished in uploads[:4]] == [0] * 4


def test_only_two_uploads_hold_host_memory_at_once(compute_device, uploads):
    loader = stoker.Loader(pictures().select("image"), 16, device=compute_device, prefetch=1)
    assert len(list(loader)) == len(uploads) > 20
    assert max(unfinished for _, unfinished in uploads) <= 1


def test_leaving_an_epoch_waits_for_its_uploads(compute_device, uploads):
    with stoker.Loader(pictures(), 16, device=compute_device, prefetch=1) as loader:
        next(iter(loader))
    assert uploads and all(event.done() for event, _ in uploads)


def test_a_slot_that_is_let_go_later_waits_for_later_work(compute_device):
    rings = [Ring(lambda: put(compute_device, np.uint32([0])), 1) for _ in range(2)]
    first, second = (FieldSlot([Run(range(1), (1,), np.uint32)], x.lease()) for x in rings)
    queue, memory = compute_device.current_queue(), second.lease.slot
    job = {"first": first, "second": second}
    job = DeviceBatches(job, [1], None, queue.record(), DeviceOutput(compute_device))
    ((_, batch),) = job.batches(False, False)
    del job, first, second, batch["first"]
    rings[0].lease()
    slow_copy(queue, memory, memory)
    used = queue.record()
    del batch
    assert rings[1].lease().slot is memory and used.done()


def test_the_slot_of_batches_that_nobody_took_is_reused_after_its_kernels(compute_device):
    ring, kernels = Ring(lambda: put(compute_device, np.uint32([0])), 1), compute_device.new_queue()
    lease = ring.lease()
    slow_copy(kernels, lease.slot, lease.slot)
    ready = kernels.record()
    DeviceBatches({"x": FieldSlot([], lease)}, [], None, ready, DeviceOutput(compute_device))
    del lease
    ring.lease()
    assert ready.done()
