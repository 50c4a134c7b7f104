"""Shelves: regions of one column in memory, with the tasks that fill them on first use."""

import copy
import threading
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.model.storage import Column, FilePart, ForeignPart, MemoryPart
from stoker.sources.reading.files import OpenFiles
from stoker.sources.reading.records import (
    BY_SLOT,
    FOREIGN,
    PENDING,
    READY,
    REGION,
    TASK,
)
from stoker.sources.reading.tables import PartTable

# About what the records of one region take. Smaller gaps are cheaper to hold than to skip.
REGION_OVERHEAD = 256
TASK_OVERHEAD = 64

Allocate = Callable[[int], Array]


class Ranges(NamedTuple):
    """Runs of rows."""

    first: Array
    end: Array

    def merged(self, gap: int) -> "Ranges":
        """Sorted and disjoint, with gaps of up to `gap` rows filled in."""
        order = self.first.argsort(kind="stable")
        first, reach = self.first[order], np.maximum.accumulate(self.end[order])
        apart = first[1:] > reach[:-1] + gap
        return Ranges(first[np.append(True, apart)], reach[np.append(apart, True)])

    def touches(self, others: "Ranges") -> Array:
        """Which share a row with `others`, which are sorted, disjoint and reach as far."""
        shares: Array = others.first[others.end.searchsorted(self.first, side="right")] < self.end
        return shares

    def cut_at(self, starts: Array) -> tuple["Ranges", Array]:
        """The pieces between neighbouring `starts`, and the number of pieces in each range."""
        low = starts.searchsorted(self.first, side="right") - 1
        counts = starts.searchsorted(self.end) - low
        piece = low.repeat(counts) + ramps(counts)
        first = np.maximum(self.first.repeat(counts), starts[piece])
        return Ranges(first, np.minimum(self.end.repeat(counts), starts[piece + 1])), counts


def gap_rows(column: Column) -> int:
    return REGION_OVERHEAD // int(column.row_bytes.max())


def ramps(counts: Array) -> Array:
    """`arange(n)` for each n in `counts`, joined."""
    ends = counts.cumsum()
    joined: Array = np.arange(ends[-1]) - (ends - counts).repeat(counts)
    return joined


