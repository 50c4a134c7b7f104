"""Variable-length rows that stay in memory once they have been read.

Ranks may share that memory, each at another address. So a row is known by its *place*, which is its
offset plus one. It is listed once it is whole, so a rank that is killed only wastes some room.
"""

import numpy as np

from stoker.fields import Array
from stoker.io.byte_rows import BYTE_ROW, ByteRows
from stoker.native.compile import Kernel
from stoker.native.memory import (
    Int64s,
    address_of,
    atomic_load,
    atomic_store,
    compare_and_swap,
    member_address,
    nth_record,
)
from stoker.native.records import address, struct

_ENTRY = struct("place", "size")  # The size is one more too, so that 0 stands for none.
_NO_ROOM = -1


class RowCache:
    """Holds any rows of its `index`, back to back in the order of arrival, until it is full."""

    def __init__(self, index: Array, memory: Array) -> None:
        words = index.view(np.int64)
        self._used, self._entries, self._memory = words[:1], words[1:], memory
        _ = _look_up.address, _reserve.address, _list.address

    @staticmethod
    def index_bytes(count: int) -> int:
        return _ENTRY.itemsize * count

    @classmethod
    def sizes(cls, count: int, capacity: int) -> tuple[int, int]:
        """The bytes of `index`, which must start as zeros, and of `memory`."""
        return 8 + cls.index_bytes(count), capacity + 1

    @classmethod
    def allocate(cls, count: int, capacity: int) -> tuple[Array, Array]:
        """The system gives both their pages only as they are written."""
        index, memory = cls.sizes(count, capacity)
        return np.zeros(index, np.uint8), np.empty(memory, np.uint8)

    def is_kept(self) -> Array:
        kept: Array = self._entries.view(_ENTRY)["place"] != 0
        return kept

    def look_up(self, rows: Array) -> tuple[ByteRows, Array]:
        """The rows, and which of them are here. The others are empty."""
        found = ByteRows(len(rows))
        found.records.keep(self._memory)
        _look_up(self._entries, address(self._memory), len(rows), rows, found.records)
        return found, found.records["address"] != 0

    def keep(self, rows: Array, found: ByteRows) -> None:
        """Read `found` into the cache, and point it there. Without room, leave it as it is."""
        nbytes = int(found.sizes().sum())
        if (offset := _reserve(self._used, nbytes, len(self._memory))) == _NO_ROOM:
            return
        target = self._memory[offset : offset + nbytes + 1]
        starts, records = found.copy_to(target), found.records
        records["address"][:] = address(target) + starts[:-1]
        records.keep(self._memory)
        _list(self._entries, address(self._memory), len(rows), rows, records)


@Kernel
def _look_up(entries: Int64s, memory: int, count: int, rows: Int64s, found: int) -> None:
    for i in range(count):
        entry = nth_record(address_of(entries), _ENTRY, rows[i])
        row, place = nth_record(found, BYTE_ROW, i), atomic_load(member_address(entry, "place"))
        if place:
            row.address, row.size = memory + place - 1, entry.size - 1


@Kernel
def _reserve(used: Int64s, nbytes: int, end: int) -> int:
    while True:
        offset: int = atomic_load(address_of(used))
        if offset + nbytes >= end:
            return _NO_ROOM
        if compare_and_swap(address_of(used), offset, offset + nbytes):
            return offset


@Kernel
def _list(entries: Int64s, memory: int, count: int, rows: Int64s, found: int) -> None:
    """Two threads may have read the same row. Then either copy serves."""
    for i in range(count):
        entry = nth_record(address_of(entries), _ENTRY, rows[i])
        row = nth_record(found, BYTE_ROW, i)
        size_at = member_address(entry, "size")
        compare_and_swap(size_at, 0, max(row.size + 1, 0))
        # The copies differ only if a file was changed unnoticed, but no size may outrun its copy.
        if row.size >= 0 and atomic_load(size_at) == row.size + 1:
            atomic_store(member_address(entry, "place"), row.address - memory + 1)
