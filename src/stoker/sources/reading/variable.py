"""Reads the fields of a view whose rows vary in length: text, ragged rows and encoded images."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch_queue import FetchQueue
from stoker.io.open_files import OpenFiles
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.objects import own_objects
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.positions import Positions
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import put_rows, row_uses, rows_of
from stoker.sources.reading.fixed import FixedReader
from stoker.sources.reading.fixed_read import FixedRead
from stoker.sources.reading.reader import LoadedBlock, PlannedBlock, ReadPlan, Request, own_fault
from stoker.sources.reading.remote_rows import RowFetches
from stoker.sources.reading.variable_column import VariableColumnReader, open_variable_columns
from stoker.sources.reading.wrapper import ReaderWrapper


class VariableReader(ReaderWrapper):
    """The reader of a view with variable-length fields. It leaves the other fields to `inner`.

    Such a field becomes an array of Python objects, unless its consumer takes its bytes.
    """

    runs_python = True
    inner: FixedReader

    def __init__(
        self, view: View, plan: ReadPlan | None, open_files: OpenFiles, inner: FixedReader
    ) -> None:
        super().__init__(view, inner)
        self._layouts = {name: x for name, x in view.layouts.items() if x.dtype.hasobject}
        self._columns = open_variable_columns(view, plan, open_files)
        self.held_bytes += sum(x.held_bytes for y in self._columns.values() for x in y.indexed)
        self.byte_fields |= {
            name
            for name, layout in self._layouts.items()
            if not (layout.element_shape or layout.boxed)
            and all(self._columns[column].gives_bytes for column in layout.columns)
        }

    def prepare(self, reads: int, samples: int) -> None:
        self.inner.prepare(reads, samples)
        for column in self._columns.values():
            column.prepare(reads, samples)

    def scratch_bytes(self, samples: int) -> int:
        own = sum(column.scratch_bytes(samples) for column in self._columns.values())
        return own + self.inner.scratch_bytes(samples)

    def plan_blocks(self, ids: Array, keys: Array, sizes: list[int]) -> list[PlannedBlock]:
        def with_rows(fixed: PlannedBlock, own_ids: Array) -> PlannedBlock:
            fetched: LoadedBlock = {}
            held = functools.cache(functools.partial(self._group_buffers, own_ids))

            def fetch(queue: FetchQueue) -> None:
                fixed.fetch(queue)
                fetched.update(self._fetch_rows(own_ids, queue, streamed=True))
                for buffer in held().values():
                    buffer.fetch_ahead(queue)

            return PlannedBlock(lambda: fixed.load() | fetched | held(), fetch)

        by_block = np.split(ids, np.cumsum(sizes[:-1]))
        return list(map(with_rows, self.inner.plan_blocks(ids, keys, sizes), by_block))

    def fetch_ahead(self, ids: Array, attempt: int, queue: FetchQueue) -> LoadedBlock:
        self.inner.fetch_ahead(ids, attempt, queue)
        return self._fetch_rows(ids, queue, streamed=False)

    def lacks_bytes(self, attempt: int, queue: FetchQueue) -> bool:
        readers = self._columns.values()
        return self.inner.lacks_bytes(attempt, queue) or any(x.lacks_bytes(queue) for x in readers)

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> FixedRead:
        read = self.inner.read(program, request, targets)
        found: dict[FieldLayout, ByteRows] = {}
        for name, layout in self._layouts.items():
            if name in targets:
                target = targets[name].as_array(layout.field, len(request.ids))
                self._read_values(program, request, read, name, target)
                continue
            if layout not in found:
                found[layout] = self._byte_rows(program, request, read.positions, layout)
            read.byte_rows[name] = found[layout]
        return read

    def _byte_rows(
        self, program: Program, request: Request, positions: Positions, layout: FieldLayout
    ) -> ByteRows:
        every, elements = list(row_uses(layout, positions)), layout.which.size
        pieces = [self._columns[x.member.column].byte_rows(program, request, x.rows) for x in every]
        if len(pieces) == 1 and not layout.pads_with_zero:
            return pieces[0]
        found = ByteRows(len(positions.rows) * elements)
        with program.in_python(Meter.READ):
            for uses, piece in zip(every, pieces, strict=True):
                real = np.flatnonzero(~uses.is_blank)
                found.put((uses.samples * elements + uses.elements)[real], piece, real)
        return found

    def _read_values(
        self, program: Program, request: Request, read: FixedRead, name: str, target: Array
    ) -> None:
        layout = self._layouts[name]
        every = list(row_uses(layout, read.positions))
        for column in layout.columns:
            ours = [uses for uses in every if uses.member.column is column]
            if not ours:
                continue
            rows = rows_of(ours)
            values, errors = self._columns[column].values(program, request, rows)
            with program.in_python(Meter.READ):
                for uses in ours:
                    found = rows.searchsorted(uses.rows)
                    put_rows(layout, uses, target, read.origins, values, found)
                    for row, cause in errors.items():
                        error = own_fault(self.view, column, row, name, cause)
                        read.failed |= dict.fromkeys(uses.samples[uses.rows == row].tolist(), error)
        with program.in_python(Meter.READ):
            own_objects(target)

    def _fetch_rows(self, ids: Array, queue: FetchQueue, *, streamed: bool) -> LoadedBlock:
        fetched: LoadedBlock = {}
        remote = {x for x in self._columns.values() if x.has_remote_rows(streamed=streamed)}
        fetches = RowFetches(queue)
        for column, rows in self._rows_by_column(ids, remote):
            fetched |= column.fetch_ahead(rows, fetches)
        fetches.start()
        return fetched

    def _group_buffers(self, ids: Array) -> LoadedBlock:
        """What a block of these samples holds of the row groups that a library decodes."""
        streamed = {x for x in self._columns.values() if x.streams_groups}
        return {
            reader: buffer
            for column, rows in self._rows_by_column(ids, streamed)
            for reader, buffer in column.group_buffer(rows).items()
        }

    def _rows_by_column(
        self, ids: Array, wanted: set[VariableColumnReader]
    ) -> Iterator[tuple[VariableColumnReader, Array]]:
        """The sorted, distinct rows that these samples take from each of those columns."""
        if wanted:
            positions = Positions.of(self.view.samples, ids)
            every = [x for layout in self._layouts.values() for x in row_uses(layout, positions)]
            for stored, column in self._columns.items():
                if column in wanted:
                    yield column, rows_of(uses for uses in every if uses.member.column is stored)
