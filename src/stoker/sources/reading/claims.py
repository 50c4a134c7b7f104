"""Decides which of the ranks that share a buffer fills each piece of it.

A claim is a word of shared memory. While a rank works, it holds the time until which the others
wait for that rank. Then the next takes over, so one that is killed or stopped holds nobody up for
long. Two ranks may thus fill a piece at once, or one may write to it late. That is harmless only
because **nothing but final values is ever written to a shared buffer**.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.clock import nanoseconds
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    address_of,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    record,
)
from stoker.native.records import address
from stoker.sources.reading.structs import DONE, FREE, LOAD, PART, PENDING, READ, READY

_TAKEN = 0  # What `_take` gives if another rank has it.
# A rank gets a second, and more for a large piece: enough for the slowest codecs.
_PATIENCE_NANOSECONDS, _NANOSECONDS_A_BYTE = 1_000_000_000, 50

FIRST_NAP_MICROSECONDS, _LONGEST_NAP_MICROSECONDS = 20, 2000
_PYTHON_NAP_SECONDS = 0.002
# Python claims about this much at a time, which leaves the rest to other ranks.
_RUN_BYTES = 8 << 20


@helper
def nap(microseconds: int) -> int:
    """Sleep, and give the next nap's length. It grows, so that many waiters cost little."""
    call("usleep", (microseconds,))
    return min(microseconds + microseconds // 4, _LONGEST_NAP_MICROSECONDS)


@helper
def run_load(load: Any, read: Any, waits: int) -> int:
    """Gives the load's new state: PENDING if another rank has it, and was not waited for."""
    kernel = record(load.part, PART).run_claimed if load.claim else load.kernel
    return int(call(kernel, (address_of(load), address_of(read), waits)))


@Kernel
def run_claimed(load_at: int, read_at: int, waits: int) -> int:
    load, read, pause = record(load_at, LOAD), record(read_at, READ), FIRST_NAP_MICROSECONDS
    part = record(load.part, PART)
    while True:
        # A plain chunk may be a whole file, of which a load reads little.
        ticket = _take(load.claim, part.chunk_bytes if part.decoder_count else 0)
        if ticket == DONE:
            return READY
        if ticket != _TAKEN:
            state = call(load.kernel, (load_at, read_at))
            _settle(load.claim, ticket, state == READY)
            return int(state)
        if not waits or atomic_load(read.stopping):
            return PENDING
        pause = nap(pause)


class Claims:
    """The claims on pieces that Python fills. `words` lie in shared memory."""

    def __init__(self, words: Array) -> None:
        self._words = words
        _ = _take_one.address, _settle_one.address

    def is_done(self, number: int) -> bool:
        return bool(self._words[number] == DONE)

    def share_out(
        self, numbers: Array, sizes: Array, fill: Callable[[Array], Array], *, waits: bool = True
    ) -> Array:
        """Have each piece filled by `fill` or by another rank. Returns those that others filled.

        `fill` says of each piece whether all may use it. If not, each rank tries it for itself,
        and so finds its own fault. Without `waits`, what others are working on is left out.
        """
        left, by_others = dict(zip(numbers.tolist(), sizes.tolist(), strict=True)), []
        while left:
            tickets, nbytes = dict[int, int](), 0
            for number, size in list(left.items()):
                ticket = _take_one(self._at(number), _RUN_BYTES + size)
                if ticket == DONE:
                    by_others.append(number)
                elif ticket == _TAKEN:
                    continue
                else:
                    tickets[number], nbytes = ticket, nbytes + size
                del left[number]
                if nbytes >= _RUN_BYTES:
                    break
            if tickets:
                self._fill(tickets, fill)
            elif left and waits:
                time.sleep(_PYTHON_NAP_SECONDS)
            else:
                break
        return np.array(by_others, np.int64)

    def _fill(self, tickets: dict[int, int], fill: Callable[[Array], Array]) -> None:
        are_sound = np.zeros(len(tickets), bool)
        try:
            are_sound = fill(np.array(list(tickets)))
        finally:
            for (number, ticket), is_sound in zip(tickets.items(), are_sound, strict=True):
                _settle_one(self._at(number), ticket, int(is_sound))

    def _at(self, number: int) -> int:
        return address(self._words) + number * self._words.itemsize


@helper
def _take(claim: int, nbytes: int) -> int:
    """Gives DONE, _TAKEN, or else the ticket with which this rank has the claim now."""
    while True:
        held, now = atomic_load(claim), nanoseconds()
        if held == DONE:
            return DONE
        if held > now:
            return _TAKEN
        ticket = now + _PATIENCE_NANOSECONDS + nbytes * _NANOSECONDS_A_BYTE
        if compare_and_swap(claim, held, ticket):
            return ticket


@helper
def _settle(claim: int, ticket: int, is_filled: bool) -> None:
    if is_filled:
        atomic_store(claim, DONE)
    else:
        compare_and_swap(claim, ticket, FREE)


@Kernel
def _take_one(claim: int, nbytes: int) -> int:
    return _take(claim, nbytes)


@Kernel
def _settle_one(claim: int, ticket: int, is_filled: int) -> None:
    _settle(claim, ticket, is_filled != 0)
