"""Reads the fields of a view whose rows have a fixed size, in kernels."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stoker.codecs.chunks import new_codec_state
from stoker.fields import Array
from stoker.io.fetch import Fetch, as_they_arrive, fetch_now
from stoker.io.fetch_queue import FetchQueue
from stoker.io.open_files import OpenFiles
from stoker.native.program import Meter, Program
from stoker.native.records import Record, address, entry_addresses
from stoker.native.sample_addresses import SampleAddresses
from stoker.prefetch.ring import Ring
from stoker.sources.model.layouts import FieldLayout, RowCopy
from stoker.sources.model.spans import row_spans, stored_row_bytes
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.reading.boxes import copy_box
from stoker.sources.reading.chunk_buffer import ChunkBuffer, allocate
from stoker.sources.reading.column_info import describe_column, scratch_capacity
from stoker.sources.reading.fetched import finish_fetches
from stoker.sources.reading.fetching import ChunkFetcher
from stoker.sources.reading.fixed_read import FixedRead
from stoker.sources.reading.gather import (
    copy_elements,
    copy_rows,
    describe_copies,
    find_addresses,
    is_verbatim,
)
from stoker.sources.reading.reader import (
    LoadedBlock,
    PlannedBlock,
    Reader,
    ReadPlan,
    Request,
    WarmUp,
)
from stoker.sources.reading.routes import Route, route_of
from stoker.sources.reading.span_reader import BufferChoice, SpanReader

_WARM_UP_BYTES = 4 << 20
_ALIGNMENT = 64
# Rows that lie more than this many row groups apart are read apart, skipping those between.
_WIDEST_GAP = 2


class _WholeRow(NamedTuple):
    """A field that is one stored row as it is."""

    column: SpanReader
    copy: RowCopy
    nbytes: int


class FixedReader(Reader):
    """The reader of numbers and other fixed-size rows.

    Each read first makes its samples' rows ready, through a `SpanReader` for each span. Then it
    gathers each field from them, or only finds its rows if they can be used where they lie.
    """

    open_files: OpenFiles

    def __init__(
        self,
        view: View,
        plan: ReadPlan | None,
        open_files: OpenFiles,
        shares_with: "FixedReader | None" = None,
    ) -> None:
        self.view, self.open_files = view, open_files
        earlier = shares_with._columns if shares_with else []
        self._columns: list[SpanReader] = _open_columns(view, plan, open_files, earlier)
        self._direct = [column for column in self._columns if column.route is Route.DIRECT]
        self._is_fetched_ahead = bool(plan and plan.fetch_bytes)
        remote = [column for column in self._columns if column.info.has_fetches]
        self._fetcher = ChunkFetcher(remote, plan.fetch_bytes if plan else 0) if remote else None
        uses_fallback = any(column.info.has_fallbacks for column in self._columns)
        self.is_quick_to_queue = not (self._direct or uses_fallback)

        # A field is one row that lies ready, or else copies out of each span that it draws on.
        self._whole_rows: dict[str, _WholeRow] = {}
        self._copies: dict[str, dict[SpanReader, Record]] = {}
        for name, layout in view.layouts.items():
            self._plan_field(name, layout)
        self.zero_copy = frozenset(self._whole_rows)
        self._blank = np.zeros(
            max((x.nbytes for x in self._whole_rows.values()), default=0), np.uint8
        )
        # A contiguous file that is gathered in place never needs this kernel.
        needs_boxes = self._copies or any(x.info.needs_box_copies for x in self._columns)
        self._copy_box = copy_box.address if needs_boxes else 0

        self._capacity = max((scratch_capacity(x.span.column) for x in self._columns), default=0)
        self._make_rings(reads=0, samples=0)
        if plan and plan.streamed:
            self._block_memory = Ring(lambda: allocate(plan.block_bytes), plan.held_blocks)

    def prepare(self, reads: int, samples: int) -> None:
        self._make_rings(reads, samples)
        for column in self._columns:
            column.compile()
        if self._is_fetched_ahead:
            _ = finish_fetches.address
        if self._whole_rows:
            _ = find_addresses.address, copy_rows.address
        if self._copies:
            _ = copy_elements.address

    def scratch_bytes(self, samples: int) -> int:
        words = 4 + len(self._columns) + len(self.zero_copy)
        return 2 * self._capacity + self._direct_bytes(samples) + 8 * words * samples

    def plan_blocks(self, ids: Array, keys: Array, sizes: list[int]) -> list[PlannedBlock]:
        rows, origins = self.view.samples.rows(ids), self.view.samples.origins(ids, keys)
        block_of = np.arange(len(sizes)).repeat(sizes)
        streamed = (column for column in self._columns if column.route is Route.STREAMED)
        planned = {column: column.plan_buffer(rows, origins, block_of) for column in streamed}
        fetches = self._fetcher.of_blocks(planned.values()) if self._fetcher else {}

        def fetch_block(number: int, queue: FetchQueue) -> None:
            queue.add(fetches.get(number, ()))

        def load_block(number: int, first_sample: int) -> LoadedBlock:
            buffers = _give_memory(planned, number, first_sample, self._block_memory)
            return {Fetch: fetches.pop(number, ()), **buffers}  # type: ignore[dict-item]

        return [
            PlannedBlock(functools.partial(load_block, k, first), functools.partial(fetch_block, k))
            for k, first in enumerate(itertools.accumulate(sizes[:-1], initial=0))
        ]

    def fetch_ahead(self, ids: Array, attempt: int, queue: FetchQueue) -> LoadedBlock:
        if self._fetcher and self._fetcher.lacks_kept_rows(queue, attempt):
            queue.add(self._fetcher.of_kept(self.view.samples.rows(ids), (queue, attempt)))
        return {}

    def lacks_bytes(self, attempt: int, queue: FetchQueue) -> bool:
        return bool(self._fetcher and self._fetcher.lacks_kept_rows(queue, attempt))

    def warn_of_absent(self) -> None:
        if self._fetcher:
            self._fetcher.warn_of_absent(again=True)

    def warm_ups(
        self, block: LoadedBlock, stopping: Array, attempt: int
    ) -> Iterator[WarmUp | None]:
        for fetches in as_they_arrive(block[Fetch], _WARM_UP_BYTES):
            if not fetches:
                yield None
                continue
            program, rows = Program(), np.zeros(0, np.int64)
            read = self._begin(program, Request(rows, rows, stopping, attempt), rows, None)
            read.queue_fetches(fetches)
            yield program, (read, block)
        for column in self._columns:
            if column not in block or column.info.has_fallbacks or column.info.has_fetches:
                continue
            buffer: ChunkBuffer = block[column]
            step = max(len(buffer.own) * _WARM_UP_BYTES // len(buffer.memory), 1)
            for first in buffer.own[::step]:
                regions = np.arange(first, min(first + step, buffer.own.stop))
                program, rows = Program(), buffer.regions["first_row"][regions]
                read = self._begin(program, Request(rows, rows, stopping, attempt), rows, None)
                column.queue_warm_up(program, read.record, entry_addresses(buffer.regions, regions))
                yield program, (read, buffer)

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> FixedRead:
        samples = self.view.samples
        # The read has its own copies of all that `repeat` overwrites.
        rows, origins = samples.rows(request.ids).copy(), samples.origins(request.ids, request.keys)
        read = self._begin(program, request, rows, origins)
        self._queue_loads(program, request, read)
        for name in self._whole_rows:
            self._queue_whole_rows(program, read, name, targets.get(name))
        for name, by_column in self._copies.items():
            target = (targets[name].base, targets[name].offsets)
            for column, copies in by_column.items():
                arguments = (read.record, read.where[column], copies, len(copies), *target)
                program.add(Meter.READ, copy_elements, *arguments)
        if origins is not None:
            addresses = entry_addresses(origins, np.arange(len(rows)))
            _queue_copy(program, addresses, origins.strides[0], targets[ORIGIN])
        return read

    def _begin(
        self, program: Program, request: Request, rows: Array, origins: Array | None
    ) -> FixedRead:
        tools = (self._scratch.lease(), self._copy_box, self.open_files)
        return FixedRead(self.view, self._columns, program, request, rows, origins, *tools)

    def _queue_loads(self, program: Program, request: Request, read: FixedRead) -> None:
        rows = read.rows
        planned = {}
        if self._direct:  # The read is one block, of its own samples.
            block_of, in_block = np.zeros_like(rows), np.arange(len(rows))
            planned = {x: x.plan_buffer(rows, read.origins, block_of) for x in self._direct}
            direct = _give_memory(planned, 0, 0, self._direct_memory)
        if self._is_fetched_ahead:
            read.queue_fetches(request.fetches)
        elif self._fetcher:
            fetches = self._fetcher.of_blocks(planned.values())[0]
            fetches += self._fetcher.of_kept(rows, None)
            with program.in_python(Meter.NETWORK):
                fetch_now(fetches, request.stopping)
            read.queue_fetches(fetches)
        if self._fetcher:
            program.add_check(self._fetcher.warn_of_absent)
        for column in self._columns:
            if column.route is Route.STREAMED:
                buffers, choice = read.choose_blocks(column, request)
            else:
                buffers = [column.buffer or direct[column]]
                choice = BufferChoice(np.array([buffers[0].record.address]))
                if not column.buffer:
                    choice = choice._replace(block_of=block_of, in_block=in_block)
                read.buffers += buffers
            column.queue(program, read.record, read.where[column], rows, buffers, choice)

    def _queue_whole_rows(
        self, program: Program, read: FixedRead, name: str, target: SampleAddresses | None
    ) -> None:
        column, copy, nbytes = self._whole_rows[name]
        member, addresses = copy.member, np.empty(len(read.rows), np.int64)
        row = (copy.offset, member.stored[0].offset)
        arguments = (read.record, read.where[column], addresses, *row, self._blank)
        program.add(Meter.READ, find_addresses, *arguments)
        if target is None:
            read.zero_copy[name] = SampleAddresses(0, addresses)
        else:
            _queue_copy(program, addresses, nbytes, target)

    def _plan_field(self, name: str, layout: FieldLayout) -> None:
        by_column: dict[SpanReader, list[RowCopy]] = {}
        for copy in layout.copies():
            by_column.setdefault(self._column_for(layout, copy), []).append(copy)
        column, (copy, *_) = next(iter(by_column.items()))
        stored, nbytes = copy.member.column, layout.field.nbytes
        is_one_row = layout.which.size == 1 and not layout.patched
        fills_row = not stored.row_shape or bool((stored.row_bytes == nbytes).all())
        is_dense = fills_row and column.has_dense_rows
        if is_one_row and is_dense and is_verbatim(copy.member, layout.dtype):
            self._whole_rows[name] = _WholeRow(column, copy, nbytes)
        else:
            rank = len(self.view.patch)
            self._copies[name] = {x: describe_copies(layout, y, rank) for x, y in by_column.items()}

    def _column_for(self, layout: FieldLayout, copy: RowCopy) -> SpanReader:
        return next(
            column
            for column in self._columns
            if (span := column.span).column is copy.member.column
            and span.offset <= copy.offset < span.offset + span.row_count
            and bool(span.patch) == layout.patched
        )

    def _make_rings(self, reads: int, samples: int) -> None:
        capacity, direct_bytes = self._capacity, self._direct_bytes(samples)
        self._scratch = Ring(lambda: (allocate(2 * capacity), new_codec_state()), reads)
        self._direct_memory = Ring(lambda: allocate(direct_bytes), reads)

    def _direct_bytes(self, samples: int) -> int:
        spans = (column.span for column in self._direct)
        return sum(samples * span.row_count * stored_row_bytes(span) + _ALIGNMENT for span in spans)


def _open_columns(
    view: View, plan: ReadPlan | None, open_files: OpenFiles, earlier: list[SpanReader]
) -> list[SpanReader]:
    """A reader for each span. Those of one column share its lasting buffer."""
    readers: list[SpanReader] = []
    for span in row_spans(view, lambda column: _WIDEST_GAP * column.parts[0].group_rows):
        column = span.column
        if same := next((x for x in earlier + readers if x.span.column is column), None):
            readers.append(SpanReader(span, same.route, same.info, same.buffer))
            continue
        route, buffer = route_of(column, view.table, plan), None
        info = describe_column(column, open_files, patched=bool(view.patch))
        if route in (Route.MEMORY, Route.MAPPED):
            buffer = ChunkBuffer.over_stored_bytes(info, open_files)
        elif plan and route is Route.KEPT:
            buffer = ChunkBuffer.for_rows(info, plan.kept[column.name])
        readers.append(SpanReader(span, route, info, buffer))
    return readers


def _give_memory(
    planned: Mapping[SpanReader, ChunkBuffer], block: int, first_sample: int, ring: Ring[Array]
) -> dict[SpanReader, ChunkBuffer]:
    """One block of each planned buffer. They share a slot, and any that does not fit gets more."""
    lease = ring.lease()
    free, buffers = lease.array(address(lease.slot), len(lease.slot)), {}
    for column, buffer in planned.items():
        nbytes = buffer.block_bytes(block)
        if nbytes > len(free):
            memory = allocate(nbytes)
        else:
            memory, free = free[:nbytes], free[nbytes + -nbytes % _ALIGNMENT :]
        buffers[column] = buffer.block(block, first_sample, memory)
    return buffers


def _queue_copy(program: Program, addresses: Array, nbytes: int, target: SampleAddresses) -> None:
    arguments = (len(addresses), addresses, nbytes, target.base, target.offsets)
    program.add(Meter.READ, copy_rows, *arguments)
