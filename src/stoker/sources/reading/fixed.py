"""Reads the fields of a view whose rows have a fixed size, in kernels."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from stoker.fields import Array
from stoker.io.fetch import Fetch, as_they_arrive, fetch_now
from stoker.io.fetch_queue import FetchQueue
from stoker.io.open_files import OpenFiles
from stoker.native.program import Meter, Program
from stoker.native.records import entry_addresses
from stoker.native.sample_addresses import SampleAddresses
from stoker.prefetch.ring import ByteRing, Ring
from stoker.sources.model.columns import Column
from stoker.sources.model.layouts import FieldLayout, RowCopy
from stoker.sources.model.positions import Positions
from stoker.sources.model.spans import row_spans
from stoker.sources.model.view import ORIGIN, View
from stoker.sources.reading.boxed import BoxedRows
from stoker.sources.reading.boxes import copy_box
from stoker.sources.reading.chunk_buffer import ChunkBuffer, allocate
from stoker.sources.reading.column_info import describe_column, scratch_capacity
from stoker.sources.reading.fetched import finish_fetches
from stoker.sources.reading.fetching import ChunkFetcher
from stoker.sources.reading.fixed_read import FixedRead, new_scratch
from stoker.sources.reading.gathers import ElementCopies, Gather, WholeRows, queue_copy
from stoker.sources.reading.group_buffer import GroupBuffer
from stoker.sources.reading.group_regions import GroupRegions
from stoker.sources.reading.kept import keep
from stoker.sources.reading.reader import (
    LoadedBlock,
    PlannedBlock,
    Reader,
    ReadPlan,
    Request,
    Warming,
    WarmUp,
)
from stoker.sources.reading.routes import Route, route_of
from stoker.sources.reading.span_reader import BufferChoice, SpanReader
from stoker.sources.reading.sparse import SparseRows

_ALIGNMENT = 64
# Rows that lie more than this many row groups apart are read apart, skipping those between.
_WIDEST_GAP = 2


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
        self._warming = [column for column in self._columns if column.warms_up]
        self._is_fetched_ahead = bool(plan and plan.fetch_bytes)
        remote = [column for column in self._columns if column.info.has_fetches]
        self._fetcher = ChunkFetcher(remote, plan.fetch_bytes if plan else 0) if remote else None
        uses_fallback = any(column.info.has_fallbacks for column in self._columns)
        grouped = [column for column in self._columns if column.span.column.has_group_index]
        self._groups = (
            GroupRegions(view, grouped, plan.fetch_bytes if plan else 0) if grouped else None
        )
        self._gathers = {name: self._plan_gather(x) for name, x in view.layouts.items()}
        gathers = self._gathers.items()
        self.zero_copy = frozenset(name for name, x in gathers if x.is_zero_copy)
        self.byte_fields = frozenset(name for name, x in gathers if x.gives_bytes)
        self.runs_python = any(x.runs_python for _, x in gathers)
        self.is_quick_to_queue = not (self._direct or uses_fallback or grouped or self.runs_python)
        # A contiguous file that is gathered in place never needs this kernel.
        copies = len(self.zero_copy) < len(gathers)
        needs_boxes = copies or any(x.info.needs_box_copies for x in self._columns)
        self._copy_box = copy_box.address if needs_boxes else 0

        self._capacity = max((scratch_capacity(x.span.column) for x in self._columns), default=0)
        self._make_rings(reads=0, samples=0)
        if plan and plan.streamed:
            self._block_memory = ByteRing(lambda: allocate(plan.block_bytes), plan.held_blocks)

    def prepare(self, reads: int, samples: int) -> None:
        self._make_rings(reads, samples)
        for column in self._columns:
            column.compile()
        if self._is_fetched_ahead:
            _ = finish_fetches.address
        for gather in self._gathers.values():
            gather.compile()

    def scratch_bytes(self, samples: int) -> int:
        words = 4 + len(self._columns) + len(self.zero_copy)
        each = 8 * words + sum(gather.sample_bytes for gather in self._gathers.values())
        decoding = 2 * self._capacity + (self._groups.scratch_bytes if self._groups else 0)
        return decoding + self._direct_bytes(samples) + each * samples

    def plan_blocks(self, ids: Array, keys: Array, sizes: list[int]) -> list[PlannedBlock]:
        samples = self.view.samples
        positions, origins = Positions.of(samples, ids), samples.origins(ids, keys)
        planned: dict[SpanReader, ChunkBuffer] = {}
        for column in (x for x in self._columns if x.route is Route.STREAMED):
            buffer = column.plan_buffer(positions, origins, sizes)
            if planned:
                buffer.share_lookup(next(reversed(planned.values())))
            planned[column] = buffer
        fetches = self._fetcher.of_blocks(planned.values()) if self._fetcher else {}
        by_library = {
            k: self._groups.of_block(planned, k) if self._groups else {} for k in range(len(sizes))
        }

        def fetch_block(number: int, queue: FetchQueue) -> None:
            queue.add(fetches.get(number, ()))
            for buffer in by_library[number].values():
                buffer.fetch_ahead(queue)

        def load_block(number: int) -> LoadedBlock:
            buffers = _give_memory(planned, number, self._block_memory)
            return {Fetch: fetches.pop(number, ()), **buffers, **by_library.pop(number)}  # type: ignore[dict-item]

        return [
            PlannedBlock(functools.partial(load_block, k), functools.partial(fetch_block, k))
            for k in range(len(sizes))
        ]

    def fetch_ahead(self, ids: Array, attempt: int, queue: FetchQueue) -> LoadedBlock:
        if self._fetcher and self._fetcher.lacks_kept_rows(queue, attempt):
            positions = Positions.of(self.view.samples, ids)
            queue.add(self._fetcher.of_kept(positions, (queue, attempt)))
        if self._groups and self._groups.lacks_bytes(queue):
            self._groups.fetch_ahead(Positions.of(self.view.samples, ids), queue)
        return {}

    def lacks_bytes(self, attempt: int, queue: FetchQueue) -> bool:
        if self._groups and self._groups.lacks_bytes(queue):
            return True
        return bool(self._fetcher and self._fetcher.lacks_kept_rows(queue, attempt))

    def warn_of_absent(self) -> None:
        if self._fetcher:
            self._fetcher.warn_of_absent(again=True)

    def warm_ups(self, block: LoadedBlock, warming: Warming) -> Iterator[WarmUp | None]:
        stopping, attempt, most_bytes = warming
        for fetches in as_they_arrive(block[Fetch], most_bytes) if self._fetcher else ():
            if not fetches:
                yield None
                continue
            program, rows = Program(), np.zeros(0, np.int64)
            read = self._begin(program, Request(rows, rows, stopping, attempt), [], Positions(rows))
            read.queue_fetches(fetches)
            yield WarmUp(program, (read, block))
        for held in block.values():
            if isinstance(held, GroupBuffer):
                yield from held.warm_ups(block, stopping, attempt)
        for column in self._warming:
            buffer: ChunkBuffer = block[column]
            loads = buffer.own_loads
            step = max(len(loads) * most_bytes // max(len(buffer.memory), 1), 1)
            for first in loads[::step]:
                program, scratch = Program(), self._scratch.lease()
                read_record, count = scratch.slot.read, min(step, loads.stop - first)
                read_record.set(stopping=stopping, attempt=attempt)
                column.queue_warm_up(program, read_record, buffer.load_address(first), count)
                yield WarmUp(program, (scratch, buffer))

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> FixedRead:
        samples, ids = self.view.samples, request.ids
        positions, origins = Positions.of(samples, ids), samples.origins(ids, request.keys)
        read = self._begin(program, request, self._columns, positions, origins)
        self._queue_loads(program, request, read)
        for name, gather in self._gathers.items():
            gather.queue(program, read, name, targets.get(name))
        if origins is not None:
            addresses = entry_addresses(origins, np.arange(len(ids)))
            read.failed |= samples.origin_errors(ids, request.keys)
            queue_copy(program, addresses, origins.strides[0], targets[ORIGIN])
        return read

    def _begin(
        self,
        program: Program,
        request: Request,
        columns: list[SpanReader],
        positions: Positions,
        origins: Array | None = None,
    ) -> FixedRead:
        tools = (self._scratch.lease(), self._copy_box, self.open_files)
        return FixedRead(self.view, columns, program, request, positions, origins, *tools)

    def _queue_loads(self, program: Program, request: Request, read: FixedRead) -> None:
        positions, planned = read.positions, {}
        if self._direct:  # The read is one block, of its own samples.
            block_of, in_block = np.zeros_like(request.ids), np.arange(len(request.ids))
            planned = {
                x: x.plan_buffer(positions, read.origins, [len(block_of)]) for x in self._direct
            }
            direct = _give_memory(planned, 0, self._direct_memory)
        if self._is_fetched_ahead:
            read.queue_fetches(request.fetches)
        elif self._fetcher:
            fetches = self._fetcher.of_blocks(planned.values())[0]
            fetches += self._fetcher.of_kept(positions, None)
            with program.in_python(Meter.NETWORK):
                fetch_now(fetches, request.stopping)
            read.queue_fetches(fetches)
        if self._fetcher:
            program.add_check(self._fetcher.warn_of_absent)
        if self._groups:
            read.failed |= self._groups.load(program, request, positions, planned)
        for column in self._columns:
            if column.route is Route.STREAMED:
                buffers, choice = read.choose_blocks(column, request)
            else:
                buffers = [column.buffer or direct[column]]
                choice = BufferChoice(np.array([buffers[0].address]))
                if not column.buffer:
                    choice = choice._replace(block_of=block_of, in_block=in_block)
                read.buffers += buffers
            record, where = read.records[column], read.where[column]
            column.queue(program, record, where, positions, buffers, choice)

    def _plan_gather(self, layout: FieldLayout) -> Gather:
        def find_span(copy: RowCopy, column: Column) -> SpanReader:
            return next(
                reader
                for reader in self._columns
                if (span := reader.span).column is column
                and span.offset <= copy.offset < span.offset + span.row_count
                and bool(span.patch) == layout.patched
            )

        if layout.boxed:
            return BoxedRows(layout, find_span, len(self.view.patch))
        if any(member.sparse for member in layout.members):
            return SparseRows(layout, find_span, len(self.view.patch))
        if WholeRows.suits(layout, find_span):
            return WholeRows(layout, find_span)
        return ElementCopies(layout, find_span, len(self.view.patch))

    def _make_rings(self, reads: int, samples: int) -> None:
        direct_bytes = self._direct_bytes(samples)
        self._scratch = Ring(functools.partial(new_scratch, self._capacity, self._copy_box), reads)
        self._direct_memory = ByteRing(lambda: allocate(direct_bytes), reads)

    def _direct_bytes(self, samples: int) -> int:
        spans = (column.span for column in self._direct)
        return sum(samples * span.row_count * span.usual_row_bytes + _ALIGNMENT for span in spans)


def _open_columns(
    view: View, plan: ReadPlan | None, open_files: OpenFiles, earlier: list[SpanReader]
) -> list[SpanReader]:
    """A reader for each span. Those of one column share its lasting buffer."""
    spans = row_spans(view, lambda column: _WIDEST_GAP * column.parts[0].group_rows)
    opened = {x.span.column: (x.route, x.info, x.buffer) for x in earlier}
    kept: list[ChunkBuffer] = []
    for column in (span.column for span in spans):
        if column in opened:
            continue
        route, buffer = route_of(column, view.table, plan), None
        info = describe_column(column, open_files, patched=bool(view.patch))
        if route in (Route.MEMORY, Route.MAPPED):
            buffer = ChunkBuffer.over_stored_bytes(info, open_files)
        elif plan and route is Route.KEPT:
            kept.append(ChunkBuffer.for_rows(info, plan.kept[column.name]))
        opened[column] = route, info, buffer
    for buffer in keep(kept, plan.sharing if plan else None):
        opened[buffer.info.column] = Route.KEPT, buffer.info, buffer
    return [SpanReader(span, *opened[span.column], view.samples) for span in spans]


def _give_memory(
    planned: Mapping[SpanReader, ChunkBuffer], block: int, ring: ByteRing
) -> dict[SpanReader, ChunkBuffer]:
    """One block of each planned buffer. They share a slot, and any that does not fit gets more."""
    (free, _), buffers = ring.lease_bytes(), {}
    for column, buffer in planned.items():
        nbytes = buffer.block_bytes(block)
        if nbytes > len(free):
            memory = allocate(nbytes)
        else:
            memory, free = free[:nbytes], free[nbytes + -nbytes % _ALIGNMENT :]
        buffers[column] = buffer.block(block, memory)
    return buffers
