"""Finds each sample's regions and fills those still empty, sharing the work among threads."""

from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    address_of,
    atomic_load,
    atomic_store,
    compare_and_swap,
    member_address,
    nth_record,
    pointer,
    record,
)
from stoker.sources.reading.claims import FIRST_NAP_MICROSECONDS, nap, run_load
from stoker.sources.reading.patch_loads import load_under_patch
from stoker.sources.reading.structs import (
    BUFFER,
    FAULT,
    LOAD,
    PENDING,
    READ,
    READY,
    REGION,
    RUNNING,
)


@helper
def report_fault(read: Any, sample: int, code: int, region: Any) -> None:
    fault = nth_record(read.faults, FAULT, sample)
    if not fault.code:
        fault.code, fault.region = code, address_of(region)
        read.fault_count += 1


@helper
def rows_of_sample(read: Any, sample: int, offset: int, count: int) -> tuple[int, int]:
    """The first and the end of the rows that a sample needs, to have `count` from `offset` on."""
    first = pointer(read.rows, np.int64)[sample] + offset
    if not read.limits:
        return first, first + count
    limits = pointer(read.limits, np.int64)
    low, high = limits[2 * sample], limits[2 * sample + 1]
    return min(max(first, low), high - 1), min(max(first + count, low + 1), high)


@Kernel
def find_regions(
    read_at: int,
    where: Int64s,
    offset: int,
    buffers: Int64s,
    first_block: int,
    block_of: Int64s,
    in_block: Int64s,
) -> None:
    """Write to `where` the address of the region that holds row `offset` of each sample.

    `buffers` has a BUFFER for each block. If `block_of` is 0, it has one for all the rows.
    """
    read = record(read_at, READ)
    in_blocks = address_of(block_of) != 0
    for i in range(read.count):
        row, _ = rows_of_sample(read, i, offset, 1)
        buffer = record(buffers[block_of[i] - first_block if in_blocks else 0], BUFFER)
        number = pointer(buffer.lookup, np.int64)[in_block[i] if in_blocks else row >> buffer.shift]
        while nth_record(buffer.regions, REGION, number).end_row <= row:
            number += 1
        where[i] = address_of(nth_record(buffer.regions, REGION, number))


@helper
def _run_once(load: Any, read: Any, waits: int) -> int:
    """Run a load unless it is done or another thread or rank has it. Returns its state."""
    state_at, pause = member_address(load, "state"), FIRST_NAP_MICROSECONDS
    while True:
        state: int = atomic_load(state_at)
        if state == PENDING or (state < 0 and load.attempt < read.attempt):
            if compare_and_swap(state_at, state, RUNNING):
                load.attempt = read.attempt
                state = run_load(load, read, waits)
                atomic_store(state_at, state)
                return int(state)
        elif state == RUNNING and waits:
            pause = nap(pause)
        else:
            return state


@Kernel
def run_loads(read_at: int, loads: int, count: int, meters: int) -> None:
    """Run those of `count` loads that nobody else has taken, for no sample in particular."""
    read = record(read_at, READ)
    read.meters = meters
    for i in range(count):
        if atomic_load(read.stopping):
            return
        _run_once(nth_record(loads, LOAD, i), read, 0)


@Kernel
def load_regions(
    read_at: int, where: Int64s, offset: int, length: int, patch_rank: int, patch_shape: Int64s
) -> None:
    """Make `length` rows from row `offset` of each sample ready, or report why they cannot be.

    With a `patch_rank`, only the chunks under each sample's patch are loaded.
    """
    read = record(read_at, READ)
    # First run every load that nobody else has taken; only then wait for the others' loads.
    for waits in range(2):
        unready = 0
        for i in range(read.count):
            region, (first, end) = record(where[i], REGION), rows_of_sample(read, i, offset, length)
            while True:
                state = atomic_load(member_address(region, "state"))
                if state == PENDING:
                    loads, state = pointer(region.loads, np.int64), READY
                    corner = pointer(read.origins + 8 * i * patch_rank, np.int64)
                    patch = (corner, patch_rank, patch_shape)
                    _, wanted = load_under_patch(region, *patch, 0)
                    for k in range(wanted):
                        if atomic_load(read.stopping):
                            return
                        # Threads start far apart: neighbouring chunks share cache lines.
                        nth, _ = load_under_patch(region, *patch, (k + first) % wanted)
                        state = min(state, _run_once(record(loads[nth], LOAD), read, waits))
                    if PENDING <= state < READY:
                        unready += 1
                    elif state == READY and wanted == region.load_count:
                        atomic_store(member_address(region, "state"), READY)
                if state < 0:
                    report_fault(read, i, state, region)
                if region.end_row >= end:
                    break
                region = nth_record(address_of(region), REGION, 1)
        if not unready:
            return
