"""Reads variable-length rows out of row groups that a library decodes."""

from collections.abc import Iterator

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch_queue import FetchQueue
from stoker.native.program import Meter, Program
from stoker.native.records import address
from stoker.sources.model.columns import Column
from stoker.sources.model.group_index import DecodedRows
from stoker.sources.model.ranges import Ranges, ramps
from stoker.sources.model.table import Table
from stoker.sources.reading.group_buffer import ColumnGroups, GroupBuffer, load_groups
from stoker.sources.reading.reader import ReadPlan, Request
from stoker.sources.reading.routes import Route, route_of

_NOTHING = np.zeros(1, np.uint8)  # Where empty rows lie.


class GroupRowReader:
    """The reader of those parts of a variable-length column that have a `GroupIndex`."""

    def __init__(self, table: Table, column: Column, plan: ReadPlan | None) -> None:
        self.route, fetch_bytes = route_of(column, table, plan), plan.fetch_bytes if plan else 0
        self._groups = ColumnGroups(column, fetch_bytes, remembers=self.route is Route.DIRECT)
        self._is_fetched_ahead = bool(fetch_bytes)
        self.scratch_bytes = self._groups.scratch_bytes
        # Sources that were concatenated may make different objects of their rows.
        makers = [part.groups and part.groups.to_value for part in column.parts]
        self._to_values = [x for x in dict.fromkeys(makers) if x]
        self._kinds = np.array([self._to_values.index(x) if x else -1 for x in makers])
        self.remote, self._kept = column.is_remote, None
        if plan and self.route is Route.KEPT:
            self._kept = _HeldRows(self._groups, plan.kept[column.name])

    def buffer_for(self, rows: Array) -> "_HeldRows":
        """For a block or a read with just these rows. A block holds it under this reader."""
        return _HeldRows(self._groups, Ranges(rows, rows + 1).merged(0))

    def lacks_bytes(self, queue: FetchQueue) -> bool:
        return bool(self._kept and self._kept.unasked(queue))

    def fetch_ahead(self, rows: Array, queue: FetchQueue) -> None:
        if self._kept:
            self._kept.fetch_ahead(queue, Ranges(rows, rows + 1))

    def values(
        self, program: Program, request: Request, rows: Array
    ) -> tuple[Array, dict[int, DataError]]:
        """The Python objects at `rows`, and the errors of the rows that failed."""
        found, column = self.byte_rows(program, request, rows), self._groups.column
        with program.in_python(Meter.READ):
            values, kinds = np.empty(len(rows), object), self._kinds[column.part_of(rows)]
            for kind, to_value in enumerate(self._to_values):
                ours = np.flatnonzero(kinds == kind)
                some = ByteRows(len(ours))
                some.put(np.arange(len(ours)), found, ours)
                values[ours] = some.to_objects(to_value)
            return values, {int(rows[k]): error for k, error in found.failures()}

    def byte_rows(self, program: Program, request: Request, rows: Array) -> ByteRows:
        if self.route is Route.STREAMED:
            buffers: list[_HeldRows] = [block[self] for block in request.blocks if self in block]
        else:
            buffers = [self._kept or self.buffer_for(rows)]
        uses, left = [], np.arange(len(rows))
        for buffer in buffers:
            if (is_here := buffer.holds(rows[left])).any():
                ours, left = left[is_here], left[~is_here]
                uses.append((buffer, Ranges(rows[ours], rows[ours] + 1), ours))
        needs = [(buffer, buffer.lacking(ranges)) for buffer, ranges, _ in uses]
        for buffer, groups in () if self._is_fetched_ahead else needs:
            buffer.fetch_now(program, request, groups)
        load_groups(program, request, needs)

        found = ByteRows(len(rows))
        found.records.keep([buffer.memory for buffer, _, _ in uses])
        addresses, sizes = found.records["address"], found.records["size"]
        for buffer, ranges, ours in uses:
            addresses[ours], sizes[ours] = buffer.find(ranges.first)
            for k, cause in buffer.faults(ranges.first).items() if buffer.has_faults else ():
                found.fail(int(ours[k]), DataError(cause))
        for place in np.flatnonzero((addresses == 0) & (sizes >= 0)).tolist():
            found.fail(place, DataError("reading was stopped"))
        return found


class _HeldRows(GroupBuffer):
    """The bytes of the sorted, disjoint `rows` of a column."""

    def __init__(self, groups: ColumnGroups, rows: Ranges) -> None:
        super().__init__(groups, rows)
        self._rows, self._before = rows, np.append(0, (rows.end - rows.first).cumsum())
        # The system gives both their pages only as they are written.
        self._addresses, self._sizes = np.zeros((2, self._before[-1]), np.int64)
        self.memory: list[Array] = []

    def holds(self, rows: Array) -> Array:
        first, end = self._rows
        is_held: Array = first.searchsorted(rows, "right") > end.searchsorted(rows, "right")
        return is_held

    def find(self, rows: Array) -> tuple[Array, Array]:
        """The address and the size of each."""
        places = self._places(rows)
        return self._addresses[places], self._sizes[places]

    def _places(self, rows: Array) -> Array:
        runs = self._rows.end.searchsorted(rows, side="right")
        places: Array = self._before[runs] + rows - self._rows.first[runs]
        return places

    def _store(self, first: int, end: int, pieces: Iterator[tuple[int, DecodedRows]]) -> None:
        runs = slice(
            self._rows.end.searchsorted(first, "right"), self._rows.first.searchsorted(end)
        )
        firsts, ends = (x[runs].clip(first, end) for x in self._rows)
        wanted, stored = firsts.repeat(ends - firsts) + ramps(ends - firsts), []
        for row, piece in pieces:
            values, bounds = piece.values if piece.values.size else _NOTHING, piece.bounds
            assert bounds is not None
            rows = wanted[slice(*wanted.searchsorted([row, row + piece.row_count]))]
            starts = bounds[rows - row]
            sizes = bounds[rows - row + 1] - starts
            if len(rows) < piece.row_count:  # The others' bytes must not stay in memory.
                found = ByteRows.in_memory(address(values) + starts, sizes, values)
                values = np.empty(sizes.sum() + 1, np.uint8)
                starts = found.copy_to(values)[:-1]
            stored.append((self._places(rows), values, starts, sizes))
        # Only now, so that a group that fails halfway leaves nothing behind.
        for places, values, starts, sizes in stored:
            self.memory.append(values)
            self._addresses[places], self._sizes[places] = address(values) + starts, sizes
