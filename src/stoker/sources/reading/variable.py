"""Reads the fields of a view whose rows vary in length: text, ragged rows and encoded images."""

from collections.abc import Iterator, Mapping

import numpy as np

from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch_queue import FetchQueue
from stoker.io.open_files import OpenFiles
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.columns import Column
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import assemble, rows_needed, samples_using
from stoker.sources.reading.fixed import FixedReader
from stoker.sources.reading.fixed_read import FixedRead
from stoker.sources.reading.reader import (
    LoadedBlock,
    PlannedBlock,
    Reader,
    ReadPlan,
    Request,
    WarmUp,
    row_fault,
)
from stoker.sources.reading.variable_column import VariableColumnReader, open_variable_columns


class VariableReader(Reader):
    """The reader of a view with variable-length fields. It leaves the other fields to `fixed`.

    Such a field becomes an array of Python objects, unless its consumer takes its bytes.
    """

    runs_python = True

    def __init__(
        self, view: View, plan: ReadPlan | None, open_files: OpenFiles, fixed: FixedReader
    ) -> None:
        self.view, self.zero_copy, self._fixed = view, fixed.zero_copy, fixed
        self.open_files = open_files
        self._layouts = {name: x for name, x in view.layouts.items() if x.dtype.hasobject}
        self._columns: dict[Column, VariableColumnReader] = open_variable_columns(
            view, plan, open_files
        )
        self.byte_fields = frozenset(
            name
            for name, layout in self._layouts.items()
            if not layout.field.shape and self._columns[layout.members[0].column].gives_bytes
        )

    def prepare(self, reads: int, samples: int) -> None:
        self._fixed.prepare(reads, samples)
        for column in self._columns.values():
            column.prepare(reads, samples)

    def scratch_bytes(self, samples: int) -> int:
        own = sum(column.scratch_bytes(samples) for column in self._columns.values())
        return own + self._fixed.scratch_bytes(samples)

    def plan_blocks(self, ids: Array, keys: Array, sizes: list[int]) -> list[PlannedBlock]:
        def with_rows(fixed: PlannedBlock, first_rows: Array) -> PlannedBlock:
            fetched: LoadedBlock = {}

            def fetch(queue: FetchQueue) -> None:
                fixed.fetch(queue)
                fetched.update(self._fetch_rows(first_rows, queue, streamed=True))

            return PlannedBlock(lambda: fixed.load() | fetched, fetch)

        by_block = np.split(self.view.samples.rows(ids), np.cumsum(sizes[:-1]))
        return list(map(with_rows, self._fixed.plan_blocks(ids, keys, sizes), by_block))

    def fetch_ahead(self, ids: Array, attempt: int, queue: FetchQueue) -> LoadedBlock:
        self._fixed.fetch_ahead(ids, attempt, queue)
        return self._fetch_rows(self.view.samples.rows(ids), queue, streamed=False)

    def lacks_bytes(self, attempt: int, queue: FetchQueue) -> bool:
        readers = (x for column in self._columns.values() for x in column.indexed)
        return self._fixed.lacks_bytes(attempt, queue) or any(x.lacks_bytes(queue) for x in readers)

    def warn_of_absent(self) -> None:
        self._fixed.warn_of_absent()

    def warm_ups(
        self, block: LoadedBlock, stopping: Array, attempt: int
    ) -> Iterator[WarmUp | None]:
        return self._fixed.warm_ups(block, stopping, attempt)

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> FixedRead:
        read = self._fixed.read(program, request, targets)
        found: dict[FieldLayout, ByteRows] = {}
        for name, layout in self._layouts.items():
            if name in targets:
                target = targets[name].as_array(layout.field, len(read.rows))
                self._read_values(program, request, read, name, target)
                continue
            if layout not in found:
                column = self._columns[layout.members[0].column]
                found[layout] = column.byte_rows(program, request, read.rows + layout.offsets)
            read.byte_rows[name] = found[layout]
        return read

    def _read_values(
        self, program: Program, request: Request, read: FixedRead, name: str, target: Array
    ) -> None:
        layout, values = self._layouts[name], {}
        rows = rows_needed([layout], read.rows)
        for stored in {member.column for member in layout.members}:
            values[stored], errors = self._columns[stored].values(program, request, rows)
            for row, cause in errors.items():
                error = row_fault(self.view, row, name, cause)
                read.failed |= dict.fromkeys(samples_using(row, layout, read.rows), error)
        with program.in_python(Meter.READ):
            assemble(layout, target, read.rows, read.origins, rows, values)

    def _fetch_rows(self, first_rows: Array, queue: FetchQueue, *, streamed: bool) -> LoadedBlock:
        fetched: LoadedBlock = {}
        for stored, column in self._columns.items():
            if column.has_remote_rows(streamed=streamed):
                rows = rows_needed(self._layouts_of(stored), first_rows)
                fetched |= column.fetch_ahead(rows, queue)
        return fetched

    def _layouts_of(self, column: Column) -> list[FieldLayout]:
        return [x for x in self._layouts.values() if any(m.column is column for m in x.members)]
