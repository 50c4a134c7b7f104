"""An array with a host side, a device side, and a record of which of them is current."""

import math

import numpy as np
from numpy.typing import DTypeLike

from stoker.devices.host import HostDevice, HostMemory
from stoker.devices.protocol import Device, Event, Memory, Queue
from stoker.errors import DeviceError
from stoker.fields import Array


class Buffer:
    """An array that lives on both the host and a device, and is copied when a stale side is read.

    Each side is allocated on first use. On the host device both sides are one memory. One thread
    uses a buffer at a time.
    """

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.device = device
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.host_is_current = False
        self.device_is_current = False
        self._unified = isinstance(device, HostDevice)
        self._host: Array | None = None
        self._memory: Memory | None = None
        self._upload: Event | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_allocated(self) -> bool:
        """Whether either side holds memory."""
        return self._host is not None or self._memory is not None

    def allocate(self) -> None:
        """Allocate both sides now. That makes neither of them current."""
        self._device_side()
        self._host_side()

    def write_host(self) -> Array:
        """The host side, for the caller to fill. The device side becomes stale."""
        self._await_upload()
        host = self._host_side()
        self.host_is_current, self.device_is_current = True, self._unified
        return host

    def write_device(self) -> Memory:
        """The device side, for the caller to fill. The host side becomes stale."""
        memory = self._device_side()
        self.host_is_current, self.device_is_current = self._unified, True
        return memory

    def read_host(self, queue: Queue | None = None) -> Array:
        """The host side, downloaded first if it is stale, after the work in `queue`."""
        if not self.host_is_current:
            self._require_contents()
            self._await_upload()
            queue = queue or self.device.current_queue()
            queue.download(self._host_side(), self._device_side())
            queue.record().wait()
            self.host_is_current = True
        return self._host_side()

    def read_device(self, queue: Queue | None = None) -> Memory:
        """The device side, current for work queued on `queue` from now on."""
        queue = queue or self.device.current_queue()
        if not self.device_is_current:
            self._require_contents()
            queue.upload(self._device_side(), self._host_side())
            self._upload = queue.record()
            self.device_is_current = True
        elif self._upload:
            queue.wait_for(self._upload)
        return self._device_side()

    def free(self) -> None:
        """Give both sides back. The buffer is empty again."""
        self._await_upload()
        if self._memory:
            self._memory.free()
        self._host = self._memory = None
        self.host_is_current = self.device_is_current = False

    def _host_side(self) -> Array:
        if self._host is None:
            self._host = self.device.allocate_staging(self.shape, self.dtype)
        return self._host

    def _device_side(self) -> Memory:
        if self._memory is None:
            if self._unified:
                self._memory = HostMemory(self._host_side())
            else:
                self._memory = self.device.allocate(self.shape, self.dtype)
        return self._memory

    def _await_upload(self) -> None:
        if self._upload:
            self._upload.wait()
            self._upload = None

    def _require_contents(self) -> None:
        if not (self.host_is_current or self.device_is_current):
            raise DeviceError(f"nothing has been written to this buffer on {self.device.name}")
