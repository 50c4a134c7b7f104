"""Makes sparse rows dense as they are gathered."""

import functools
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    address_of,
    call,
    copy_bytes,
    nth_record,
    pointer,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct
from stoker.native.sample_addresses import SampleAddresses, overwrite
from stoker.sources.model.layouts import FieldLayout, RowCopy
from stoker.sources.model.positions import Positions
from stoker.sources.reading.copying import STORED, describe_stored
from stoker.sources.reading.fixed_read import FixedRead
from stoker.sources.reading.gathers import ElementCopies, FindSpan
from stoker.sources.reading.load import report_fault
from stoker.sources.reading.span_reader import SpanReader
from stoker.sources.reading.structs import BAD_INDEX, FAULT, INEXACT, READ, REGION, REGION_AXIS

# A `RowCopy` of a sparse member.
_SCATTER = struct(
    "rows",
    "target_offset",
    "row_stride",
    "width",
    "stride",  # From one value of a dense row to the next.
    "values",  # A STORED for each part.
    "indices",  # The same.
    "parts",  # A _PART for each.
)
_PART = struct("width", "places")

# Values and indices are converted so many at a time, on the stack. A value has up to two words.
_RUN = 512
_VALUE_WORDS = 2 * _RUN
_INT64 = np.dtype(np.int64)


class _Scatter(NamedTuple):
    """One copy of sparse rows, and the readers of its two columns."""

    copy: RowCopy
    record: Record
    values: SpanReader
    indices: SpanReader


class SparseRows(ElementCopies):
    """A field with sparse members. Any others are copied as usual."""

    def __init__(self, layout: FieldLayout, find_span: FindSpan, patch_rank: int) -> None:
        super().__init__(layout, find_span, patch_rank)
        self._kernel, self._pads_with_zero = _scatterer(layout.dtype), layout.pads_with_zero
        self._scatters = [
            _Scatter(x, _describe(layout, x), *(find_span(x, y) for y in x.member.columns))
            for x in layout.copies()
            if x.member.sparse
        ]

    def compile(self) -> None:
        _ = self._kernel.address
        if self._copies:
            super().compile()

    def queue(
        self, program: Program, read: FixedRead, name: str, target: SampleAddresses | None
    ) -> None:
        assert target
        super().queue(program, read, name, target)
        for copy, described, values, indices in self._scatters:
            extents = self._extents(copy, read.positions)
            read.on_repeat.append(functools.partial(self._aim, copy, extents))
            rows = (read.where[values], read.where[indices], extents, described)
            arguments = (read.records[values], *rows, target.base, target.offsets)
            program.add(Meter.READ, self._kernel, *arguments)

    def _aim(self, copy: RowCopy, extents: Array, positions: Positions) -> None:
        overwrite(extents, self._extents(copy, positions))

    def _extents(self, copy: RowCopy, positions: Positions) -> Array:
        """Where the values of each row of each sample start and end."""
        column = copy.member.column
        rows, is_padding = positions.in_column(column).each(copy.offset, copy.rows)
        first, end = column.stored_rows(rows)
        return np.stack([first, np.where(is_padding & self._pads_with_zero, first, end)], axis=-1)


def _describe(layout: FieldLayout, copy: RowCopy) -> Record:
    sparse = copy.member.sparse
    assert sparse
    parts = Record(_PART, len(sparse.widths))
    for number, (width, places) in enumerate(zip(sparse.widths, sparse.places, strict=True)):
        parts.set(number, width=width, places=0 if places is None else places)
    first_byte, _, (row_stride, stride) = layout.target_of(copy)
    return Record(
        _SCATTER,
        rows=copy.rows,
        target_offset=first_byte,
        row_stride=row_stride,
        width=sparse.width,
        stride=stride,
        values=describe_stored(copy.member, layout.dtype),
        indices=describe_stored(sparse.indices, _INT64),
        parts=parts,
    )


@helper
def _region_of(region: Any, row: int) -> Any:
    while region.end_row <= row:
        region = nth_record(address_of(region), REGION, 1)
    return region


@helper
def _take(region: Any, kinds: int, first: int, count: int, target: int, size: int) -> int:
    """Convert `count` stored values into `target`. Returns how many were inexact."""
    stored, stride = nth_record(kinds, STORED, region.part), record(region.axes, REGION_AXIS).stride
    source = region.address + stored.offset + (first - region.first_row) * stride
    if stored.converter:
        return int(call(stored.converter, (target, size, source, stride, count, stored.parameters)))
    if stride == size:
        copy_bytes(target, source, count * size)
    else:
        for k in range(count):
            copy_bytes(target + k * size, source + k * stride, size)
    return 0


@functools.cache
def _scatterer(dtype: np.dtype[Any]) -> Kernel:
    if dtype.kind not in "biufc" or dtype.name in ("float16", "longdouble", "clongdouble"):
        raise ConfigError(f"sparse rows cannot be made dense as {dtype}")
    is_boolean, size = dtype.kind == "b", dtype.itemsize
    number = np.uint8 if is_boolean else dtype.type

    def scatter(
        read_at: int,
        where_values: Int64s,
        where_indices: Int64s,
        extents: Int64s,
        scatter_at: int,
        base: int,
        offsets: Int64s,
    ) -> None:
        read, how = record(read_at, READ), record(scatter_at, _SCATTER)
        values_at, indices = address_of(stack_words(_VALUE_WORDS)), stack_words(_RUN)
        values, step = pointer(values_at, number), how.stride // size
        for i in range(read.count):
            of_values, of_indices = (
                record(where_values[i], REGION),
                record(where_indices[i], REGION),
            )
            for row in range(how.rows):
                target = base + offsets[i] + how.target_offset + row * how.row_stride
                dense = pointer(target, number)
                if step == 1:
                    call("memset", (target, 0, how.width * size))
                else:
                    for k in range(how.width):
                        dense[k * step] = 0
                first, end = (
                    extents[2 * (i * how.rows + row)],
                    extents[2 * (i * how.rows + row) + 1],
                )
                while first < end and not nth_record(read.faults, FAULT, i).code:
                    of_values, of_indices = (
                        _region_of(of_values, first),
                        _region_of(of_indices, first),
                    )
                    count = min(end, of_values.end_row, of_indices.end_row, first + _RUN) - first
                    if _take(of_values, how.values, first, count, values_at, size):
                        report_fault(read, i, INEXACT, of_values)
                    _take(of_indices, how.indices, first, count, address_of(indices), 8)
                    part = nth_record(how.parts, _PART, of_indices.part)
                    width, has_places = part.width, part.places != 0
                    places = pointer(part.places, np.int64)
                    for k in range(count):
                        place = indices[k]
                        if place < 0 or place >= width:
                            report_fault(read, i, BAD_INDEX, of_indices)
                            break
                        place = places[place] if has_places else place
                        if place >= 0:
                            total = dense[place * step] + values[k]
                            dense[place * step] = total != 0 if is_boolean else total
                    first += count

    return Kernel(scatter)
