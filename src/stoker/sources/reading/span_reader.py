"""Queues the steps that bring one span's rows into memory, whichever its route."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.io.guard import CAN_GUARD, claim_signal, our_action
from stoker.io.local import CAN_ANNOUNCE
from stoker.native.program import Meter, Program
from stoker.native.records import Record
from stoker.sources.model.positions import Positions
from stoker.sources.model.samples import Samples
from stoker.sources.model.spans import RowSpan
from stoker.sources.reading import mapped
from stoker.sources.reading.chunk_buffer import ChunkBuffer
from stoker.sources.reading.chunks import announce_loads
from stoker.sources.reading.column_info import ColumnInfo
from stoker.sources.reading.fallback import fill_by_fallback
from stoker.sources.reading.load import find_regions, load_regions, run_loads
from stoker.sources.reading.routes import Route

_IN_PLACE = (Route.MEMORY, Route.MAPPED)
_ANY_NUMBER = 1 << 60


class BufferChoice(NamedTuple):
    """Which buffer holds each sample, as the last arguments of `find_regions`."""

    addresses: int | Array
    first_block: int = 0
    block_of: int | Array = 0
    in_block: int | Array = 0


class SpanReader:
    """Makes the rows of one span ready for the gather.

    `buffer` holds them for good if they are kept, mapped or in memory. On the other routes, each
    read or each block of the shuffle window has a buffer of its own.
    """

    def __init__(
        self,
        span: RowSpan,
        route: Route,
        info: ColumnInfo,
        buffer: ChunkBuffer | None,
        samples: Samples,
    ) -> None:
        self.span, self.route, self.info, self.buffer = span, route, info, buffer
        column = span.column
        in_place = (x for x in column.alike.examples if route in _IN_PLACE or x.in_memory)
        self.has_dense_rows = all(x.has_dense_rows for x in in_place)
        self.has_limits = any(x is not None and x.has_limits for x in (samples, column.row_map))
        # Spans with equal tracks find their rows alike, and so share a READ record.
        self.track: Hashable = span if column.offsets else column.row_map
        # The offset and the number of a sample's rows. Ragged rows end at their limits.
        self._rows = (0, _ANY_NUMBER) if column.offsets else (span.offset, span.row_count)
        # Kept regions hold whole rows; the others are cut to their patch already.
        patch = span.patch if route is Route.KEPT else ()
        self._patch = len(patch), np.array(patch, np.int64)
        self._meter = Meter.DECODE if column.needs_whole_group else Meter.READ
        is_by_kernels = not (info.has_fallbacks or info.has_fetches or column.has_group_index)
        self.warms_up = route is Route.STREAMED and is_by_kernels
        self._announces = route is Route.DIRECT and CAN_ANNOUNCE and not column.needs_whole_group
        # Checking the file after each small row would take a tenth of the time.
        self._checks_later = route is Route.DIRECT and column.can_map
        info.records["is_checked_later"][:] = self._checks_later
        self._sigbus_action = our_action() if route is Route.MAPPED and CAN_GUARD else None
        self._read_ahead_bytes = 0
        if route is Route.MAPPED and self.has_dense_rows and not span.patch:
            data_bytes = int(column.row_bytes @ column.shapes[:, 0])
            self._read_ahead_bytes = mapped.read_ahead_bytes(data_bytes)

    def compile(self) -> None:
        is_needed = {
            find_regions: True,
            load_regions: self.route not in _IN_PLACE,
            run_loads: self.warms_up,
            announce_loads: self._announces,
            claim_signal: self._sigbus_action is not None,
            mapped.check_files: self.route is Route.MAPPED or self._checks_later,
            mapped.read_ahead: self._read_ahead_bytes > 0,
        }
        _ = [kernel.address for kernel, needed in is_needed.items() if needed]

    def locate(self, positions: Positions) -> Positions:
        """From the table's rows to those that kernels count in."""
        if self.span.column.offsets is None:
            return positions.in_column(self.span.column)
        stored = self.span.stored_rows(positions)
        return Positions(stored.first, stored)

    def plan_buffer(
        self, positions: Positions, origins: Array | None, sizes: list[int]
    ) -> ChunkBuffer:
        """A buffer for just the samples at `positions`, in blocks of these `sizes`."""
        span = self.span
        ranges, origins = span.stored_rows(positions), origins if span.patch else None
        return ChunkBuffer.for_samples(self.info, ranges, origins, span.patch, sizes)

    def queue(
        self,
        program: Program,
        read: Record,
        where: Array,
        positions: Positions,
        buffers: Sequence[ChunkBuffer],
        choice: BufferChoice,
    ) -> None:
        """Have `where` hold each sample's first region, with its rows ready or its fault known."""
        program.add(Meter.READ, find_regions, read, where, self._rows[0], *choice)
        if self.route is Route.MAPPED:
            self._queue_guards(program, read, where)
        elif self.route is not Route.MEMORY:
            if self._announces:
                program.add(Meter.READ, announce_loads, buffers[0].loads, len(buffers[0].loads))
            if self.info.has_fallbacks:
                self._use_fallback(program, buffers, where, self.span.stored_rows(positions).end)
            program.add(self._meter, load_regions, read, where, *self._rows, *self._patch)
            if self._checks_later:
                self.queue_file_check(program, read, where)

    def queue_file_check(self, program: Program, read: Record, where: Array) -> None:
        parts = self.info.records
        arguments = (read, where, *self._rows, parts, len(parts), np.empty(len(parts), np.int64))
        program.add(Meter.READ, mapped.check_files, *arguments)

    def queue_warm_up(self, program: Program, read: Record, loads: int, count: int) -> None:
        """Run so many consecutive loads, from the one at that address."""
        program.add(self._meter, run_loads, read.address, loads, count, program.meters_address)

    def _queue_guards(self, program: Program, read: Record, where: Array) -> None:
        if self._sigbus_action is not None:
            program.add(Meter.READ, claim_signal, self._sigbus_action)
        else:
            self.queue_file_check(program, read, where)
        if self._read_ahead_bytes:
            arguments = (read, where, *self._rows, self._read_ahead_bytes)
            program.add(Meter.READ, mapped.read_ahead, *arguments)

    def _use_fallback(
        self, program: Program, buffers: Sequence[ChunkBuffer], where: Array, end_rows: Array
    ) -> None:
        with program.in_python(Meter.DECODE):
            for buffer in buffers:
                fill_by_fallback(buffer, buffer.own_regions(where, end_rows))
