"""A batch on a device is yours: while you hold it, and while work on it is queued."""

import contextlib
import gc
import itertools
import threading
import weakref

import numpy as np
import pytest

import stoker
from stoker import transforms as T
from tests.devices.support import hold_back, put, queued_copy, run_python, slow_copy
from tests.loader.device.on_device import AUGMENT, IMAGES, assert_same, fetch, pictures

WAYS = {
    "uploaded": {},
    "transformed": {"transform": {"image": AUGMENT}},
    "resident": {"transform": {"image": AUGMENT}, "device_memory": "1GB"},
}


@pytest.fixture(params=WAYS)
def options(request):
    """The shallowest ring, and each way in which a slot is written."""
    return {"shuffle": True, "prefetch": 1, "threads": 1, **WAYS[request.param]}


def stall(device):
    """Keep the current queue busy for some tens of milliseconds."""
    word = put(device, np.uint32([0]))
    slow_copy(device.current_queue(), word, word)
    return word


@pytest.fixture
def allocations(compute_device, monkeypatch):
    """A weak reference to each piece of device or pinned memory that is allocated."""
    made = []

    def note(allocate):
        def noted(*arguments):
            made.append(weakref.ref(memory := allocate(*arguments)))
            return memory

        return noted

    for name in ("allocate", "allocate_staging"):
        monkeypatch.setattr(compute_device, name, note(getattr(compute_device, name)))
    return made


def test_hoarded_batches_stay_as_they_were(compute_device, options):
    with stoker.Loader(pictures(), 16, device=compute_device, **options) as loader:
        batches = [*loader, *loader]
    on_host = stoker.Loader(pictures(), 16, **options)
    assert_same(fetch(batches), fetch(on_host) + fetch(on_host))


def test_a_view_holds_its_batch(compute_device, options):
    loader = stoker.Loader(pictures(), 16, device=compute_device, **options)
    views = [{"image": batch["image"][2:]} for batch in loader]
    expected = [{"image": x["image"][2:]} for x in stoker.Loader(pictures(), 16, **options)]
    assert_same(fetch(views), expected)


def test_queued_work_still_sees_a_batch_that_was_dropped(compute_device, options):
    """Fault L2: a slow kernel delays the reading of each batch until long after it is dropped."""
    batches = iter(stoker.Loader(pictures(), 16, device=compute_device, **options))
    copies = [{"image": queued_copy(next(batches)["image"])}]
    _word = stall(compute_device)
    copies += [{"image": queued_copy(batch["image"])} for batch in batches]
    expected = [{"image": x["image"]} for x in stoker.Loader(pictures(), 16, **options)]
    assert_same(fetch(copies), expected)


@pytest.mark.usefixtures("no_earlier_garbage")
def test_the_consumers_queue_waits_for_a_batch_and_the_host_does_not(compute_device, options):
    loader = stoker.Loader(pictures(), 16, device=compute_device, **options)
    fetch(loader)
    word, uploads = put(compute_device, np.uint32([0])), loader._engine._pipeline._queues.uploads
    with contextlib.ExitStack() as held:
        if compute_device.kind == "opencl":
            held.callback(hold_back(uploads))
        for _ in range(10):
            slow_copy(uploads, word, word)
        stalled, batches = uploads.record(), iter(loader)
        next(batches)
        assert not stalled.done()
    compute_device.current_queue().record().wait()
    assert stalled.done()


def test_a_consumer_ahead_of_its_device_allocates_nothing(compute_device, options, allocations):
    loader = stoker.Loader(pictures(), 16, device=compute_device, ids=True, last="pad", **options)
    next(iter(loader))
    word, before = stall(compute_device), len(allocations)
    for step, _batch in enumerate(itertools.chain(loader, loader)):
        if step % 25 == 0:
            slow_copy(compute_device.current_queue(), word, word)
    assert len(allocations) == before


