"""The memory that reads lease."""

import numpy as np

from stoker.codecs.chunks import CodecState
from stoker.devices.host import aligned_empty
from stoker.fields import Array
from stoker.prefetch.ring import Lease


def allocate(nbytes: int) -> Array:
    return aligned_empty((nbytes,), np.dtype(np.uint8))


class Scratch:
    """What one thread reads and decodes through."""

    def __init__(self, capacity: int) -> None:
        self._memory, self._codecs = allocate(2 * capacity), CodecState()
        self.words = (self._memory.ctypes.data, capacity, self._codecs.words.ctypes.data)


class Room:
    """Deals out a leased slot to several shelves, and fresh memory once it is full."""

    def __init__(self, lease: Lease[Array]) -> None:
        self._free = lease.array(lease.slot.ctypes.data, len(lease.slot))

    def __call__(self, nbytes: int) -> Array:
        if nbytes > len(self._free):
            return allocate(nbytes)
        taken, self._free = self._free[:nbytes], self._free[nbytes + -nbytes % 64 :]
        return taken
