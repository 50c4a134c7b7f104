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
from stoker.sources.reading.load import report_fault, rows_of_sample
from stoker.sources.reading.structs import (
    BAD_CODE,
    BOX_AXIS,
    BOX_WORDS,
    FAULT,
    INEXACT,
    READ,
    REGION,
    REGION_AXIS,
)

# A `RowCopy`, as `copy_elements` follows it.
COPY = struct(
    "offset",
    "rows",
    "target_offset",
    "rank",
    "patch_rank",
    "axes",  # A TARGET_AXIS for each of the column's axes.
    "inner_values",  # Those of a member that is itself an array.
    "value_size",
    "stored",  # A STORED for each part.
    "pad",  # The kernel `_pad_piece`, if either of the next two is set.
    "fill",  # A line of the value for what a patch has beyond its data.
    "zeros",  # A line of them, if they stand for rows beyond a sample's limits.
)
TARGET_AXIS = struct("length", "stride")
# Where the member lies in a part's items, and the kernel that converts it, if it needs one.
STORED = struct("offset", "value_size", "converter", "parameters")

_CACHE_LINE = 64
_SAMPLES_AHEAD = 4
_BYTES_AHEAD, _MOST_SAMPLES_AHEAD, _LARGEST_PREFETCHED = 4096, 16, 16384


def describe_copies(layout: FieldLayout, copies: Sequence[RowCopy], patch_rank: int) -> Record:
    """Tells `copy_elements` how to make some of a field's copies, converting and cropping."""
    records, itemsize = Record(COPY, len(copies)), layout.dtype.itemsize
    stored = {x: describe_stored(x, layout.dtype) for x in {copy.member for copy in copies}}
    for number, copy in enumerate(copies):
        first_byte, lengths, strides = layout.target_of(copy)
        rank, inner = 1 + len(copy.member.column.row_shape), math.prod(copy.member.inner_shape)
        axes = Record(TARGET_AXIS, rank)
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
        if layout.fill is not None or layout.pads_with_zero:
            longest = max(lengths[rank - 1], int(copy.member.column.shapes[:, -1].max()))
            line = inner * (longest if rank > 1 else 1)
            records.set(
                number,
                pad=_pad_piece,
                fill=0 if layout.fill is None else np.full(line, layout.fill, layout.dtype),
                zeros=np.zeros(line, layout.dtype) if layout.pads_with_zero else 0,
            )
    return records


def is_verbatim(member: Member, dtype: np.dtype[Any]) -> bool:
    """Whether the stored bytes, at one offset in every part's items, are the values."""
    kinds = set(member.stored)
    converts = any(converter_for(kind, dtype, member.unpacked) for kind in kinds)
    return not converts and len({kind.offset for kind in kinds}) == 1


def describe_stored(member: Member, dtype: np.dtype[Any]) -> Record:
    # Parts are many, and nearly always alike.
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(member.stored))}
    kinds, records = Record(STORED, len(numbers)), Record(STORED, len(member.stored))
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
    """Copy the `length` rows that lie in one region. Returns what the converter does, or 0."""
    rank, row_stride = copy.rank, record(region.axes, REGION_AXIS).stride
    stored = nth_record(copy.stored, STORED, region.part)
    source = region.address + stored.offset + (row - region.first_row) * row_stride
    if rank == 1 and copy.inner_values == 1:  # Rows of one number, as in tables, need no box.
        if stored.converter:
            line = (target, record(copy.axes, TARGET_AXIS).stride, source, row_stride, length)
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
        wanted, axis = nth_record(copy.axes, TARGET_AXIS, k), nth_record(box, BOX_AXIS, k)
        axis.length = wanted.length if k else length
        axis.source_stride, axis.target_stride = held.stride, wanted.stride
        if k >= first_patched:
            corner = origins[sample * copy.patch_rank + k - first_patched]
            source += (corner - held.origin) * held.stride
            axis.length = min(wanted.length, held.origin + held.length - corner)
    inner = nth_record(box, BOX_AXIS, rank)
    inner.length = copy.inner_values
    inner.source_stride, inner.target_stride = stored.value_size, copy.value_size
    converter = (stored.converter, stored.parameters)
    return int(call(read.copy_box, (box, rank + 1, target, source, copy.value_size, *converter)))


@Kernel
def _pad_piece(
    read_at: int, copy_at: int, region_at: int, length: int, target: int, is_blank: int
) -> None:
    """Write the fill where a patch is larger than its data, and zeros for blank rows' data."""
    read, copy, region = record(read_at, READ), record(copy_at, COPY), record(region_at, REGION)
    rank, box = copy.rank, address_of(stack_words(BOX_WORDS))
    for writes_zeros in range(1 + is_blank):
        is_cut_short = False
        for k in range(rank):
            wanted, axis = nth_record(copy.axes, TARGET_AXIS, k), nth_record(box, BOX_AXIS, k)
            axis.length = wanted.length if k else length
            axis.source_stride, axis.target_stride = 0, wanted.stride
            held = nth_record(region.axes, REGION_AXIS, k).length
            if k and held < wanted.length:
                axis.length, is_cut_short = held if writes_zeros else wanted.length, True
        if rank > 1:
            nth_record(box, BOX_AXIS, rank - 1).source_stride = copy.inner_values * copy.value_size
        inner = nth_record(box, BOX_AXIS, rank)
        inner.length = copy.inner_values
        inner.source_stride = inner.target_stride = copy.value_size
        if writes_zeros or is_cut_short:
            line = copy.zeros if writes_zeros else copy.fill
            call(read.copy_box, (box, rank + 1, target, line, copy.value_size, 0, 0))


@helper
def copy_run(
    read: Any,
    sample: int,
    copy: Any,
    region: Any,
    row: int,
    end_row: int,
    target: int,
    is_blank: bool,
    box: int,
) -> None:
    """Copy consecutive rows, the first of which lies in `region` or a later one."""
    while row < end_row:
        length = min(region.end_row, end_row) - row
        if length > 0:
            if copy.pad:
                places = (address_of(read), address_of(copy), address_of(region))
                call(copy.pad, (*places, length, target, np.int64(is_blank)))
            if not is_blank:
                faults = _copy_piece(read, sample, copy, region, row, length, target, box)
                if faults:
                    report_fault(read, sample, INEXACT if faults > 0 else BAD_CODE, region)
            row += length
            target += length * record(copy.axes, TARGET_AXIS).stride
        region = nth_record(address_of(region), REGION, 1)


@Kernel
def copy_elements(
    read_at: int, where: Int64s, copies: int, copy_count: int, base: int, offsets: Int64s
) -> None:
    """Make the copies from one span, sample by sample, so that each row leaves memory once."""
    read, first_copy = record(read_at, READ), record(copies, COPY)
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
            copy, region, done = nth_record(copies, COPY, number), record(where[i], REGION), 0
            while done < copy.rows:
                first, end = rows_of_sample(read, i, copy.offset + done, copy.rows - done)
                # Rows beyond the sample's limits are made one by one, from the nearest.
                is_padding = first != rows[i] + copy.offset + done
                end, is_blank = first + 1 if is_padding else end, is_padding and copy.zeros != 0
                target = base + offsets[i] + copy.target_offset
                target += done * record(copy.axes, TARGET_AXIS).stride
                copy_run(read, i, copy, region, first, end, target, is_blank, box)
                done += end - first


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