@pytest.mark.usefixtures("no_earlier_garbage")
def test_waiting_for_the_consumers_own_work_is_not_blamed_on_the_loader(compute_device):
    next(iter(stoker.Loader(pictures(), 16, device=compute_device)))  # This may have to compile.
    loader = stoker.Loader(pictures(), 16, device=compute_device, prefetch=1)
    word = put(compute_device, np.uint32([0]))
    totals = [(0, 0)]
    for _batch in itertools.islice(loader, 16):
        slow_copy(compute_device.current_queue(), word, word)
        totals.append(((stats := loader.stats()).waited, stats.elapsed))
    # The longest wait may be a pause of the machine.
    waited, elapsed = np.sum(sorted(np.diff(totals, axis=0).tolist())[:-1], axis=0)
    assert waited < elapsed / 2


def test_keeping_labels_does_not_keep_images(compute_device, options, allocations):
    loader = stoker.Loader(pictures(), 16, device=compute_device, **options)
    next(iter(loader))
    before = len(allocations)
    labels = [batch["label"] for batch in loader]
    assert max(memory().nbytes for memory in allocations[before:]) < IMAGES[:16].nbytes / 2
    assert len(labels) == len(loader)


def test_closing_mid_epoch_frees_memory_and_threads(compute_device, options, allocations):
    threads = set(threading.enumerate())
    loader = stoker.Loader(pictures(), 16, device=compute_device, **options)
    batches = iter(loader)
    next(batches)
    gc.disable()
    try:
        loader.close()
        assert allocations and not any(memory() is not None for memory in allocations)
    finally:
        gc.enable()
    assert set(threading.enumerate()) <= threads


def test_running_out_of_device_memory_is_an_error(compute_device):
    endless = stoker.Arrays({"x": np.broadcast_to(np.uint8(0), (1 << 20, 1 << 21))})
    loader = stoker.Loader(endless, 1, device=compute_device, device_memory="10TB")
    with pytest.raises(stoker.DeviceError, match=r"could not allocate 2\.2 TB"):
        next(iter(loader))


def test_a_forked_child_is_refused_and_an_exit_mid_epoch_is_clean(compute_device):
    printed = run_python(f"""
import os, warnings, numpy as np, stoker
warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about the fork.
os.dup2(1, 2)
loader = stoker.Loader(stoker.Arrays({{"x": np.arange(99)}}), 4, device="{compute_device.name}")
batches = iter(loader)
batch = next(batches)
if not os.fork():
    del batch
    try:
        next(iter(loader))
    except stoker.DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(next(batches)["x"].get())
""")
    refusal, values = printed.splitlines()
    assert '"spawn"' in refusal and values == "[4 5 6 7]"


def test_a_pyopencl_array_carries_its_event_to_other_queues(opencl_device):
    cl = pytest.importorskip("pyopencl")
    loader = stoker.Loader(pictures(), 400, device=opencl_device, transform={"image": AUGMENT})
    image = next(iter(loader))["image"]
    (event,) = image.events
    values = image.get(cl.CommandQueue(image.context))
    assert event.command_execution_status == cl.command_execution_status.COMPLETE
    assert np.array_equal(values, image.get())


def test_a_users_own_queue_gets_the_batches(opencl_device):
    cl = pytest.importorskip("pyopencl")
    queue = cl.CommandQueue(cl.Context([opencl_device.current_queue().native.device]))
    options = {"transform": {"image": [T.ToFloat()]}}
    batches = list(stoker.Loader(pictures(), 7, device=queue, **options))
    assert all(x["image"].queue == queue and x["image"].offset == 0 for x in batches)
    assert_same(fetch(batches), fetch(stoker.Loader(pictures(), 7, **options)))


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_frameworks_cannot_take_opencl_memory(opencl_device, output):
    with pytest.raises(stoker.ConfigError, match=f'output="{output}" cannot take memory of opencl'):
        stoker.Loader(pictures(), 8, device=opencl_device, output=output)


@pytest.mark.parametrize("name", ["opencl:99", "cuda:99", "tpu"])
def test_a_missing_device_is_an_error_at_once(name):
    with pytest.raises(stoker.DeviceError):
        stoker.Loader(pictures(), 8, device=name)
