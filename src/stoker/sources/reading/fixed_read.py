"""One read of fixed-size columns: the record that its kernels share, and their faults."""

from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stoker.codecs.chunks import explain, new_codec_state
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import NOT_FETCHED, explain_read
from stoker.io.fetch import Fetch
from stoker.io.open_files import OpenFiles
from stoker.native.program import Meter, Program, ProgramArgument
from stoker.native.records import Record, address, entry_indices
from stoker.native.sample_addresses import overwrite
from stoker.prefetch.ring import Lease
from stoker.sources.model.columns import Column
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View
from stoker.sources.reading.chunk_buffer import ChunkBuffer, allocate
from stoker.sources.reading.fetched import finish_fetches
from stoker.sources.reading.reader import LoadedBlock, PendingRead, Request, own_fault
from stoker.sources.reading.routes import Route
from stoker.sources.reading.span_reader import BufferChoice, SpanReader
from stoker.sources.reading.structs import (
    BAD_CODE,
    BAD_INDEX,
    FALLBACK_FAILED,
    FAULT,
    INEXACT,
    READ,
    WRONG_SIZE,
)

_CAUSES = {
    WRONG_SIZE: "the chunk is damaged: it decodes to the wrong size",
    INEXACT: "an integer is too large to be stacked with floats exactly",
    BAD_CODE: "its code is beyond the categories of its file",
    BAD_INDEX: "the sparse row has an index that is out of range",
}


class Scratch(NamedTuple):
    """What one read at a time decodes through."""

    memory: Array
    codec_state: Array
    read: Record  # A READ record of no samples, with which loads can be run.


def new_scratch(capacity: int, copy_box: int) -> Scratch:
    memory, state = allocate(2 * capacity), new_codec_state()
    read = Record(READ, scratch=memory, capacity=capacity, codec_state=state, copy_box=copy_box)
    return Scratch(memory, state, read)


class _Track(NamedTuple):
    """The READ record of the spans that find their rows alike, and the arrays that it points at."""

    locate: Callable[[Positions], Positions] | None  # None keeps the table's rows.
    record: Record
    rows: Array
    limits: Array | None


