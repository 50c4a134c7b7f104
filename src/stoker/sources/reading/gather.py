"""Copies samples out of their regions."""

import math
from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Int64s,
    address_of,
    call,
    copy_bytes,
    pointer,
    prefetch,
    record,
    stack_words,
)
from stoker.sources.model.storage import dense_strides
from stoker.sources.model.view import Layout, Tap
from stoker.sources.reading.converters import converter_for
from stoker.sources.reading.records import (
    AXIS_WORDS,
    FAULT,
    FAULT_BYTES,
    INEXACT,
    JOB,
    REGION,
    REGION_BYTES,
)
from stoker.sources.reading.stock import report_fault

# `shape` points at the lengths, then the target strides, of the column's axes. `picks` points at
# an (offset, item size, converter, parameters) quadruple for each part.
_TAP = np.dtype(
    [
        (name, np.int64)
        for name in (
            "offset",
            "rows",
            "place",
            "rank",
            "patch_rank",
            "shape",
            "inner",
            "size",
            "picks",
        )
    ]
)
_TAP_BYTES = _TAP.itemsize
_CACHE_LINE = 64
_SAMPLES_AHEAD = 4
_BYTES_AHEAD, _MOST_SAMPLES_AHEAD, _LARGEST_PREFETCHED = 4096, 16, 16384


class TapCopier:
    """Tells `copy_taps` how to copy one tap of a field, converting and cropping on the way."""

    def __init__(self, layout: Layout, tap: Tap, patch_rank: int) -> None:
        self.tap = tap
        member, itemsize = tap.member, layout.dtype.itemsize
        element_bytes = math.prod(layout.element_shape) * itemsize
        lengths = layout.element_shape[: len(member.column.row_shape)]
        inner = math.prod(member.inner_shape)
        strides = (tap.step * element_bytes, *dense_strides(lengths, inner * itemsize))
        self._shape = np.array([tap.rows, *lengths, *strides], np.int64)

        self._converters = {
            pick: converter_for(pick, layout.dtype, member.unpacked) for pick in set(member.picks)
        }
        words = {
            pick: (found[0].address, found[1].ctypes.data) if found else (0, 0)
            for pick, found in self._converters.items()
        }
        picks = [(pick.offset, pick.dtype.itemsize, *words[pick]) for pick in member.picks]
        self._picks = np.array(picks, np.int64)
        entries = (
            *(tap.offset, tap.rows, tap.place * element_bytes),
            *(len(strides), patch_rank if layout.patched else 0, self._shape.ctypes.data),
            *(inner, itemsize, self._picks.ctypes.data),
        )
        self.record = np.array(entries, _TAP)

    @property
    def is_verbatim(self) -> bool:
        """Whether the stored bytes, at one offset in every part's record, are the values."""
        return not any(self._converters.values()) and len(set(self._picks[:, 0])) == 1


@helper
def _copy_piece(
    job: Any, sample: int, tap: Any, region: Any, row: int, length: int, target: int, axes: Any
) -> int:
    """Copy the `length` rows of a tap that lie in one region. Returns how many were inexact."""
    rank, shape, box = tap.rank, pointer(tap.shape, np.int64), pointer(region.box, np.int64)
    pick = pointer(tap.picks + 32 * region.part, np.int64)
    source = region.address + pick[0] + (row - region.first_row) * box[2 * rank]
    if rank == 1 and tap.inner == 1:  # Rows of one number, as in tables, need no box.
        if pick[2]:
            return int(call(pick[2], (target, shape[1], source, box[2], length, pick[3])))
        if length == 1 and tap.size == 4:
            copy_bytes(target, source, 4)
            return 0
        if length == 1 and tap.size == 8:
            copy_bytes(target, source, 8)
            return 0
    origins = pointer(job.origins, np.int64)
    for k in range(rank):
        stride = box[2 * rank + k]
        axes[3 * k], axes[3 * k + 1], axes[3 * k + 2] = shape[k], stride, shape[rank + k]
        if k >= rank - tap.patch_rank:
            source += (origins[(sample + 1) * tap.patch_rank + k - rank] - box[k]) * stride
    axes[0] = length
    axes[3 * rank], axes[3 * rank + 1], axes[3 * rank + 2] = tap.inner, pick[1], tap.size
    arguments = (address_of(axes), rank + 1, target, source, tap.size, pick[2], pick[3])
    return int(call(job.copy_box, arguments))


