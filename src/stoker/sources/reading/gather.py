"""Copies samples out of their regions."""

import math

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import (
    Int64s,
    address_of,
    call,
    copy_bytes,
    pointer,
    prefetch,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.rows import Rows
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
from stoker.sources.storage import dense_strides
from stoker.sources.view import Layout, Tap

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
_CACHE_LINE = 64
_SAMPLES_AHEAD = 4
_PREFETCHED_BYTES = 1024


class TapCopier:
    """Copies one tap of a field, converting and cropping on the way."""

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
        self._record = np.array(entries, _TAP)

    @property
    def is_verbatim(self) -> bool:
        """Whether the stored bytes, at one offset in every part's record, are the values."""
        return not any(self._converters.values()) and len(set(self._picks[:, 0])) == 1

    def add_to(self, program: Program, job: int, where: Array, target: Rows) -> None:
        program.add(Meter.READ, copy_tap, job, where, self._record, target.base, target.offsets)


@Kernel
def copy_tap(job_at: int, where: Int64s, tap_at: int, base: int, offsets: Int64s) -> None:
    job, tap = record(job_at, JOB), record(tap_at, _TAP)
    rows, shape = pointer(job.rows, np.int64), pointer(tap.shape, np.int64)
    origins, rank = pointer(job.origins, np.int64), tap.rank
    axes = stack_words(AXIS_WORDS)
    for i in range(job.count):
        if record(job.faults + i * FAULT_BYTES, FAULT).code:
            continue
        region_at, target = where[i], base + offsets[i] + tap.place
        row = rows[i] + tap.offset
        end_row = row + tap.rows
        while row < end_row:
            region = record(region_at, REGION)
            length = min(region.end_row, end_row) - row
            if length > 0:
                box = pointer(region.box, np.int64)
                pick = pointer(tap.picks + 32 * region.part, np.int64)
                source = region.address + pick[0] + (row - region.first_row) * box[2 * rank]
                for k in range(rank):
                    stride = box[2 * rank + k]
                    axes[3 * k], axes[3 * k + 1], axes[3 * k + 2] = (
                        shape[k],
                        stride,
                        shape[rank + k],
                    )
                    if k >= rank - tap.patch_rank:
                        source += (origins[(i + 1) * tap.patch_rank + k - rank] - box[k]) * stride
                axes[0] = length
                axes[3 * rank], axes[3 * rank + 1], axes[3 * rank + 2] = (
                    tap.inner,
                    pick[1],
                    tap.size,
                )
                arguments = (address_of(axes), rank + 1, target, source, tap.size, pick[2], pick[3])
                if call(job.copy_box, arguments):
                    report_fault(job, i, INEXACT, region_at)
                row += length
                target += length * shape[rank]
            region_at += REGION_BYTES


@Kernel
def find_addresses(
    job_at: int,
    where: Int64s,
    addresses: Int64s,
    row_offset: int,
    byte_offset: int,
    rank: int,
    blank: int,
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
    prefetched = min(size + _CACHE_LINE - 1, _PREFETCHED_BYTES)
    for i in range(count):
        ahead = addresses[min(i + _SAMPLES_AHEAD, count - 1)]
        for offset in range(0, prefetched, _CACHE_LINE):
            prefetch(ahead + offset)
        if size == 8:
            copy_bytes(base + offsets[i], addresses[i], 8)
        else:
            copy_bytes(base + offsets[i], addresses[i], size)
