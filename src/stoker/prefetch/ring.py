"""Preallocated slots that are lent out, and reused only once nobody can see them."""

import collections
import contextlib
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from stoker.devices.protocol import Event
from stoker.errors import DeviceError
from stoker.fields import Array
from stoker.native.checked import CHECKED, set_poisoned

Slot = TypeVar("Slot")


class _Loan(weakref.ref[Any]):
    """A ring's note of one lease, which outlasts it."""

    __slots__ = ("fence", "slot")

    fence: Callable[[], Event] | None
    slot: Any


class Lease(Generic[Slot]):
    """The right to use a slot. It ends when the last reference to it goes, on any thread."""

    __slots__ = ("__array_interface__", "__weakref__", "_loan", "slot")

    def __init__(self, ring: "Ring[Slot]", slot: Slot) -> None:
        # No Python runs as a lease ends, because a Ctrl-C that landed there would be dropped.
        # Only the checked heap has its slots back at once, to poison them.
        self._loan = loan = _Loan(self, ring._end if CHECKED else ring._ended.append)
        self.slot = loan.slot = slot
        loan.fence = None
        ring._loans.add(loan)
        if CHECKED:
            set_poisoned(slot, False)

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

    def array(self, address: int, nbytes: int) -> Array:
        """Host bytes of the slot, as an array whose every view or tensor holds this lease."""
        # NumPy collapses chains of views, so only a base that is no array sees them all go.
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }
        return np.asarray(self)


class Ring(Generic[Slot]):
    """A stock of `size` reusable slots. If all are leased it makes another, and so never blocks."""

    def __init__(self, make_slot: Callable[[], Slot], size: int) -> None:
        self._make_slot = make_slot
        self._size = size
        # No lock: leases end inside the garbage collector, and a deque's operations are atomic.
        self._free = collections.deque(make_slot() for _ in range(size))
        self._fenced: collections.deque[tuple[Slot, Event]] = collections.deque()
        self._loans: set[_Loan] = set()
        self._ended: collections.deque[_Loan] = collections.deque()

    def lease(self) -> Lease[Slot]:
        """A free slot. If there are only fenced ones, it waits for the oldest."""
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
                return Lease(self, slot)
        try:
            # The slot used last is the likeliest to be in the processor's cache.
            return Lease(self, self._free.pop())
        except IndexError:
            return Lease(self, self._make_slot())

    def _end(self, loan: _Loan) -> None:
        self._loans.discard(loan)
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
