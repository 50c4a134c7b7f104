"""The host as a device: its memory is NumPy's, and its work is done when the call returns."""

import math
from typing import Any

import numpy as np

from stoker.devices.protocol import Device, Event, Memory, Queue
from stoker.errors import DeviceError
from stoker.fields import Array
from stoker.native.records import address

ALIGNMENT = 64  # A cache line, and what JAX needs to take memory without a copy.


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    nbytes = math.prod(shape) * dtype.itemsize
    return aligned_within(np.empty(nbytes + ALIGNMENT, np.uint8), shape, dtype)


def aligned_within(raw: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An aligned array inside `raw`, which has `ALIGNMENT` bytes to spare."""
    return np.ndarray(shape, dtype, raw, -address(raw) % ALIGNMENT)


class HostMemory(Memory):
    """The host device's memory: a NumPy array."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @property
    def native(self) -> Any:
        return self._array

    def free(self) -> None:
        self._array = None


class FinishedEvent(Event):
    """The event of a queue whose work is done when each call returns."""

    def done(self) -> bool:
        return True

    def wait(self) -> None:
        return


class HostQueue(Queue):
    """The host device's queue, which copies at once."""

    def upload(self, target: Memory, source: Array) -> None:
        np.copyto(target.native, source)

    def download(self, target: Array, source: Memory) -> None:
        np.copyto(target, source.native)

    def record(self) -> Event:
        return FinishedEvent()

    def wait_for(self, event: Event) -> None:
        event.wait()


class HostDevice(Device):
    """The device "cpu": this machine's processor and memory."""

    kind = "cpu"
    name = "cpu"
    description = "this machine's processor and memory"

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Memory:
        return HostMemory(aligned_empty(shape, dtype))

    def allocate_staging(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return aligned_empty(shape, dtype)

    def new_queue(self) -> Queue:
        return HostQueue()

    def current_queue(self) -> Queue:
        return HostQueue()


def open_device(index: int) -> Device:
    if index:
        raise DeviceError(f'there is no cpu:{index}; all cores together are the device "cpu"')
    return HostDevice()
