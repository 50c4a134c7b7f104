"""Checks and read-ahead for rows that are gathered straight from a mapped file."""

import mmap

from stoker.io.failures import UNREADABLE
from stoker.io.local import LOCAL_FILES, read_local
from stoker.native.compile import Kernel
from stoker.native.memory import (
    Int64s,
    address_of,
    atomic_load,
    call,
    member_address,
    nth_record,
    record,
    stack_words,
)
from stoker.prefetch.limits import usable_memory
from stoker.sources.reading.load import report_fault, rows_of_sample
from stoker.sources.reading.structs import PART, PENDING, READ, READY, REGION, REGION_AXIS

_PAGE = mmap.PAGESIZE
_WILL_NEED = mmap.MADV_WILLNEED
_PROBES = 4
_WIDE_READ = 128 * 1024


def read_ahead_bytes(data_bytes: int) -> int:
    """How much to read around a row: more if the page cache can keep it until it is wanted."""
    return max(_WIDE_READ, _PAGE) if data_bytes < usable_memory() // 2 else _PAGE


@Kernel
def check_files(
    read_at: int,
    where: Int64s,
    offset: int,
    length: int,
    parts: int,
    part_count: int,
    states: Int64s,
) -> None:
    """Fail the samples whose file has changed, or whose mapping failed.

    `states` has room for a word for each part, so that each file is looked at once.
    """
    for number in range(part_count):
        states[number] = PENDING
    read = record(read_at, READ)
    for i in range(read.count):
        region, (_, end) = record(where[i], REGION), rows_of_sample(read, i, offset, length)
        while True:
            if states[region.part] == PENDING:
                files = record(nth_record(parts, PART, region.part).files, LOCAL_FILES)
                failure = read_local(files, 0, 0, 0, 0)
                if not failure and atomic_load(member_address(files, "mapping_failed")):
                    failure = UNREADABLE
                states[region.part] = failure if failure else READY
            if states[region.part] != READY:
                report_fault(read, i, states[region.part], region)
            if region.end_row >= end:
                break
            region = nth_record(address_of(region), REGION, 1)


@Kernel
def read_ahead(read_at: int, where: Int64s, offset: int, length: int, unit: int) -> None:
    """If any of a few samples is not in the page cache, start reading all of them at once."""
    read = record(read_at, READ)
    resident = stack_words(1)
    for probing in range(1, -1, -1):
        cold = False
        for i in range(0, read.count, read.count // _PROBES + 1 if probing else 1):
            region = record(where[i], REGION)
            stride = record(region.axes, REGION_AXIS).stride
            row, end_row = rows_of_sample(read, i, offset, length)
            start = region.address + (row - region.first_row) * stride
            if probing:
                resident[0] = 0
                call("mincore", (start & -_PAGE, 1, address_of(resident)))
                cold |= not resident[0]
            else:
                region_end = region.address + (region.end_row - region.first_row) * stride
                first = max(start & -unit, region.address & -_PAGE)
                end = min((start + (end_row - row) * stride + unit - 1) & -unit, region_end)
                call("madvise", (first, end - first, _WILL_NEED))
        if not cold:
            return
