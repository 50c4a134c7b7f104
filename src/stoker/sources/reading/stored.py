"""Reads a view of arrays and files, in kernels."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.rows import Rows
from stoker.prefetch.ring import Ring
from stoker.sources.model.view import ORIGIN, Layout, View
from stoker.sources.reading import records
from stoker.sources.reading.assembly import assemble, read_objects, rows_needed, samples_using
from stoker.sources.reading.boxes import copy_box
from stoker.sources.reading.files import OpenFiles
from stoker.sources.reading.gather import TapCopier, copy_rows, copy_taps, find_addresses
from stoker.sources.reading.groups import Groups
from stoker.sources.reading.reader import Reader, Reading, Request
from stoker.sources.reading.residency import Residency
from stoker.sources.reading.rooms import Room, Scratch, allocate
from stoker.sources.reading.shelves import Shelf
from stoker.sources.reading.stored_reading import Housed, StoredReading
from stoker.sources.reading.strands import strands_of
from stoker.sources.reading.supply import Route, Supply, route_of
from stoker.sources.reading.tables import PartTable, scratch_capacity

_WARM_UP_BYTES = 4 << 20


class _Route(NamedTuple):
    """How one field is gathered: each tap with the index of its supply."""

    taps: list[tuple[TapCopier, int]]
    nbytes: int
    records: dict[int, Array]  # Those of all the taps of each supply.


class StoredReader(Reader):
    def __init__(
        self, view: View, residency: Residency | None = None, groups: Groups | None = None
    ) -> None:
        """Without a `residency`, nothing is kept or held open between reads."""
        self.view = view
        self._supplies = self._plan_supplies(residency)
        self._objects = {name: x for name, x in view.layouts.items() if x.dtype.hasobject}
        self._routes = {
            name: self._plan_route(layout)
            for name, layout in view.layouts.items()
            if name not in self._objects
        }
        self.in_place = frozenset(filter(self._lies_in_place, self._routes))
        self.runs_python = bool(self._objects)
        self._blank = np.zeros(
            max((self._routes[n].nbytes for n in self.in_place), default=0), "u1"
        )
        self._direct = [supply for supply in self._supplies if supply.route is Route.DIRECT]
        foreign = any(supply.table.foreign.any() for supply in self._supplies)
        self.is_quick_to_queue = not (self._objects or self._direct or foreign)

        columns = [supply.strand.column for supply in self._supplies]
        self._capacity = max(map(scratch_capacity, columns), default=0)
        self._scratch = Ring(functools.partial(Scratch, self._capacity), 0)
        self._direct_room = Ring(functools.partial(allocate, 0), 0)
        if groups:
            self._window = Ring(functools.partial(allocate, groups.cohort_bytes), groups.cohorts)
        # A contiguous file that is gathered in place never needs this kernel.
        simple = len(self.in_place) == len(self._routes) and not any(
            supply.table.needs_box_copies for supply in self._supplies
        )
        self._copy_box = 0 if simple else copy_box.address

    def prepare(self, reads: int, samples: int) -> None:
        self._scratch = Ring(functools.partial(Scratch, self._capacity), reads)
        self._direct_room = Ring(functools.partial(allocate, self._direct_bytes(samples)), reads)
        for supply in self._supplies:
            supply.compile()
        kernels = [find_addresses, copy_rows] if self.in_place else []
        for kernel in kernels + [copy_taps] * (len(self.in_place) < len(self._routes)):
            _ = kernel.address

    def scratch_bytes(self, samples: int) -> int:
        words = 4 + len(self._supplies) + len(self.in_place)
        return 2 * self._capacity + self._direct_bytes(samples) + 8 * words * samples

    def shelve(self, ids: Array, keys: Array, sizes: list[int]) -> list[Callable[[], Housed]]:
        rows, origins = self.view.samples.rows(ids), self.view.samples.origins(ids, keys)
        bays = np.arange(len(sizes)).repeat(sizes)
        streamed = (supply for supply in self._supplies if supply.route is Route.STREAMED)
        shelves = {supply: supply.shelve(rows, origins, bays) for supply in streamed}

        def house(bay: int, first_slot: int) -> Housed:
            room = Room(self._window.lease())
            return Housed({key: x.bay(bay, first_slot, room) for key, x in shelves.items()})

        first_slots = itertools.accumulate(sizes[:-1], initial=0)
        return [functools.partial(house, *place) for place in enumerate(first_slots)]

    def warm_ups(self, cohort: Housed, stopping: Array) -> Iterator[tuple[Program, object]]:
        for supply, shelf in cohort.shelves.items():
            regions = range(0) if shelf.has_foreign else range(shelf.own.start, shelf.own.stop)
            step = max(len(regions) * _WARM_UP_BYTES // shelf.nbytes, 1)
            for first in range(0, len(regions), step):
                piece = regions[first : first + step]
                program, rows = Program(), shelf.regions["first_row"][piece.start : piece.stop]
                reading = self._begin(program, rows.copy(), None, stopping)
                where = shelf.regions.ctypes.data + np.array(piece) * records.REGION_BYTES
                supply.add_warm_up(program, reading.job, where)
                yield program, (reading, shelf)

    def read(self, program: Program, request: Request, targets: Mapping[str, Rows]) -> Reading:
        view, count = self.view, len(request.ids)
        # The reading has its own copies of all that `repeat` overwrites.
        rows = view.samples.rows(request.ids).copy()
        origins = view.samples.origins(request.ids, request.keys)
        reading = self._begin(program, rows, origins, request.stopping)
        job = reading.job
        if self._direct:
            room, in_turn = Room(self._direct_room.lease()), (rows * 0, np.arange(count))
        for supply, where in zip(self._supplies, reading.where, strict=True):
            if supply.route is Route.STREAMED:
                shelves, places = reading.add_streamed(supply, request)
            else:
                shelves = [supply.shelf or supply.shelve(rows, origins, in_turn[0]).bay(0, 0, room)]
                places = (np.array([shelves[0].address]), *((0, 0) if supply.shelf else in_turn))
                reading.shelves += shelves
            supply.add_to(program, job, where, rows, shelves, places)

        for name, route in self._routes.items():
            if name in self.in_place:
                self._add_in_place(program, reading, name, targets.get(name))
            else:
                target = targets[name]
                for supply_index, taps in route.records.items():
                    copying = (reading.where[supply_index], taps, len(taps))
                    program.add(Meter.READ, copy_taps, job, *copying, target.base, target.offsets)
        if origins is not None:
            addresses = origins.ctypes.data + np.arange(count) * origins.strides[0]
            target = targets[ORIGIN]
            arguments = (count, addresses, origins.strides[0], target.base, target.offsets)
            program.add(Meter.READ, copy_rows, *arguments)
        if self._objects:
            with program.in_python(Meter.READ):
                self._read_objects(reading, origins, targets)
        return reading

    def _begin(
        self, program: Program, rows: Array, origins: Array | None, stopping: Array
    ) -> StoredReading:
        tools = (self._supplies, self._scratch.lease(), self._copy_box)
        return StoredReading(self, *tools, program, rows, origins, stopping)

    def _plan_supplies(self, residency: Residency | None) -> list[Supply]:
        view = self.view
        files = OpenFiles(view.store.files if residency else ())
        supplies: list[Supply] = []
        for strand in strands_of(view):
            column = strand.column
            route = route_of(column, view.store, residency)
            if same := next((s for s in supplies if s.strand.column is column), None):
                supplies.append(Supply(strand, route, same.table, same.shelf))
                continue
            table, shelf = PartTable(column, files, patched=bool(view.patch)), None
            if route in (Route.MEMORY, Route.MAPPED):
                shelf = Shelf.in_place(column, files)
            elif residency and route is Route.KEPT:
                shelf = Shelf.for_rows(table, residency.kept[column], allocate)
            supplies.append(Supply(strand, route, table, shelf))
        return supplies

    def _plan_route(self, layout: Layout) -> _Route:
        taps = []
        for tap in layout.taps():
            covering = (
                index
                for index, supply in enumerate(self._supplies)
                if supply.strand.covers(tap.member.column, tap.offset)
                and bool(supply.strand.patch) == layout.patched
            )
            taps.append((TapCopier(layout, tap, len(self.view.patch)), next(covering)))
        by_supply = {
            index: np.stack([copier.record for copier, other in taps if other == index])
            for index in {index for _, index in taps}
        }
        return _Route(taps, layout.field.nbytes, by_supply)

    def _lies_in_place(self, name: str) -> bool:
        (copier, supply_index), *others = self._routes[name].taps
        member = copier.tap.member
        fills_row = not member.column.row_shape or all(
            part.row_bytes == self._routes[name].nbytes for part in member.column.parts
        )
        one_row = not others and copier.tap.rows == 1 and not self.view.layouts[name].patched
        dense = fills_row and self._supplies[supply_index].has_dense_rows
        return one_row and dense and copier.is_verbatim

    def _direct_bytes(self, samples: int) -> int:
        return sum(samples * s.strand.span * s.strand.row_bytes + 64 for s in self._direct)

    def _add_in_place(
        self, program: Program, reading: StoredReading, name: str, target: Rows | None
    ) -> None:
        route, count = self._routes[name], len(reading.rows)
        copier, supply_index = route.taps[0]
        member, addresses = copier.tap.member, np.empty(count, np.int64)
        place = (copier.tap.offset, member.picks[0].offset, 1 + len(member.column.row_shape))
        where = reading.where[supply_index]
        program.add(Meter.READ, find_addresses, reading.job, where, addresses, *place, self._blank)
        if target is None:
            reading.in_place[name] = Rows(0, addresses)
        else:
            arguments = (count, addresses, route.nbytes, target.base, target.offsets)
            program.add(Meter.READ, copy_rows, *arguments)

    def _read_objects(
        self, reading: StoredReading, origins: Array | None, targets: Mapping[str, Rows]
    ) -> None:
        rows = rows_needed(list(self._objects.values()), reading.rows)
        columns = {member.column for x in self._objects.values() for member in x.members}
        found = {column: read_objects(column, rows) for column in columns}
        values = {column: objects for column, (objects, _) in found.items()}
        for name, layout in self._objects.items():
            target = targets[name].as_array(layout.field, len(reading.rows))
            assemble(layout, target, reading.rows, origins, rows, values)
            for member in layout.members:
                for row, cause in found[member.column][1].items():
                    error = self.fault(row, name, str(cause))
                    reading.fail(samples_using(row, layout, reading.rows), error)
