"""Reads rows of one variable-length column, by whichever way each of its parts offers."""

import collections
from collections.abc import Hashable

import numpy as np

from stoker.errors import DataError
from stoker.fields import VARIES, Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch_queue import FetchQueue
from stoker.io.open_files import OpenFiles
from stoker.native.program import Meter, Program
from stoker.sources.model.columns import Column
from stoker.sources.model.parts import Part
from stoker.sources.model.view import View
from stoker.sources.reading.column_info import usable_index
from stoker.sources.reading.group_rows import GroupRowReader
from stoker.sources.reading.reader import LoadedBlock, ReadPlan, Request
from stoker.sources.reading.remote_rows import RowFetches
from stoker.sources.reading.routes import Route
from stoker.sources.reading.row_index_reader import RowIndexReader

_Errors = dict[int, DataError]


class VariableColumnReader:
    """The reader of one variable-length column.

    Parts with row indexes of one kind share a `RowIndexReader`, and those with a group index a
    `GroupRowReader`. The other parts are taken from memory, or read through their fallback.
    """

    def __init__(
        self,
        view: View,
        column: Column,
        plan: ReadPlan | None,
        open_files: OpenFiles,
        earlier: list[RowIndexReader],
    ) -> None:
        self._column, self.indexed = column, list[RowIndexReader]()
        kinds = collections.defaultdict(list)
        for number, part in enumerate(column.parts if VARIES not in column.row_shape else ()):
            if kind := kind_of_index(part):
                kinds[kind].append(number)
        # For each part, its reader's place in `readers`, or -1.
        self._reader_of = np.full(len(column.parts), -1)
        for numbers in kinds.values():
            self._reader_of[numbers] = len(self.indexed)
            self.indexed.append(RowIndexReader(view, column, numbers, plan, open_files, earlier))
            plan = _less(plan, self.indexed[-1].held_bytes)
        self.readers: list[RowIndexReader | GroupRowReader] = [*self.indexed]
        self._grouped = GroupRowReader(view.table, column, plan) if column.has_group_index else None
        if self._grouped:
            self._reader_of[[bool(x.groups) for x in column.parts]] = len(self.readers)
            self.readers.append(self._grouped)
        self.streams_groups = bool(self._grouped and self._grouped.route is Route.STREAMED)
        is_verbatim = all(x.row_index.is_verbatim for x in column.parts if x.row_index)
        self.gives_bytes = is_verbatim and bool((self._reader_of >= 0).all())
        unindexed = (column.parts[k] for k in np.flatnonzero(self._reader_of < 0))
        self.uses_fallback = not all(part.in_memory for part in unindexed)

    def prepare(self, reads: int, samples: int) -> None:
        for reader in self.indexed:
            reader.references.prepare(reads if self.gives_bytes else 0, samples)

    def scratch_bytes(self, samples: int) -> int:
        grouped = self._grouped.scratch_bytes if self._grouped else 0
        return max([grouped, *(x.references.scratch_bytes(samples) for x in self.indexed)])

    def lacks_bytes(self, queue: FetchQueue) -> bool:
        return any(reader.lacks_bytes(queue) for reader in self.readers)

    def has_remote_rows(self, *, streamed: bool) -> bool:
        return any(x.remote and (x.route is Route.STREAMED) == streamed for x in self.readers)

    def group_buffer(self, rows: Array) -> LoadedBlock:
        """For the sorted, distinct `rows` of a block. It needs `streams_groups`."""
        assert self._grouped
        ours = rows[self._reader_of[self._column.part_of(rows)] == len(self.indexed)]
        return {self._grouped: self._grouped.buffer_for(ours)} if len(ours) else {}

    def fetch_ahead(self, rows: Array, fetches: RowFetches) -> LoadedBlock:
        """Ask for the sorted, distinct `rows` of a job, or of a block of the shuffle window."""
        readers = self._reader_of[self._column.part_of(rows)]
        if self._grouped:
            self._grouped.fetch_ahead(rows[readers == len(self.indexed)], fetches.queue)
        return {x: x.fetch_ahead(rows[readers == k], fetches) for k, x in enumerate(self.indexed)}

    def byte_rows(self, program: Program, request: Request, rows: Array) -> ByteRows:
        """The bytes of `rows`, once `program` has run. It needs `gives_bytes`."""
        if len(self.readers) == 1:
            return self.readers[0].byte_rows(program, request, rows)
        found, readers = ByteRows(len(rows)), self._reader_of[self._column.part_of(rows)]
        for number in np.unique(readers).tolist():
            ours = np.flatnonzero(readers == number)
            some = self.readers[number].byte_rows(program, request, rows[ours])
            with program.in_python(Meter.READ):
                found.put(ours, some)
        return found

    def values(self, program: Program, request: Request, rows: Array) -> tuple[Array, _Errors]:
        """The Python objects at sorted, distinct `rows`, and the errors of the rows that failed."""
        column, errors = self._column, _Errors()
        values, parts = np.empty((len(rows), *column.row_shape), object), column.part_of(rows)
        readers = self._reader_of[parts]
        for number in np.unique(readers[readers >= 0]).tolist():
            ours = readers == number
            values[ours], failed = self.readers[number].values(program, request, rows[ours])
            errors |= failed
        with program.in_python(Meter.READ):
            for number in np.unique(parts[readers < 0]).tolist():
                ours, first = parts == number, int(column.starts[number])
                values[ours], failed = _take(column.parts[number], rows[ours] - first)
                errors |= {first + row: error for row, error in failed.items()}
        return values, errors


def open_variable_columns(
    view: View, plan: ReadPlan | None, open_files: OpenFiles
) -> dict[Column, VariableColumnReader]:
    """A reader for each variable-length column in use. The first get the plan's spare bytes."""
    readers: dict[Column, VariableColumnReader] = {}
    for column in view.columns:
        if column.is_variable:
            earlier = [x for reader in readers.values() for x in reader.indexed]
            readers[column] = VariableColumnReader(view, column, plan, open_files, earlier)
            plan = _less(plan, sum(reader.held_bytes for reader in readers[column].indexed))
    return readers


def _less(plan: ReadPlan | None, nbytes: int) -> ReadPlan | None:
    return plan and plan._replace(spare_bytes=plan.spare_bytes - nbytes)


def kind_of_index(part: Part) -> Hashable:
    """Equal for parts that one reader can serve, and None if kernels cannot read this one."""
    index = part.row_index
    if not index or not (index.references.in_memory or usable_index(index.references)):
        return None
    reference = range(index.references.dtype.itemsize)[index.member]
    where = index.objects is None, part.is_local, index.in_archive
    return len(reference), index.to_value, index.locate, where


def _take(part: Part, rows: Array) -> tuple[Array, _Errors]:
    if part.in_memory:
        return part.values()[rows], {}
    assert part.fallback
    values, errors = np.empty((len(rows), *part.shape[1:]), object), _Errors()
    # One call can read consecutive rows of one row group.
    apart = (np.diff(rows) > 1) | (np.diff(rows // part.group_rows) > 0)
    runs = np.split(np.arange(len(rows)), np.flatnonzero(apart) + 1)
    boxes = [(slice(int(rows[run[0]]), int(rows[run[-1]]) + 1),) for run in runs]
    for run, value in zip(runs, part.fallback.read(boxes), strict=True):
        if isinstance(value, DataError):
            errors |= dict.fromkeys(rows[run].tolist(), value)
        else:
            values[run] = value
    return values, errors
