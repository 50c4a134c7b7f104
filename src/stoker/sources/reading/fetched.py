"""Runs the loads of fetched chunks as their bytes arrive, sharing the work among threads."""

from typing import Any

import numpy as np

from stoker.io.failures import NOT_FETCHED
from stoker.io.fetch import FETCH
from stoker.io.objects import ABSENT
from stoker.native.clock import nanoseconds
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    atomic_load,
    atomic_store,
    compare_and_swap,
    member_address,
    pointer,
    record,
)
from stoker.native.program import Meter
from stoker.sources.reading.chunks import fill_absent
from stoker.sources.reading.claims import FIRST_NAP_MICROSECONDS, nap, run_load
from stoker.sources.reading.structs import LOAD, READ, READY, RUNNING

_DECODE, _NETWORK = int(Meter.DECODE), int(Meter.NETWORK)
_BYTES, _REQUESTS, _RETRIES = int(Meter.FETCHED_BYTES), int(Meter.REQUESTS), int(Meter.RETRIES)
# As a load's attempt, this keeps reads from running it again without its bytes.
_ONLY_BY_A_FETCH = 1 << 62


@helper
def _add(word: int, step: int) -> int:
    """Returns what the word held before."""
    before: int = atomic_load(word)
    while not compare_and_swap(word, before, before + step):
        before = atomic_load(word)
    return before


@helper
def _run_load(load: Any, read: Any, address: int, size: int) -> None:
    state_at, pause = member_address(load, "state"), FIRST_NAP_MICROSECONDS
    while True:
        state = atomic_load(state_at)
        if state == READY:
            return
        if state != RUNNING and compare_and_swap(state_at, state, RUNNING):
            break
        pause = nap(pause)
    load.attempt, load.fetched, load.fetched_size = _ONLY_BY_A_FETCH, address, size
    if size == ABSENT:
        state = fill_absent(load, read)
    elif address:
        state = run_load(load, read, 1)
    else:
        state = NOT_FETCHED
    load.fetched = 0
    atomic_store(state_at, state)


@helper
def _use(fetch: Any, read: Any) -> bool:
    """Take on one extent of a fetch that has arrived. Says whether any was left."""
    claimed_at = member_address(fetch, "claimed")
    if atomic_load(claimed_at) >= fetch.count:
        return False
    k = _add(claimed_at, 1)
    if k >= fetch.count:
        return False
    if fetch.uses:
        load = record(pointer(fetch.uses, np.int64)[k], LOAD)
        address, size = pointer(fetch.addresses, np.int64)[k], pointer(fetch.sizes, np.int64)[k]
        _run_load(load, read, address, size)
    if _add(member_address(fetch, "unfinished"), -1) == 1:
        meters = pointer(read.meters, np.int64)
        meters[_BYTES] += fetch.bytes
        meters[_REQUESTS] += fetch.requests
        meters[_RETRIES] += fetch.retries
        if fetch.signal:
            atomic_store(fetch.signal, 1)
    return True


@Kernel
def finish_fetches(read_at: int, fetches: Int64s, count: int) -> None:
    """Return once all these FETCH records are finished, by this thread or by others."""
    read, first, pause = record(read_at, READ), 0, FIRST_NAP_MICROSECONDS
    meters = pointer(read.meters, np.int64)
    while first < count and not atomic_load(read.stopping):
        if not atomic_load(member_address(record(fetches[first], FETCH), "unfinished")):
            first += 1
            continue
        is_late, has_worked = False, False
        for k in range(first, count):
            fetch = record(fetches[k], FETCH)
            if not atomic_load(member_address(fetch, "has_arrived")):
                is_late = True
                continue
            while not atomic_load(read.stopping) and _use(fetch, read):
                has_worked = True
        if has_worked:
            pause = FIRST_NAP_MICROSECONDS
        else:
            before = nanoseconds()
            pause = nap(pause)
            if is_late:  # The program counts this whole kernel as decoding.
                waited = nanoseconds() - before
                meters[_NETWORK] += waited
                meters[_DECODE] -= waited
