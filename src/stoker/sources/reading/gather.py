"""Copies samples out of their regions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Int64s,
    address_of,
    call,
    copy_bytes,
    nth_record,
    pointer,
    prefetch,
    record,
    stack_words,
)
from stoker.native.records import Record, struct
from stoker.sources.model.parts import dense_strides
from stoker.sources.model.table import Member
from stoker.sources.model.view import FieldLayout, RowCopy
from stoker.sources.reading.converters import converter_for
from stoker.sources.reading.load import report_fault
from stoker.sources.reading.structs import AXIS_WORDS, FAULT, INEXACT, READ, REGION

# A `RowCopy`, as `copy_elements` follows it.
_COPY = struct(
    "offset",
    "rows",
    "target_offset",
    "rank",
    "patch_rank",
    "shape",  # The lengths, then the target strides, of the column's axes.
    "inner_values",  # Those of a member that is itself an array.
    "value_size",
    "stored",  # A _STORED for each part.
)
# Where the member lies in a part's items, and the kernel that converts it, if it needs one.
_STORED = struct("offset", "value_size", "converter", "parameters")

_CACHE_LINE = 64
_SAMPLES_AHEAD = 4
_BYTES_AHEAD, _MOST_SAMPLES_AHEAD, _LARGEST_PREFETCHED = 4096, 16, 16384


def describe_copies(layout: FieldLayout, copies: Sequence[RowCopy], patch_rank: int) -> Record:
    """Tells `copy_elements` how to make some of a field's copies, converting and cropping."""
    records, itemsize = Record(_COPY, len(copies)), layout.dtype.itemsize
    element_bytes = math.prod(layout.element_shape) * itemsize
    stored = {x: _describe_stored(x, layout.dtype) for x in {copy.member for copy in copies}}
    for number, copy in enumerate(copies):
        lengths = layout.element_shape[: len(copy.member.column.row_shape)]
        inner = math.prod(copy.member.inner_shape)
        strides = (copy.element_step * element_bytes, *dense_strides(lengths, inner * itemsize))
        records.set(
            number,
            offset=copy.offset,
            rows=copy.rows,
            target_offset=copy.first_element * element_bytes,
            rank=len(strides),
            patch_rank=patch_rank if layout.patched else 0,
            shape=np.array([copy.rows, *lengths, *strides], np.int64),
            inner_values=inner,
            value_size=itemsize,
            stored=stored[copy.member],
        )
    return records


def is_verbatim(member: Member, dtype: np.dtype[Any]) -> bool:
    """Whether the stored bytes, at one offset in every part's items, are the values."""
    kinds = set(member.stored)
    converts = any(converter_for(kind, dtype, member.unpacked) for kind in kinds)
    return not converts and len({kind.offset for kind in kinds}) == 1


def _describe_stored(member: Member, dtype: np.dtype[Any]) -> Record:
    # Parts are many, and nearly always alike.
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(member.stored))}
    kinds, records = Record(_STORED, len(numbers)), Record(_STORED, len(member.stored))
    for kind, number in numbers.items():
        kinds.set(number, offset=kind.offset, value_size=kind.dtype.itemsize)
        if converter := converter_for(kind, dtype, member.unpacked):
            kinds.set(number, converter=converter[0], parameters=converter[1])
    records.array[:] = kinds.array[[numbers[kind] for kind in member.stored]]
    records.keep(kinds)
    return records


@helper
def _copy_piece(
    read: Any, sample: int, copy: Any, region: Any, row: int, length: int, target: int, axes: Any
) -> int:
    """Copy the `length` rows that lie in one region. Returns how many values were inexact."""
    rank, shape, box = copy.rank, pointer(copy.shape, np.int64), pointer(region.box, np.int64)
    stored = nth_record(copy.stored, _STORED, region.part)
    source = region.address + stored.offset + (row - region.first_row) * box[2 * rank]
    if rank == 1 and copy.inner_values == 1:  # Rows of one number, as in tables, need no box.
        if stored.converter:
            line = (target, shape[1], source, box[2], length)
            return int(call(stored.converter, (*line, stored.parameters)))
        if length == 1 and copy.value_size == 4:
            copy_bytes(target, source, 4)
            return 0
        if length == 1 and copy.value_size == 8:
            copy_bytes(target, source, 8)
            return 0
    origins = pointer(read.origins, np.int64)
    for k in range(rank):
        stride = box[2 * rank + k]
        axes[3 * k], axes[3 * k + 1], axes[3 * k + 2] = shape[k], stride, shape[rank + k]
        if k >= rank - copy.patch_rank:
            source += (origins[(sample + 1) * copy.patch_rank + k - rank] - box[k]) * stride
    axes[0] = length
    axes[3 * rank] = copy.inner_values
    axes[3 * rank + 1], axes[3 * rank + 2] = stored.value_size, copy.value_size
    box_arguments = (address_of(axes), rank + 1, target, source, copy.value_size)
    return int(call(read.copy_box, (*box_arguments, stored.converter, stored.parameters)))


@Kernel
def copy_elements(
    read_at: int, where: Int64s, copies: int, copy_count: int, base: int, offsets: Int64s
) -> None:
    """Make the copies from one span, sample by sample, so that each row leaves memory once."""
    read, first_copy = record(read_at, READ), record(copies, _COPY)
    rows, axes = pointer(read.rows, np.int64), stack_words(AXIS_WORDS)
    for i in range(read.count):
        later = min(i + _SAMPLES_AHEAD, read.count - 1)
        ahead = record(where[later], REGION)
        row_stride = pointer(ahead.box, np.int64)[2 * first_copy.rank]
        start = ahead.address + (rows[later] + first_copy.offset - ahead.first_row) * row_stride
        prefetch(start)
        prefetch(start + _CACHE_LINE)
        if nth_record(read.faults, FAULT, i).code:
            continue
        for number in range(copy_count):
            copy, region = nth_record(copies, _COPY, number), record(where[i], REGION)
            target, row = base + offsets[i] + copy.target_offset, rows[i] + copy.offset
            end_row = row + copy.rows
            while True:
                length = min(region.end_row, end_row) - row
                if length > 0:
                    if _copy_piece(read, i, copy, region, row, length, target, axes):
                        report_fault(read, i, INEXACT, region)
                    row += length
                    target += length * pointer(copy.shape, np.int64)[copy.rank]
                if row >= end_row:
                    break
                region = nth_record(address_of(region), REGION, 1)


@Kernel
def find_addresses(
    read_at: int,
    where: Int64s,
    addresses: Int64s,
    row_offset: int,
    byte_offset: int,
    rank: int,
    blank: Address,
) -> None:
    """The address of one dense row of each sample; `blank` for a sample that failed."""
    read = record(read_at, READ)
    rows = pointer(read.rows, np.int64)
    for i in range(read.count):
        region, row = record(where[i], REGION), rows[i] + row_offset
        while region.end_row <= row:
            region = nth_record(address_of(region), REGION, 1)
        stride = pointer(region.box, np.int64)[2 * rank]
        addresses[i] = region.address + (row - region.first_row) * stride + byte_offset
        if read.fault_count and nth_record(read.faults, FAULT, i).code:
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