class FixedRead(PendingRead):
    """The state of one read by a `FixedReader`, for the samples at `positions`."""

    def __init__(
        self,
        view: View,
        columns: Sequence[SpanReader],
        program: Program,
        request: Request,
        positions: Positions,
        origins: Array | None,
        scratch: Lease[Scratch],
        copy_box: int,
        open_files: OpenFiles,
    ) -> None:
        super().__init__()
        self.positions, self.origins, count = positions, origins, len(positions.rows)
        # What else `repeat` must tell of the new positions.
        self.on_repeat: list[Callable[[Positions], None]] = []
        # For each column reader, the address of each sample's first region.
        self.where = dict(zip(columns, np.empty((len(columns), count), np.int64), strict=True))
        # The buffers in use, other than those of the shuffle window.
        self.buffers: list[ChunkBuffer] = []
        self._view, self._program, self._scratch = view, program, scratch
        self._stopping, self._attempt = request.stopping, request.attempt
        self._open_files = open_files
        self._blocks: Sequence[LoadedBlock] = ()
        self._streamed: dict[SpanReader, ProgramArgument] = {}
        self._buffer_lists: dict[SpanReader, object] = {}
        self._fetch_arguments: tuple[ProgramArgument, ...] = ()
        self._fetches: object = None
        self._faults = Record(FAULT, count)
        memory, codec_state, _ = scratch.slot

        def track(locate: Callable[[Positions], Positions] | None) -> _Track:
            own = locate(positions) if locate else positions
            # The read has its own copies of all that `repeat` overwrites.
            rows, limits = own.rows.copy(), np.stack(own.limits, axis=1) if own.limits else None
            record = Record(
                READ,
                count=count,
                rows=rows,
                limits=0 if limits is None else limits,
                origins=0 if origins is None else origins,
                faults=self._faults,
                stopping=request.stopping,
                attempt=request.attempt,
                meters=program.meters_address,
                scratch=memory,
                capacity=len(memory) // 2,
                codec_state=codec_state,
                copy_box=copy_box,
            )
            return _Track(locate, record, rows, limits)

        tracks: dict[Hashable, _Track] = {None: track(None)}
        for column in columns:
            if column.track not in tracks:
                tracks[column.track] = track(column.locate)
        self._tracks, self.record = list(tracks.values()), tracks[None].record
        self.records = {column: tracks[column.track].record for column in columns}

    def queue_fetches(self, fetches: Sequence[Fetch]) -> None:
        """Have them finished before anything else, in a way that `repeat` can change."""
        self._fetch_arguments = tuple(map(ProgramArgument, self._list_fetches(fetches)))
        self._program.add(Meter.DECODE, finish_fetches, self.record, *self._fetch_arguments)

    def choose_blocks(
        self, column: SpanReader, request: Request
    ) -> tuple[list[ChunkBuffer], BufferChoice]:
        """The buffers of a streamed column, chosen in a way that `repeat` can change."""
        if not self._streamed:
            self._blocks, self._first_block = request.blocks, ProgramArgument(request.first_block)
            self._block_of, self._in_block = np.array(request.block_of), np.array(request.in_block)
        self._streamed[column] = listed = ProgramArgument(self._list_buffers(column))
        choice = BufferChoice(listed, self._first_block, self._block_of, self._in_block)
        return [block[column] for block in request.blocks], choice

    def repeat(self, request: Request) -> None:
        samples = self._view.samples
        self.positions = positions = request.positions or Positions.of(samples, request.ids)
        for locate, _, rows, limits in self._tracks:
            own = locate(positions) if locate else positions
            overwrite(rows, own.rows)
            if limits is not None and own.limits:
                overwrite(limits, np.stack(own.limits, axis=1))
        for tell in self.on_repeat:
            tell(positions)
        if self.origins is not None:
            self.origins[:] = samples.origins(request.ids, request.keys)
            self.failed |= samples.origin_errors(request.ids, request.keys)
        if request.stopping is not self._stopping or request.attempt != self._attempt:
            self._stopping, self._attempt = request.stopping, request.attempt
            for track in self._tracks:
                track.record.set(stopping=request.stopping, attempt=request.attempt)
        if self._fetch_arguments:
            for pair in zip(
                self._fetch_arguments, self._list_fetches(request.fetches), strict=True
            ):
                self._program.assign(*pair)
        if self._streamed:
            assert request.block_of is not None and request.in_block is not None
            self._blocks = request.blocks
            overwrite(self._block_of, request.block_of)
            overwrite(self._in_block, request.in_block)
            self._program.assign(self._first_block, request.first_block)
            for column, listed in self._streamed.items():
                self._program.assign(listed, self._list_buffers(column))

    def release_blocks(self) -> None:
        self._blocks, self._fetches = (), None

    def add_last_checks(self, program: Program) -> None:
        # The last page of a file that was cut meanwhile reads as zeros.
        for column, where in self.where.items():
            if column.route is Route.MAPPED:
                column.queue_file_check(program, self.records[column], where)

    def faults(self) -> dict[int, DataError]:
        self._open_files.warn_of_doubts()
        for track in self._tracks:
            if track.record.get("fault_count"):
                for sample, column, row, cause in self.causes():
                    name = next(n for n, x in self._view.layouts.items() if column in x.columns)
                    self.failed[sample] = own_fault(self._view, column, row, name, cause)
                break
        return self.failed

    def causes(self) -> Iterator[tuple[int, Column, int, str]]:
        """For each sample that kernels failed to read: its index, the column, its row and why."""
        for sample in np.flatnonzero(self._faults["code"]).tolist():
            yield sample, *self._explain(sample, *self._faults.array[sample].item())

    def _list_buffers(self, column: SpanReader) -> int:
        """The address of a list of the column's BUFFER record in each block."""
        listed = array("q", [block[column].address for block in self._blocks])
        self._buffer_lists[column] = listed
        return listed.buffer_info()[0]

    def _list_fetches(self, fetches: Sequence[Fetch]) -> tuple[int, int]:
        listed = np.array([fetch.record.address for fetch in fetches], np.int64)
        self._fetches = listed, fetches
        return address(listed), len(listed)

    def _explain(self, sample: int, code: int, region_address: int) -> tuple[Column, int, str]:
        buffer, region = self._region_at(region_address)
        column = buffer.info.column
        row = int(self.positions.in_column(column).rows[sample])
        stored_row = int(buffer.regions["first_row"][region])
        if column.offsets is None:
            row = stored_row = min(max(row, stored_row), int(buffer.regions["end_row"][region]) - 1)
        cause: object = _CAUSES.get(code) or explain_read(code)
        if code == FALLBACK_FAILED:
            cause = buffer.errors[region]
        elif code == NOT_FETCHED:
            loads = buffer.loads_of(np.array([region]))
            failed = loads[buffer.loads["state"][loads] == NOT_FETCHED].tolist()
            cause = next(filter(None, map(buffer.fetch_errors.get, failed)), cause)
        cause = cause or f"the chunk of {column.name_group(stored_row)} is damaged: {explain(code)}"
        return column, row, str(cause)

    def _region_at(self, region_address: int) -> tuple[ChunkBuffer, int]:
        streamed = [block[column] for block in self._blocks for column in self._streamed]
        numbered = ((x, entry_indices(x.regions, region_address)) for x in self.buffers + streamed)
        return next((buffer, region) for buffer, region in numbered if region in buffer.own)
