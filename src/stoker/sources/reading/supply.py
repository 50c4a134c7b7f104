"""The ways in which a strand's rows reach memory."""

import enum
from typing import TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.sources.model.storage import Column, FilePart, MemoryPart, Store
from stoker.sources.reading import mapped
from stoker.sources.reading.fetch import CAN_ANNOUNCE, announce_reads
from stoker.sources.reading.files import MAX_MAPPED_FILES
from stoker.sources.reading.guard import CAN_GUARD, claim_signal, our_action
from stoker.sources.reading.residency import Residency
from stoker.sources.reading.shelves import Ranges, Shelf
from stoker.sources.reading.stock import locate, stock
from stoker.sources.reading.strands import Strand
from stoker.sources.reading.tables import PartTable

# The addresses of shelves and, unless one lasting shelf has all rows, each sample's shelf and slot.
Places: TypeAlias = tuple[int | Array, ...]


class Route(enum.Enum):
    MEMORY = "gathered from memory"
    KEPT = "read once, then kept in memory"
    STREAMED = "streamed through the shuffle window"
    MAPPED = "gathered from the mapped file"
    DIRECT = "read from the file for each batch"


def route_of(column: Column, store: Store, residency: Residency | None) -> Route:
    """Without a residency, nothing outlasts one read."""
    if column.in_memory:
        return Route.MEMORY
    if residency is None:
        return Route.DIRECT
    if column in residency.kept:
        return Route.KEPT
    if any(strand.column is column for strand in residency.streamed):
        return Route.STREAMED
    mappable = all(isinstance(part, FilePart) and part.is_mappable for part in column.parts)
    if mappable and store.may_map and len(store.files) <= MAX_MAPPED_FILES:
        return Route.MAPPED
    return Route.DIRECT


class Supply:
    """Queues the steps that make one strand ready for a job. `shelf` is its lasting one, if any."""

    def __init__(self, strand: Strand, route: Route, table: PartTable, shelf: Shelf | None) -> None:
        self.strand, self.route, self.table, self.shelf = strand, route, table, shelf
        column = strand.column
        # Kept regions hold whole rows; the others are cut to their patch already.
        patch = strand.patch if route is Route.KEPT else ()
        self._patch = np.array([len(patch), *patch], np.int64)
        self._meter = Meter.DECODE if column.is_costly else Meter.READ
        self._announces = route is Route.DIRECT and CAN_ANNOUNCE and not column.is_costly
        self.has_dense_rows = route not in (Route.MEMORY, Route.MAPPED) or all(
            isinstance(part, MemoryPart | FilePart) and part.has_dense_rows for part in column.parts
        )
        self._action = our_action() if route is Route.MAPPED and CAN_GUARD else None
        self._read_ahead_bytes = 0
        if route is Route.MAPPED and self.has_dense_rows and not strand.patch:
            self._read_ahead_bytes = mapped.read_ahead_bytes(
                int(column.row_bytes @ column.shapes[:, 0])
            )

    def compile(self) -> None:
        kernels = [locate] if self.route in (Route.MEMORY, Route.MAPPED) else [locate, stock]
        kernels += [mapped.check_sizes] * (self.route is Route.MAPPED)
        kernels += [claim_signal] * (self._action is not None)
        kernels += [mapped.read_ahead] * bool(self._read_ahead_bytes)
        for kernel in kernels + [announce_reads] * self._announces:
            _ = kernel.address

    def shelve(self, first_rows: Array, origins: Array | None, bays: Array) -> Shelf:
        strand = self.strand
        ranges = Ranges(first_rows + strand.offset, first_rows + strand.offset + strand.span)
        origins = origins if strand.patch else None
        return Shelf.for_samples(self.table, ranges, origins, strand.patch, bays)

    def add_to(
        self,
        program: Program,
        job: int,
        where: Array,
        first_rows: Array,
        shelves: list[Shelf],
        places: Places,
    ) -> None:
        """Have `where` hold each sample's first region, with its rows ready or its fault known."""
        strand, where_at = self.strand, where.ctypes.data
        program.add(Meter.READ, locate, job, where_at, strand.offset, *places)
        if self.route is Route.MAPPED:
            if self._action is not None:
                program.add(Meter.READ, claim_signal, self._action)
            else:
                self.add_size_check(program, job, where)
            if self._read_ahead_bytes:
                rank, block = strand.column.shapes.shape[1], self._read_ahead_bytes
                arguments = (job, where_at, strand.offset, strand.span, rank, block)
                program.add(Meter.READ, mapped.read_ahead, *arguments)
        elif self.route is not Route.MEMORY:
            if self._announces:
                program.add(Meter.READ, announce_reads, shelves[0].tasks, len(shelves[0].tasks))
            if shelves[0].has_foreign:
                with program.in_python(Meter.DECODE):
                    for shelf in shelves:
                        shelf.fill_foreign(where, first_rows + strand.offset + strand.span)
            program.add(self._meter, stock, job, where_at, strand.offset, strand.span, self._patch)

    def add_size_check(self, program: Program, job: int, where: Array) -> None:
        parts, end = self.table.records, self.strand.offset + self.strand.span
        states = np.empty(len(parts), np.int64)
        program.add(Meter.READ, mapped.check_sizes, job, where, end, parts, len(parts), states)

    def add_warm_up(self, program: Program, job: int, where: Array) -> None:
        """Fill the regions in `where`, for a job whose rows are their first ones."""
        program.add(self._meter, stock, job, where, 0, 1, self._patch)