class Shelf:
    def __init__(self, column: Column, ranges: Ranges) -> None:
        """Regions of whole rows, none spanning two parts, that do not lie anywhere yet."""
        self.column = column
        self.regions = np.zeros(len(ranges.first), REGION)
        self.tasks = np.zeros(0, TASK)
        self.errors: dict[int, DataError] = {}
        self.has_foreign = False
        # The regions that this shelf's own memory holds, and its size.
        self.own, self.nbytes, self._memory = slice(0, 0), 0, np.zeros(0, np.uint8)
        self._parts = column.part_of(ranges.first)
        self._boxes = np.zeros((len(self._parts), 3, column.shapes.shape[1]), np.int64)
        self._boxes[:, 0, 0] = ranges.first - column.starts[self._parts]
        self._boxes[:, 1] = column.shapes[self._parts]
        self._boxes[:, 1, 0] = ranges.end - ranges.first
        self.regions["first_row"], self.regions["end_row"] = ranges
        self.regions["part"] = self._parts
        self.regions["box"] = _addresses(self._boxes, np.arange(len(self._parts)))
        self._foreign_lock = threading.Lock()

    @classmethod
    def in_place(cls, column: Column, files: OpenFiles) -> "Shelf":
        """A column that lies in arrays or mappable files already."""
        addresses, strides, rows = [], [], []
        for part in column.parts:
            if isinstance(part, MemoryPart):
                addresses.append(np.array([part.array.ctypes.data]))
                strides.append(part.array.strides)
                rows.append(part.shape[0])
            elif isinstance(part, FilePart):
                addresses.append(files.map(part.file) + part.chunks[:, 0])
                strides.append(part.strides)
                rows.append(part.chunk[0])
        starts = column.cut(rows)
        shelf = cls(column, Ranges(starts[:-1], starts[1:]))
        shelf._boxes[:, 2] = np.array(strides)[shelf._parts]
        shelf.regions["address"] = np.concatenate(addresses)
        shelf.regions["state"] = READY
        shelf._index_by_row()
        return shelf

    @classmethod
    def for_rows(cls, table: PartTable, ranges: Ranges, allocate: Allocate) -> "Shelf":
        """Sorted, disjoint `ranges`, found by row."""
        shelf = cls(table.column, ranges.cut_at(table.column.group_starts)[0])
        shelf._prepare(table, np.zeros(len(shelf.regions), np.int64))
        shelf._index_by_row()
        return shelf.bay(0, 0, allocate)

    @classmethod
    def for_samples(
        cls,
        table: PartTable,
        ranges: Ranges,
        origins: Array | None,
        patch: tuple[int, ...],
        bays: Array,
    ) -> "Shelf":
        """One of `ranges` for each sample, found by slot; with `origins`, only their patches.

        `bays` holds each sample's bay, and never falls. Bays share nothing but their planning.
        """
        column = table.column
        if origins is None:
            gap = gap_rows(column)
            pitch = int(column.starts[-1]) + gap + 1
            apart = Ranges(ranges.first + bays * pitch, ranges.end + bays * pitch)
            merged = apart.merged(gap)
            bays, first = np.divmod(merged.first, pitch)
            pieces, counts = Ranges(first, merged.end - bays * pitch).cut_at(column.group_starts)
            bays = bays.repeat(counts)
            if column.is_costly and gap:  # A gap may hold whole row groups, which others decode.
                used = Ranges(*(x + bays * pitch for x in pieces)).touches(apart.merged(0))
                pieces, bays = Ranges(*(x[used] for x in pieces)), bays[used]
            shelf = cls(column, pieces)
            lookup = (pieces.end + bays * pitch).searchsorted(apart.first, side="right")
        else:
            pieces, counts = ranges.cut_at(column.group_starts)
            shelf, bays = cls(column, pieces), bays.repeat(counts)
            shelf._boxes[:, 0, -len(patch) :] = origins.repeat(counts, axis=0)
            shelf._boxes[:, 1, -len(patch) :] = patch
            lookup = counts.cumsum() - counts
        shelf._prepare(table, bays)
        shelf._index(lookup, BY_SLOT)
        return shelf

    def bay(self, number: int, first_slot: int, allocate: Allocate) -> "Shelf":
        """Give a bay its memory, once. The result counts slots from `first_slot`."""
        bay = copy.copy(self)
        bay.own = own = slice(*self._bay_starts[number : number + 2])
        bay.nbytes = self._bay_offsets[number + 1] - self._bay_offsets[number]
        bay._memory = allocate(bay.nbytes)
        self.regions["address"][own] += bay._memory.ctypes.data - self._bay_offsets[number]
        regions, lookup, shift = self._record
        bay._record = array("q", (regions, lookup + 8 * first_slot, shift))
        return bay

    @property
    def address(self) -> int:
        return self._record.buffer_info()[0]

    def index_of(self, region_address: int) -> int | None:
        index = (region_address - self.regions.ctypes.data) // REGION.itemsize
        return index if 0 <= index < len(self.regions) else None

    def fill_foreign(self, addresses: Array, end_rows: Array) -> None:
        """Read, in Python, the foreign regions from each of `addresses` up to its end row."""
        index = (addresses - self.regions.ctypes.data) // REGION.itemsize
        ours = (index >= self.own.start) & (index < self.own.stop)
        index, end_rows, wanted = index[ours], end_rows[ours], [np.zeros(0, np.int64)]
        while len(index):
            wanted.append(index)
            more = self.regions["end_row"][index] < end_rows
            index, end_rows = index[more] + 1, end_rows[more]
        with self._foreign_lock:
            regions = np.unique(np.concatenate(wanted))
            regions = regions[self.regions["state"][regions] == PENDING]
            for number in np.unique(self._parts[regions]):
                if isinstance(part := self.column.parts[number], ForeignPart):
                    self._read_foreign(part, regions[self._parts[regions] == number])

    def _read_foreign(self, part: ForeignPart, regions: Array) -> None:
        corners = self._boxes[regions, :2].cumsum(axis=1).tolist()
        boxes = [tuple(map(slice, low, high)) for low, high in corners]
        for region, values in zip(regions.tolist(), part.read(boxes), strict=True):
            if isinstance(values, DataError):
                self.errors[region] = values
            else:
                offset = self.regions["address"][region] - self._memory.ctypes.data
                np.ndarray(values.shape, part.dtype, self._memory, offset)[...] = values
            self.regions["state"][region] = FOREIGN if region in self.errors else READY

    def _prepare(self, table: PartTable, bays: Array) -> None:
        extents, strides = self._boxes[:, 1], self._boxes[:, 2]
        sizes = table.itemsizes[self._parts]
        for axis in reversed(range(extents.shape[1])):
            strides[:, axis] = sizes
            sizes = sizes * extents[:, axis]
        offsets = np.append(0, sizes.cumsum())
        starts = bays.searchsorted(np.arange(bays[-1] + 2))
        self._bay_starts, self._bay_offsets = starts.tolist(), offsets[starts].tolist()
        self.regions["address"] = offsets[:-1]
        self._table = table
        self.has_foreign = bool(table.foreign.any())
        self._assign_tasks(table, bays)

    def _assign_tasks(self, table: PartTable, bays: Array) -> None:
        """One task for each encoded chunk, whichever regions of a bay need it; else one a use."""
        sides, origins = table.chunk_shapes[self._parts], self._boxes[:, 0]
        low = origins // sides
        across = (origins + self._boxes[:, 1] - 1) // sides - low + 1
        counts = across.prod(axis=1) * ~table.foreign[self._parts]
        region = np.arange(len(counts)).repeat(counts)
        if not len(region):
            return
        part, rest = self._parts[region], ramps(counts)
        chunk, stride = np.zeros_like(rest), 1
        for axis in reversed(range(low.shape[1])):
            if axis == 0 or table.grids[:, axis].max() > 1:
                rest, step = np.divmod(rest, across[region, axis])
                chunk += (low[region, axis] + step) * stride
                stride = stride * table.grids[part, axis]

        number = table.first_chunks[part] + chunk
        in_bay = number + bays[region] * table.first_chunks[-1]
        order = in_bay.argsort(kind="stable")
        encoded = table.encoded[number[order]]
        starts_task = np.append(True, np.diff(in_bay[order]) != 0) | ~encoded
        firsts = np.flatnonzero(starts_task)
        self._uses = _addresses(self.regions, region[order])
        self.tasks = tasks = np.zeros(len(firsts), TASK)
        tasks["kernel"] = np.where(encoded[firsts], table.decode_kernel, table.read_kernel)
        tasks["part"] = _addresses(table.records, part[order[firsts]])
        tasks["chunk"] = chunk[order[firsts]]
        tasks["uses"] = _addresses(self._uses, firsts)
        tasks["use_count"] = np.append(firsts[1:], len(order)) - firsts
        self._needs = np.empty_like(order)
        self._needs[order] = _addresses(tasks, starts_task.cumsum() - 1)
        self.regions["needs"] = _addresses(self._needs, counts.cumsum() - counts)
        self.regions["need_count"] = counts

    def _index_by_row(self) -> None:
        rows = int(self.column.starts[-1])
        shift = max((rows // (4 * len(self.regions))).bit_length() - 1, 0)
        ends = np.ascontiguousarray(self.regions["end_row"])
        self._index(ends.searchsorted(np.arange(0, rows, 1 << shift), side="right"), shift)

    def _index(self, lookup: Array, shift: int) -> None:
        self._lookup = lookup
        self._record = array("q", (self.regions.ctypes.data, lookup.ctypes.data, shift))


def _addresses(entries: Array, indices: Array) -> Array:
    found: Array = indices * entries.strides[0] + entries.ctypes.data
    return found
