"""Variable-length rows that stay in memory once they have been read."""

import threading

import numpy as np

from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.native.records import address


class RowCache:
    """Holds any of `count` rows, back to back in the order of their arrival, until it is full."""

    def __init__(self, count: int, capacity: int) -> None:
        # The system gives both their pages only as they are written.
        self._addresses, self._sizes = np.zeros((2, count), np.int64)
        self._memory = self._free = np.empty(capacity + 1, np.uint8)
        self._lock = threading.Lock()

    @staticmethod
    def index_bytes(count: int) -> int:
        return 16 * count

    def is_kept(self) -> Array:
        kept: Array = self._addresses != 0
        return kept

    def look_up(self, rows: Array) -> tuple[ByteRows, Array]:
        """The rows, and which of them are here. The others are empty."""
        with self._lock:
            addresses, sizes = self._addresses[rows], self._sizes[rows]
        return ByteRows.in_memory(addresses, sizes, self._memory), addresses != 0

    def keep(self, rows: Array, found: ByteRows) -> None:
        """Read `found` into the cache, and point it there. Without room, leave it as it is."""
        nbytes = int(found.sizes().sum())
        with self._lock:
            if nbytes >= len(self._free):
                return
            target, self._free = self._free[: nbytes + 1], self._free[nbytes:]
        starts, records = found.copy_to(target), found.records
        records["address"][:] = address(target) + starts[:-1]
        records.keep(self._memory)
        sound = records["size"] >= 0
        with self._lock:
            self._addresses[rows[sound]] = records["address"][sound]
            self._sizes[rows[sound]] = records["size"][sound]
