"""Preallocated slots that are lent out, and reused only once nobody can see them."""

import collections
import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from stoker.devices.protocol import Event
from stoker.errors import DeviceError
from stoker.fields import Array
from stoker.native.checked import CHECKED, set_poisoned
from stoker.native.records import address

Slot = TypeVar("Slot")

_BYTE = np.dtype(np.uint8)


class _Loan(weakref.ref[Any]):
    """A ring's note of one lease, which outlasts it."""

    __slots__ = ("fence", "slot")

    fence: Callable[[], Event] | None
    slot: Any


class Lease(Generic[Slot]):
    """The right to use a slot. It ends when the last reference to it goes, on any thread."""

    __slots__ = ("__weakref__", "_loan", "slot")

    def __init__(self, ring: "Ring[Slot]", slot: Slot) -> None:
        self.slot, self._loan = slot, ring._lend(slot, self)

    @property
    def fence(self) -> Callable[[], Event] | None:
        """If set, called after the lease ends; the slot is not reused before its event is done."""
        return self._loan.fence

    @fence.setter
    def fence(self, fence: Callable[[], Event] | None) -> None:
        self._loan.fence = fence

    def substitute(self, slot: Slot) -> None:
        """Have `slot` go back to the ring instead, so that the holder can keep the leased one."""
        self.slot = self._loan.slot = slot


class Ring(Generic[Slot]):
    """A stock of `size` reusable slots. If all are leased it makes another, and so never blocks."""

    def __init__(self, make_slot: Callable[[], Slot], size: int) -> None:
        self._make_slot = make_slot
        self._size = size
        # No lock: leases end inside the garbage collector, and a deque's operations are atomic.
        self._free = collections.deque(make_slot() for _ in range(size))
        self._fenced: collections.deque[tuple[Slot, Event]] = collections.deque()
        self._loans: dict[int, _Loan] = {}  # By id, since the loan of an array has no hash.
        self._ended: collections.deque[_Loan] = collections.deque()

    def lease(self) -> Lease[Slot]:
        """A free slot. If there are only fenced ones, it waits for the oldest."""
        return Lease(self, self._take())

    def _take(self) -> Slot:
        while self._ended:
            try:
                loan = self._ended.popleft()
            except IndexError:  # Another thread took it.
                break
            self._end(loan)
        if self._fenced:
            self._collect_fenced()
        if self._fenced and not self._free:
            with contextlib.suppress(IndexError):  # Another thread took it.
                slot, fence = self._fenced.popleft()
                fence.wait()
                return slot
        try:
            # The slot used last is the likeliest to be in the processor's cache.
            return self._free.pop()
        except IndexError:
            return self._make_slot()

    def _lend(self, slot: Slot, holder: object) -> _Loan:
        # No Python runs as a lease ends, because a Ctrl-C that landed there would be dropped.
        # Only the checked heap has its slots back at once, to poison them.
        loan = _Loan(holder, self._end if CHECKED else self._ended.append)
        loan.slot, loan.fence = slot, None
        self._loans[id(loan)] = loan
        if CHECKED:
            set_poisoned(slot, False)
        return loan

    def _end(self, loan: _Loan) -> None:
        self._loans.pop(id(loan), None)
        try:
            fence = loan.fence() if loan.fence else None
        except DeviceError:  # The device failed, or this is a forked child: give the slot up.
            return
        self._take_back(loan.slot, fence)

    def _take_back(self, slot: Slot, fence: Event | None) -> None:
        if fence is not None:
            self._fenced.append((slot, fence))
        elif len(self._free) < self._size:
            if CHECKED:
                set_poisoned(slot, True)
            self._free.append(slot)

    def _collect_fenced(self) -> None:
        for _ in range(len(self._fenced)):
            try:
                slot, fence = self._fenced.popleft()
            except IndexError:  # Another thread was collecting too.
                return
            self._take_back(slot, None if fence.done() else fence)


class _HostSlot(NamedTuple):
    """The bytes of one slot, in the forms that a lease needs."""

    memory: Array
    address: int
    buffer: Any  # The same bytes, as an object that is no array.


class ByteRing(Ring[_HostSlot]):
    """A ring of host memory, whose leases are arrays. `allocate` makes the bytes of one slot."""

    def __init__(self, allocate: Callable[[], Array], size: int) -> None:
        super().__init__(functools.partial(_new_bytes, allocate), size)

    def lease_bytes(self) -> tuple[Array, int]:
        """A free slot and its address. The lease ends with the last view or tensor of the array."""
        slot = self._take()
        # NumPy collapses chains of views, but not past an array whose base is no array.
        leased = np.ndarray(len(slot.buffer), _BYTE, slot.buffer)
        self._lend(slot, leased)
        return leased, slot.address


def without_lease(leased: Array) -> Array:
    """The bytes that `lease_bytes` gave, as an array that does not keep their lease."""
    memory: Array = leased.base.memory  # type: ignore[union-attr]
    return memory


def _new_bytes(allocate: Callable[[], Array]) -> _HostSlot:
    memory = allocate()
    buffer: Any = (ctypes.c_char * len(memory)).from_address(address(memory))
    buffer.memory = memory
    return _HostSlot(memory, address(memory), buffer)
