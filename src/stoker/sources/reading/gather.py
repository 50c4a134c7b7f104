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
from stoker.sources.model.columns import Member
from stoker.sources.model.layouts import FieldLayout, RowCopy
from stoker.sources.reading.converters import converter_for
from stoker.sources.reading.load import report_fault
from stoker.sources.reading.structs import (
    BOX_AXIS,
    BOX_WORDS,
    FAULT,
    INEXACT,
    READ,
    REGION,
    REGION_AXIS,
)

# A `RowCopy`, as `copy_elements` follows it.
_COPY = struct(
    "offset",
    "rows",
    "target_offset",
    "rank",
    "patch_rank",
    "axes",  # A _TARGET_AXIS for each of the column's axes.
    "inner_values",  # Those of a member that is itself an array.
    "value_size",
    "stored",  # A _STORED for each part.
)
_TARGET_AXIS = struct("length", "stride")
# Where the member lies in a part's items, and the kernel that converts it, if it needs one.
_STORED = struct("offset", "value_size", "converter", "parameters")

_CACHE_LINE = 64
_SAMPLES_AHEAD = 4
_BYTES_AHEAD, _MOST_SAMPLES_AHEAD, _LARGEST_PREFETCHED = 4096, 16, 16384


def describe_copies(layout: FieldLayout, copies: Sequence[RowCopy], patch_rank: int) -> Record:
    """Tells `copy_elements` how to make some of a field's copies, converting and cropping."""
    records, itemsize = Record(_COPY, len(copies)), layout.dtype.itemsize
    stored = {x: _describe_stored(x, layout.dtype) for x in {copy.member for copy in copies}}
    for number, copy in enumerate(copies):
        first_byte, lengths, strides = layout.target_of(copy)
        rank, inner = 1 + len(copy.member.column.row_shape), math.prod(copy.member.inner_shape)
        axes = Record(_TARGET_AXIS, rank)
        axes["length"][:], axes["stride"][:] = lengths[:rank], strides[:rank]
        records.set(
            number,
            offset=copy.offset,
            rows=copy.rows,
            target_offset=first_byte,
            rank=rank,
            patch_rank=patch_rank if layout.patched else 0,
            axes=axes,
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
    read: Any, sample: int, copy: Any, region: Any, row: int, length: int, target: int, box: int
) -> int:
    """Copy the `length` rows that lie in one region. Returns how many values were inexact."""
    rank, row_stride = copy.rank, record(region.axes, REGION_AXIS).stride
    stored = nth_record(copy.stored, _STORED, region.part)
    source = region.address + stored.offset + (row - region.first_row) * row_stride
    if rank == 1 and copy.inner_values == 1:  # Rows of one number, as in tables, need no box.
        if stored.converter:
            line = (target, record(copy.axes, _TARGET_AXIS).stride, source, row_stride, length)
            return int(call(stored.converter, (*line, stored.parameters)))
        if length == 1 and copy.value_size == 4:
            copy_bytes(target, source, 4)
            return 0
        if length == 1 and copy.value_size == 8:
            copy_bytes(target, source, 8)
            return 0
    origins, first_patched = pointer(read.origins, np.int64), rank - copy.patch_rank
    for k in range(rank):
        held = nth_record(region.axes, REGION_AXIS, k)
        wanted, axis = nth_record(copy.axes, _TARGET_AXIS, k), nth_record(box, BOX_AXIS, k)
        axis.length = wanted.length if k else length
        axis.source_stride, axis.target_stride = held.stride, wanted.stride
        if k >= first_patched:
            corner = origins[sample * copy.patch_rank + k - first_patched]
            source += (corner - held.origin) * held.stride
    inner = nth_record(box, BOX_AXIS, rank)
    inner.length = copy.inner_values
    inner.source_stride, inner.target_stride = stored.value_size, copy.value_size
    converter = (stored.converter, stored.parameters)
    return int(call(read.copy_box, (box, rank + 1, target, source, copy.value_size, *converter)))


@Kernel
def copy_elements(
    read_at: int, where: Int64s, copies: int, copy_count: int, base: int, offsets: Int64s
) -> None:
    """Make the copies from one span, sample by sample, so that each row leaves memory once."""
    read, first_copy = record(read_at, READ), record(copies, _COPY)
    rows, box = pointer(read.rows, np.int64), address_of(stack_words(BOX_WORDS))
    for i in range(read.count):
        later = min(i + _SAMPLES_AHEAD, read.count - 1)
        ahead = record(where[later], REGION)
        row_stride = record(ahead.axes, REGION_AXIS).stride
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
                    if _copy_piece(read, i, copy, region, row, length, target, box):
                        report_fault(read, i, INEXACT, region)
                    row += length
                    target += length * record(copy.axes, _TARGET_AXIS).stride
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
    blank: Address,
) -> None:
    """The address of one dense row of each sample; `blank` for a sample that failed."""
    read = record(read_at, READ)
    rows = pointer(read.rows, np.int64)
    for i in range(read.count):
        region, row = record(where[i], REGION), rows[i] + row_offset
        while region.end_row <= row:
            region = nth_record(address_of(region), REGION, 1)
        stride = record(region.axes, REGION_AXIS).stride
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