@Kernel
def copy_taps(
    job_at: int, where: Int64s, taps_at: Address, tap_count: int, base: int, offsets: Int64s
) -> None:
    """Copy taps of one strand, sample by sample, so that each row is fetched from memory once."""
    job, first_tap = record(job_at, JOB), record(taps_at, _TAP)
    rows, axes = pointer(job.rows, np.int64), stack_words(AXIS_WORDS)
    for i in range(job.count):
        later = min(i + _SAMPLES_AHEAD, job.count - 1)
        ahead = record(where[later], REGION)
        row_stride = pointer(ahead.box, np.int64)[2 * first_tap.rank]
        start = ahead.address + (rows[later] + first_tap.offset - ahead.first_row) * row_stride
        prefetch(start)
        prefetch(start + _CACHE_LINE)
        if record(job.faults + i * FAULT_BYTES, FAULT).code:
            continue
        for tap_at in range(taps_at, taps_at + tap_count * _TAP_BYTES, _TAP_BYTES):
            tap, region_at = record(tap_at, _TAP), where[i]
            target, row = base + offsets[i] + tap.place, rows[i] + tap.offset
            end_row = row + tap.rows
            while row < end_row:
                region = record(region_at, REGION)
                length = min(region.end_row, end_row) - row
                if length > 0:
                    if _copy_piece(job, i, tap, region, row, length, target, axes):
                        report_fault(job, i, INEXACT, region_at)
                    row += length
                    target += length * pointer(tap.shape, np.int64)[tap.rank]
                region_at += REGION_BYTES


@Kernel
def find_addresses(
    job_at: int,
    where: Int64s,
    addresses: Int64s,
    row_offset: int,
    byte_offset: int,
    rank: int,
    blank: Address,
) -> None:
    """The address of one dense row of each sample; `blank` for a sample that failed."""
    job = record(job_at, JOB)
    rows = pointer(job.rows, np.int64)
    for i in range(job.count):
        region_at, row = where[i], rows[i] + row_offset
        while record(region_at, REGION).end_row <= row:
            region_at += REGION_BYTES
        region = record(region_at, REGION)
        stride = pointer(region.box, np.int64)[2 * rank]
        addresses[i] = region.address + (row - region.first_row) * stride + byte_offset
        if job.fault_count and record(job.faults + i * FAULT_BYTES, FAULT).code:
            addresses[i] = blank


@Kernel
def copy_rows(count: int, addresses: Int64s, size: int, base: int, offsets: Int64s) -> None:
    lead = min(_BYTES_AHEAD // size + 1, _MOST_SAMPLES_AHEAD)
    for i in range(count):
        target, source = base + offsets[i], addresses[i]
        ahead = addresses[min(i + lead, count - 1)]
        prefetch(ahead + size - 1)
        if size == 8:
            copy_bytes(target, source, 8)
        elif _CACHE_LINE <= size <= _LARGEST_PREFETCHED:
            # A line of a later row is asked for with each line that is copied.
            for offset in range(0, size - _CACHE_LINE, _CACHE_LINE):
                prefetch(ahead + offset)
                copy_bytes(target + offset, source + offset, _CACHE_LINE)
            prefetch(ahead + size - _CACHE_LINE)
            copy_bytes(target + size - _CACHE_LINE, source + size - _CACHE_LINE, _CACHE_LINE)
        else:
            prefetch(ahead)
            copy_bytes(target, source, size)
