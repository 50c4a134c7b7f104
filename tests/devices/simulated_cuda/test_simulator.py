"""The simulator is as late and as strict as the other tests need it to be."""

import os

import numpy as np
import pytest

from tests.devices.support import get, put

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif("STOKER_SIMULATED_CUDA" not in os.environ, reason="needs the simulator"),
    pytest.mark.parametrize("compute_device", ["cuda"], indirect=True),
]


@pytest.fixture
def cupy(compute_device):
    return pytest.importorskip("cupy")


@pytest.fixture
def word(compute_device):
    return put(compute_device, np.uint8([0]))


def test_work_runs_only_up_to_what_is_awaited(compute_device, word):
    writer, reader = compute_device.new_queue(), compute_device.new_queue()
    writer.fill(word, 1)
    first = writer.record()
    writer.fill(word, 2)
    compute_device.allocate((1,), np.uint8).free()
    assert not any(first.done() for _ in range(100))
    assert get(word, reader)[0] == 0
    reader.wait_for(first)
    assert get(word, reader)[0] == 1
    assert get(word, writer)[0] == 2


def test_an_event_with_no_work_before_it_is_done(compute_device):
    first, second = compute_device.new_queue(), compute_device.new_queue()
    second.wait_for(first.record())
    assert second.record().done()


def test_copies_read_and_write_the_host_late(compute_device, word):
    queue, source, target = compute_device.new_queue(), np.uint8([1]), np.uint8([9])
    queue.upload(word, source)
    queue.download(target, word)
    source[0] = 2
    assert target[0] == 9
    queue.record().wait()
    assert target[0] == 2


@pytest.mark.parametrize(("non_blocking", "seen"), [(False, 1), (True, 0)])
def test_only_a_blocking_stream_is_in_order_with_the_default_one(cupy, word, non_blocking, seen):
    word.device.current_queue().fill(word, 1)
    with cupy.cuda.Stream(non_blocking=non_blocking):
        assert get(word)[0] == seen
    assert get(word)[0] == 1
    with cupy.cuda.Stream(non_blocking=non_blocking):
        word.device.current_queue().fill(word, 0)
    assert get(word)[0] == 1 - seen


def test_an_event_cannot_be_recorded_on_another_gpu(cupy):
    with cupy.cuda.Device(1):
        event = cupy.cuda.Event()
    with pytest.raises(RuntimeError, match="InvalidResourceHandle"):
        event.record()


def test_a_call_that_is_not_simulated_fails_by_name(cupy, capsys):
    with pytest.raises(RuntimeError, match="NotSupported"):
        cupy.cuda.runtime.mallocManaged(8)
    assert "lacks cudaMallocManaged" in capsys.readouterr().err
