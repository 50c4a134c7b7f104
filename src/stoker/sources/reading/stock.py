"""Finds each sample's regions and fills those still empty, sharing the work among threads."""

from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    address_of,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    pointer,
    record,
)
from stoker.sources.reading.records import (
    FAULT,
    FAULT_BYTES,
    JOB,
    PART,
    PENDING,
    READY,
    REGION,
    REGION_BYTES,
    RUNNING,
    SHELF,
    TASK,
)

_STATE_OFFSET = REGION.names.index("state") * 8  # type: ignore[union-attr]
_NAP_MICROSECONDS = 20


@helper
def report_fault(job: Any, sample: int, code: int, region_at: int) -> None:
    fault = record(job.faults + sample * FAULT_BYTES, FAULT)
    if not fault.code:
        fault.code, fault.region = code, region_at
        job.fault_count += 1


@Kernel
def locate(
    job_at: int, where: Int64s, offset: int, shelves: Int64s, cohorts: Int64s, slots: Int64s
) -> None:
    """Write to `where` the region that holds row `offset` of each sample.

    Without `cohorts` and `slots` there is one shelf, which finds regions by row.
    """
    job = record(job_at, JOB)
    rows = pointer(job.rows, np.int64)
    by_slot = address_of(cohorts) != 0
    for i in range(job.count):
        row = rows[i] + offset
        shelf = record(shelves[cohorts[i] if by_slot else 0], SHELF)
        entry = slots[i] if by_slot else row >> shelf.shift
        region_at = shelf.regions + pointer(shelf.lookup, np.int64)[entry] * REGION_BYTES
        while record(region_at, REGION).end_row <= row:
            region_at += REGION_BYTES
        where[i] = region_at


@helper
def _need_under_patch(region: Any, corner: Any, patch: Any, nth: int) -> tuple[int, int]:
    """The place in `needs` of the nth chunk that a patch touches, and how many it touches."""
    if not patch[0]:
        return nth, region.need_count
    part = record(record(pointer(region.needs, np.int64)[0], TASK).part, PART)
    geometry = pointer(part.geometry, np.int64)
    place, stride, touched = 0, 1, 1
    for k in range(patch[0] - 1, -1, -1):
        axis = part.rank - patch[0] + k
        side = geometry[part.rank + axis]
        low = corner[k] // side
        across = (corner[k] + patch[1 + k] - 1) // side - low + 1
        place += (low + nth % across) * stride
        nth, touched = nth // across, touched * across
        stride *= (geometry[axis] + side - 1) // side
    return place + nth * stride, region.need_count // stride * touched


@Kernel
def stock(job_at: int, where: Int64s, offset: int, span: int, patch: Int64s) -> None:
    """Make `span` rows from row `offset` of each sample ready, or report why they cannot be.

    `patch` holds a number of axes, then their sides, if only patches of whole rows are wanted.
    """
    job = record(job_at, JOB)
    rows = pointer(job.rows, np.int64)
    # First run every task that nobody else has taken; only then wait for the others' tasks.
    for waiting in range(2):
        unready = 0
        for i in range(job.count):
            region_at = where[i]
            while True:
                region = record(region_at, REGION)
                state = atomic_load(region_at + _STATE_OFFSET)
                if state == PENDING:
                    needs, state = pointer(region.needs, np.int64), READY
                    corner = pointer(job.origins + 8 * i * patch[0], np.int64)
                    _, wanted = _need_under_patch(region, corner, patch, 0)
                    for k in range(wanted):
                        if atomic_load(job.stopping):
                            return
                        # Threads start far apart: neighbouring chunks share cache lines.
                        nth = (k + rows[i]) % wanted
                        task_at = needs[_need_under_patch(region, corner, patch, nth)[0]]
                        pending = atomic_load(task_at) == PENDING
                        if pending and compare_and_swap(task_at, PENDING, RUNNING):
                            done = call(record(task_at, TASK).kernel, (task_at, job_at))
                            atomic_store(task_at, done)
                        while waiting and atomic_load(task_at) == RUNNING:
                            call("usleep", (_NAP_MICROSECONDS,))
                        state = min(state, atomic_load(task_at))
                    if state == RUNNING:
                        unready += 1
                    elif wanted == region.need_count:
                        atomic_store(region_at + _STATE_OFFSET, state)
                if state < 0:
                    report_fault(job, i, state, region_at)
                if region.end_row >= rows[i] + offset + span:
                    break
                region_at += REGION_BYTES
        if not unready:
            return
