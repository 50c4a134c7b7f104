"""Device memory and pinned host memory. Both are the process's own, and start as garbage."""

import ctypes
import mmap
from dataclasses import dataclass

from tests.devices.simulated_cuda.errors import Status, require

GPU_BYTES = 4 << 30
_GARBAGE = 0xA5


@dataclass
class Allocation:
    pages: mmap.mmap
    gpu: object
    is_pinned: bool


class Memory:
    """All allocations, by address."""

    def __init__(self):
        self._live = {}
        self._freed = []  # Each with the marks of the work that was queued when it was freed.

    def allocate(self, nbytes, gpu, is_pinned):
        self._drop_unused()
        require(nbytes <= self.free_bytes(gpu), Status.OUT_OF_MEMORY)
        pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        ctypes.memset(address, _GARBAGE, nbytes)
        self._live[address] = Allocation(pages, gpu, is_pinned)
        return address

    def free(self, address):
        """CUDA waits here for all queued work. That would hide missing waits, so the pages do."""
        require(address in self._live, Status.INVALID_VALUE)
        allocation = self._live.pop(address)
        self._freed.append((allocation, allocation.gpu.marks()))

    def free_bytes(self, gpu):
        on_gpu = [x for x in self._live.values() if x.gpu is gpu and not x.is_pinned]
        return GPU_BYTES - sum(len(allocation.pages) for allocation in on_gpu)

    def find(self, address, nbytes=0):
        """The allocation that holds these bytes, or None if they are ordinary host memory."""
        for start, allocation in self._live.items():
            end = start + len(allocation.pages)
            if start <= address < end:
                require(address + nbytes <= end, Status.INVALID_VALUE)
                return allocation
        return None

    def _drop_unused(self):
        self._freed = [
            (allocation, marks)
            for allocation, marks in self._freed
            if not all(mark.reached for mark in marks)
        ]
