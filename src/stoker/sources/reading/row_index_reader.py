"""Reads variable-length rows through their row index: first the references, then the bytes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch_queue import FetchQueue
from stoker.io.file import describe_local
from stoker.io.objects import EXTENT
from stoker.io.open_files import OpenFiles
from stoker.io.sharing.keys import Keys
from stoker.native.program import Meter, Program
from stoker.native.records import entry_addresses
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.columns import Column, Member, StoredMember
from stoker.sources.model.parts import RowIndex
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.table import Table
from stoker.sources.model.view import View
from stoker.sources.reading.fixed import FixedReader
from stoker.sources.reading.kept import reading_of
from stoker.sources.reading.reader import ReadPlan, Request
from stoker.sources.reading.remote_rows import FetchedRows, KeptRemoteRows, RemoteRows, RowFetches
from stoker.sources.reading.routes import Route, route_of
from stoker.sources.reading.row_cache import RowCache

_BYTE = np.dtype(np.uint8)
# About what the records of one row group of references take, if they are kept.
_GROUP_BYTES = 384
# The size of a column is estimated from so many rows, and its cache gets this much to spare.
_MEASURED_ROWS, _HEADROOM = 64, 1.5


class RowIndexReader:
    """The reader of those parts of a variable-length column that have one kind of row index.

    Rows take the same routes as others do: they are kept, streamed, or read for each batch.
    A row with axes of its own gives a `ByteRows` entry for each element.
    """

    def __init__(
        self,
        view: View,
        column: Column,
        part_numbers: Sequence[int],
        plan: ReadPlan | None,
        open_files: OpenFiles,
        earlier: Sequence["RowIndexReader"],
    ) -> None:
        indexes = [index for k in part_numbers if (index := column.parts[k].row_index)]
        self._column, self._indexes, self._index = column, indexes, indexes[0]
        self._elements = math.prod(column.row_shape)
        self._objects = [index.objects for index in indexes if index.objects is not None]
        self._files = np.array(describe_local(self._objects, open_files), np.int64)
        self._open_files = open_files

        # The text members of one compound have the same references, which are then held once.
        self._stored: Column = Column(column.name, tuple(x.references for x in indexes))
        twin = next((x for x in earlier if x._stored.parts == self._stored.parts), None)
        self._stored = twin._stored if twin else self._stored
        references = _view_of_references(view.table, self._stored, indexes)
        # What to add to a row of each part, to count it among these parts alone.
        self._shifts = np.zeros(len(column.parts), np.int64)
        self._shifts[part_numbers] = self._stored.starts[:-1] - column.starts[part_numbers]
        self._plan: ReadPlan | None
        self._plan, self.held_bytes = (
            (twin._plan, 0) if twin else _plan_references(references.table, plan)
        )
        shared = twin.references if twin else None
        self.references: FixedReader = FixedReader(references, self._plan, open_files, shared)

        self.remote: RemoteRows | None = None
        if self._objects and not self._files.any():
            self.remote = RemoteRows(indexes, self._elements, plan.fetch_bytes if plan else 0)
        self._cache: RowCache | None = None
        self._kept_ahead: KeptRemoteRows | None = None
        if not self._objects:
            self.route = route_of(self._stored, references.table, self._plan)
        elif plan and column.name in plan.streamed and self.remote:
            self.route = Route.STREAMED
        else:
            if plan and (
                self.remote or (column.name in plan.kept and not self._index.rows_are_files)
            ):
                self._open_cache_of_known_size(part_numbers, plan)
            elif plan:
                self._cache = self._open_cache(view, plan)
            self.route = Route.KEPT if self._cache else Route.DIRECT

    def lacks_bytes(self, queue: FetchQueue) -> bool:
        if self._kept_ahead:
            return bool(self._kept_ahead.lacking(queue).any())
        return self.remote is not None

    def fetch_ahead(self, rows: Array, fetches: RowFetches) -> FetchedRows | None:
        """What a request or a block must then hold for this reader."""
        if self._kept_ahead:
            self._kept_ahead.fetch_ahead(self._own_rows(rows), fetches)
        elif self.remote:
            return fetches.want(self.remote, self._own_rows(rows))
        return None

    def byte_rows(self, program: Program, request: Request, rows: Array) -> ByteRows:
        """The bytes of `rows`, once `program` has run."""
        own = Request(self._own_rows(rows), rows, request.stopping, request.attempt)
        if self._kept_ahead:
            self._kept_ahead.keep_arrivals(program)
        elif self.remote and request.fetched is not None:
            holders = request.blocks if self.route is Route.STREAMED else [request.fetched]
            program.run()  # It waits for the fetches.
            return self.remote.find(program, own.ids, [holder[self] for holder in holders])
        if self._cache is None:
            return self._locate(program, own)
        elements = np.add.outer(own.ids * self._elements, np.arange(self._elements))
        found, is_kept = self._cache.look_up(elements.ravel())
        if len(missing := np.flatnonzero(~is_kept.reshape(elements.shape).all(axis=1))):
            located = self._locate(program, replace(own, ids=own.ids[missing]))
            with program.in_python(Meter.READ):
                self._cache.keep(elements[missing].ravel(), located)
            found.put(np.arange(len(found)).reshape(elements.shape)[missing].ravel(), located)
        return found

    def values(
        self, program: Program, request: Request, rows: Array
    ) -> tuple[Array, dict[int, DataError]]:
        """The Python objects at `rows`, and the errors of the rows that failed."""
        found = self.byte_rows(program, request, rows)
        with program.in_python(Meter.READ):
            values = found.to_objects(self._index.to_value)
            errors = {int(rows[k // self._elements]): error for k, error in found.failures()}
        return values.reshape(len(rows), *self._column.row_shape), errors

    def _own_rows(self, rows: Array) -> Array:
        own: Array = rows + self._shifts[self._column.part_of(rows)]
        return own

    def _read_references(self, program: Program, request: Request, found: ByteRows) -> Array:
        """Queue reading them, as a row of bytes each. Where that fails, it fails `found`."""
        ((name, field),) = self.references.view.fields.items()
        references = np.zeros((len(request.ids), *field.shape), np.uint8)
        if len(references):
            read = self.references.read(program, request, {name: SampleAddresses.of(references)})
            read.add_last_checks(program)

            def pass_on_faults() -> None:
                for row, _, _, cause in read.causes():
                    for element in range(row * self._elements, (row + 1) * self._elements):
                        found.fail(element, DataError(cause))

            program.add_check(pass_on_faults)
        found.records.keep(references)
        return references.reshape(-1, field.shape[-1])

    def _locate(self, program: Program, request: Request) -> ByteRows:
        if self.remote:
            return self.remote.fetch_now(program, request)
        found = ByteRows(len(request.ids) * self._elements)
        references, records = self._read_references(program, request, found), found.records
        if not self._objects:
            records["address"][:] = entry_addresses(references, np.arange(len(found)))
            records["size"][:] = references.shape[1]
            return found
        records["files"][:] = self._files[self._stored.part_of(request.ids)].repeat(self._elements)
        records.keep(self._open_files)
        if self._index.locate:
            self._index.locate(program, references, records)
            return found
        with program.in_python(Meter.READ):
            extents = references.view(EXTENT).ravel()
            for member in ("object", "offset", "size"):
                records[member][records["size"] >= 0] = extents[member][records["size"] >= 0]
        return found

    def _open_cache_of_known_size(self, part_numbers: Sequence[int], plan: ReadPlan) -> None:
        """Room for the rows that the plan keeps, or else for all if they fit its spare bytes."""
        column = self._column
        sizes = np.concatenate([column.parts[k].row_sizes for k in part_numbers])
        wanted, entries = np.ones(len(sizes), bool), len(sizes) * self._elements
        if ranges := plan.kept.get(column.name):
            rows = np.concatenate([np.arange(*column.starts[k : k + 2]) for k in part_numbers])
            wanted = ranges.first.searchsorted(rows, "right") > ranges.end.searchsorted(
                rows, "right"
            )
        elif (nbytes := int(sizes.sum()) + RowCache.index_bytes(entries)) <= plan.spare_bytes:
            self.held_bytes += nbytes
        else:
            return
        self._cache = self._new_cache(entries, int(sizes.sum()), plan)
        if self.remote:
            self._kept_ahead = KeptRemoteRows(self.remote, self._cache, sizes, wanted)

    def _open_cache(self, view: View, plan: ReadPlan) -> RowCache | None:
        """Room for the rows in use, if they seem to fit the plan's spare bytes."""
        count = int(self._stored.starts[-1])
        # Checking that a file has not changed costs as much as reading it from the page cache.
        room = plan.spare_bytes - self.held_bytes - RowCache.index_bytes(count * self._elements)
        # An archive's members are left to that cache too, so that decoded images get the room.
        if self._index.rows_are_files or self._index.in_archive or room <= 0:
            return None
        rows, program = np.arange(0, count, count // _MEASURED_ROWS + 1), Program()
        measured = self._locate(program, Request(rows, rows))
        program.run()
        most_used = len(view.samples) * max(layout.which.size for layout in view.layouts.values())
        estimate = min(count, most_used) * measured.sizes().sum() / len(rows)
        if estimate > room:
            return None
        capacity = min(int(estimate * _HEADROOM) + _MEASURED_ROWS, room)
        self.held_bytes += capacity + RowCache.index_bytes(count * self._elements)
        return self._new_cache(count * self._elements, capacity, plan)

    def _new_cache(self, entries: int, capacity: int, plan: ReadPlan) -> RowCache:
        """Each rank fetches whole runs of remote rows, whose copies would fill a shared cache."""
        shared, sharing = None, plan.sharing
        if sharing and not self.remote:
            ways = [
                (x.objects, x.locate, x.member, reading_of(x.references, bool(x.references.index)))
                for x in self._indexes
            ]
            if key := sharing.key(repr(self._column.name), ways, Keys()):
                shared = sharing.memory(key, RowCache.sizes(entries, capacity))
        return RowCache(*shared or RowCache.allocate(entries, capacity))


def _view_of_references(table: Table, column: Column, indexes: Sequence[RowIndex]) -> View:
    """A view whose one field is the bytes of each row's reference."""
    places = [range(x.references.dtype.itemsize)[x.member] for x in indexes]
    stored = tuple(StoredMember(place.start, _BYTE) for place in places)
    member = Member(column.name, column, _BYTE, stored, (len(places[0]),))
    own_table = Table((), (column,), table.open_reader, may_map=table.may_map)
    return View.of(own_table, {column.name: member})


def _plan_references(table: Table, plan: ReadPlan | None) -> tuple[ReadPlan | None, int]:
    """A plan that maps the references, or keeps them if there is room, and the bytes it takes."""
    (column,) = table.columns
    if plan is None or column.in_memory:
        return None, 0
    nbytes = int(column.row_bytes @ column.shapes[:, 0]) + _GROUP_BYTES * len(column.group_starts)
    if nbytes > plan.spare_bytes or route_of(column, table, ReadPlan({})) is Route.MAPPED:
        return ReadPlan({}), 0
    return ReadPlan({column.name: Ranges(column.starts[:1], column.starts[-1:])}), nbytes
