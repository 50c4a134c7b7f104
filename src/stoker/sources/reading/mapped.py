"""Guards and read-ahead for rows that are gathered straight from a mapped file."""

import mmap
import os

import numpy as np

from stoker.native.compile import Kernel
from stoker.native.memory import (
    Address,
    Int64s,
    address_of,
    atomic_load,
    call,
    pointer,
    record,
    stack_words,
)
from stoker.sources.reading.fetch import read_exactly
from stoker.sources.reading.records import (
    JOB,
    PART,
    PART_BYTES,
    READY,
    REGION,
    REGION_BYTES,
    UNREADABLE,
)
from stoker.sources.reading.stock import report_fault

_PAGE = mmap.PAGESIZE
_WILL_NEED = mmap.MADV_WILLNEED
_PROBES = 4
_WIDE_READ = 128 * 1024


def read_ahead_bytes(data_bytes: int) -> int:
    """How much to read around a row: more if the page cache can keep it until it is wanted."""
    memory = os.sysconf("SC_PHYS_PAGES") * _PAGE
    return max(_WIDE_READ, _PAGE) if data_bytes < memory // 2 else _PAGE


@Kernel
def check_sizes(
    job_at: int, where: Int64s, end_offset: int, parts: Address, part_count: int, states: Int64s
) -> None:
    """Fail the samples whose file changed size, or whose mapping failed.

    `states` has room for a word for each part.
    """
    for number in range(part_count):
        states[number] = 0
    job = record(job_at, JOB)
    rows = pointer(job.rows, np.int64)
    for i in range(job.count):
        region_at = where[i]
        while True:
            region = record(region_at, REGION)
            if not states[region.part]:
                part = record(parts + region.part * PART_BYTES, PART)
                states[region.part] = read_exactly(part, 0, 0, 0)
                if states[region.part] == READY and atomic_load(part.torn):
                    states[region.part] = UNREADABLE
            if states[region.part] != READY:
                report_fault(job, i, states[region.part], region_at)
            if region.end_row >= rows[i] + end_offset:
                break
            region_at += REGION_BYTES


@Kernel
def read_ahead(job_at: int, where: Int64s, offset: int, span: int, rank: int, block: int) -> None:
    """If any of a few samples is not in the page cache, start reading all of them at once."""
    job = record(job_at, JOB)
    rows, resident = pointer(job.rows, np.int64), stack_words(1)
    for probing in range(1, -1, -1):
        cold = False
        for i in range(0, job.count, job.count // _PROBES + 1 if probing else 1):
            region = record(where[i], REGION)
            stride = pointer(region.box, np.int64)[2 * rank]
            start = region.address + (rows[i] + offset - region.first_row) * stride
            if probing:
                resident[0] = 0
                call("mincore", (start & -_PAGE, 1, address_of(resident)))
                cold |= not resident[0]
            else:
                region_end = region.address + (region.end_row - region.first_row) * stride
                first = max(start & -block, region.address & -_PAGE)
                end = min((start + span * stride + block - 1) & -block, region_end)
                call("madvise", (first, end - first, _WILL_NEED))
        if not cold:
            return
