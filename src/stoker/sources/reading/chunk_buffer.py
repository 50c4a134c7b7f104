"""The memory into which a column's chunks are decoded."""

import threading

import numpy as np

from stoker.devices.host import aligned_empty
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.open_files import OpenFiles
from stoker.native.records import Record, address, entry_addresses, entry_indices
from stoker.sources.model.columns import Column
from stoker.sources.model.ranges import Ranges, ramps
from stoker.sources.reading.column_info import ColumnInfo
from stoker.sources.reading.load_plan import plan_loads
from stoker.sources.reading.structs import BUFFER, DONE, LOAD, PENDING, READY, REGION, REGION_AXIS

# About what the records of one region take. A smaller gap is cheaper to hold than to skip.
_REGION_BYTES = 256


def allocate(nbytes: int) -> Array:
    return aligned_empty((nbytes,), np.dtype(np.uint8))


class ChunkBuffer:
    """Rows of one column in memory, as regions that are each filled on first use.

    A region is a box of one part, within one row group. Its loads, one for each chunk under it, say
    how it is filled. The constructor only lists the regions; use one of the three class methods.
    """

    def __init__(self, info: ColumnInfo, ranges: Ranges) -> None:
        self.info, column = info, info.column
        self.parts = column.part_of(ranges.first)
        self.axes = axes = np.zeros((len(self.parts), column.shapes.shape[1]), REGION_AXIS)
        axes["origin"][:, 0] = ranges.first - column.starts[self.parts]
        axes["length"] = column.shapes[self.parts]
        axes["length"][:, 0] = ranges.end - ranges.first
        self.regions = regions = Record(REGION, len(self.parts))
        regions["first_row"][:], regions["end_row"][:] = ranges
        regions["part"][:] = self.parts
        regions.point("axes", axes, np.arange(len(self.parts)))
        # The regions that `memory` holds, and their loads.
        self.own, self.own_loads, self.memory = range(0), range(0), np.zeros(0, np.uint8)
        # For the parts that the fallback reads: a lock around it, and its errors by region.
        self.lock, self.errors = threading.Lock(), dict[int, DataError]()
        self.fetch_errors: dict[int, DataError] = {}  # By load.
        # If ranks share `memory`: the claim on each load, and on each region that Python fills.
        self.load_claims: Array | None = None
        self.region_claims: Array | None = None

    @classmethod
    def over_stored_bytes(cls, info: ColumnInfo, open_files: OpenFiles) -> "ChunkBuffer":
        """A column that lies in arrays or mappable files already, and so needs no loads."""
        places = [part.chunk_addresses(open_files) for part in info.column.parts]
        addresses, chunk_rows, strides = zip(*places, strict=True)
        starts = info.column.cut(chunk_rows)
        buffer = cls(info, Ranges(starts[:-1], starts[1:]))
        buffer.axes["stride"] = np.array(strides)[buffer.parts]
        buffer.regions["address"][:] = np.concatenate(addresses)
        buffer.regions["state"][:] = READY
        buffer.own = range(len(buffer.regions))
        buffer._look_up_by_row()
        return buffer

    @classmethod
    def for_rows(cls, info: ColumnInfo, ranges: Ranges) -> "ChunkBuffer":
        """Sorted, disjoint `ranges` that are kept for good, as one block that has no memory yet."""
        buffer = cls(info, ranges.cut_at(info.column.group_starts)[0])
        buffer._lay_out(np.zeros(len(buffer.regions), np.int64))
        buffer._look_up_by_row()
        return buffer

    @classmethod
    def for_samples(
        cls,
        info: ColumnInfo,
        ranges: Ranges,
        origins: Array | None,
        patch: tuple[int, ...],
        sizes: list[int],
    ) -> "ChunkBuffer":
        """One of `ranges` for each sample, or with `origins` only its patch, as yet without memory.

        The samples are those of blocks of these `sizes`. Blocks share nothing: they are only
        planned together because that is cheaper.
        """
        column, firsts = info.column, np.cumsum([0, *sizes[:-1]])
        if origins is None:
            gap = _REGION_BYTES // int(column.row_bytes.max())
            ranges, leaders = _join_neighbours(column, ranges, firsts, gap)
            block_of = firsts.searchsorted(leaders, side="right") - 1
            # Moving each block's rows far from the others' lets one merge serve them all.
            pitch = int(column.starts[-1]) + gap + 1
            apart = Ranges(ranges.first + block_of * pitch, ranges.end + block_of * pitch)
            merged = apart.merged(gap)
            blocks, first = np.divmod(merged.first, pitch)
            pieces, counts = Ranges(first, merged.end - blocks * pitch).cut_at(column.group_starts)
            blocks = blocks.repeat(counts)
            if column.needs_whole_group and gap:  # Leave out row groups that lie wholly in a gap.
                used = Ranges(*(x + blocks * pitch for x in pieces)).touches(apart.merged(0))
                pieces, blocks = Ranges(*(x[used] for x in pieces)), blocks[used]
            buffer = cls(info, pieces)
            lookup = (pieces.end + blocks * pitch).searchsorted(apart.first, side="right")
            lookup = lookup.repeat(np.append(leaders[1:], sum(sizes)) - leaders)
        else:
            pieces, counts = ranges.cut_at(column.group_starts)
            buffer, blocks = cls(info, pieces), np.arange(len(sizes)).repeat(sizes).repeat(counts)
            cropped = buffer.axes[:, -len(patch) :]
            cropped["origin"] = origins.repeat(counts, axis=0)
            cropped["length"] = np.minimum(cropped["length"], patch)
            lookup = counts.cumsum() - counts
        buffer._lay_out(blocks)
        buffer._describe(lookup, 0, firsts)
        return buffer

    def share_lookup(self, other: "ChunkBuffer") -> None:
        """A lookup has 8 bytes a sample, which is more than a column of a wide table holds."""
        if np.array_equal(self._lookup, other._lookup):
            self._describe(other._lookup, 0, self._firsts)

    def block_bytes(self, number: int) -> int:
        return self._block_offsets[number + 1] - self._block_offsets[number]

    def block_regions(self, number: int) -> slice:
        return slice(*self._block_starts[number : number + 2])

    def blocks_of_loads(self) -> Array:
        return np.arange(len(self._first_loads) - 1).repeat(np.diff(self._first_loads))

    def block(self, number: int, memory: Array) -> "ChunkBuffer":
        """The buffer of one block, in `memory`. It may be asked for only once.

        It shares this buffer's records, of which it uses only those of its `own` regions.
        """
        block = object.__new__(ChunkBuffer)
        block.__dict__ = self.__dict__.copy()  # As `copy.copy` would, in a fifth of the time.
        first, end = self._block_starts[number : number + 2]
        block.own, block.memory = range(first, end), memory
        block.own_loads = range(*self._first_loads[number : number + 2])
        block.address += number * BUFFER.itemsize
        shift, addresses = address(memory) - self._block_offsets[number], self._addresses[first:end]
        addresses += shift if self._in_place is None else shift * ~self._in_place[first:end]
        return block

    def load_address(self, number: int) -> int:
        return self.loads.address + number * LOAD.itemsize

    def own_regions(self, where: Array, end_rows: Array) -> Array:
        """The numbers of this buffer's regions from each address in `where` up to its end row."""
        numbers = entry_indices(self.regions, where)
        ours = (numbers >= self.own.start) & (numbers < self.own.stop)
        numbers, end_rows, found = numbers[ours], end_rows[ours], [np.zeros(0, np.int64)]
        while len(numbers):
            found.append(numbers)
            more = self.regions["end_row"][numbers] < end_rows
            numbers, end_rows = numbers[more] + 1, end_rows[more]
        return np.unique(np.concatenate(found))

    def loads_of(self, regions: Array) -> Array:
        """The numbers of the loads that fill these regions, each once."""
        counts, lists = self.regions["load_count"][regions], self._load_lists
        if not counts.any():
            return np.zeros(0, np.int64)
        firsts = (self.regions["loads"][regions] - address(lists)) // lists.itemsize
        return np.unique(entry_indices(self.loads, lists[firsts.repeat(counts) + ramps(counts)]))

    def lacks(self, loads: Array) -> Array:
        """Whether each of these loads is yet to be run, here or by another rank."""
        states = self.loads["state"][loads]
        lacks: Array = states != READY
        if self.load_claims is not None:  # One that failed here is mended only by another fetch.
            lacks &= (states != PENDING) | (self.load_claims[loads] != DONE)
        return lacks

    def regions_of(self, loads: Array) -> Array:
        """The numbers of the regions that these loads fill."""
        regions = np.arange(len(self.regions)).repeat(self.regions["load_count"])
        found: Array = regions[np.isin(self._load_lists, entry_addresses(self.loads, loads))]
        return found

    def _lay_out(self, blocks: Array) -> None:
        """Put the regions back to back, and plan their loads. `blocks` has each region's block."""
        lengths, strides = self.axes["length"], self.axes["stride"]
        sizes = self.info.itemsizes[self.parts]
        for axis in reversed(range(lengths.shape[1])):
            strides[:, axis] = sizes
            sizes = sizes * lengths[:, axis]
        in_memory = self.info.in_memory[self.parts]
        offsets = np.append(0, (sizes * ~in_memory).cumsum())
        starts = blocks.searchsorted(np.arange(blocks[-1] + 2))
        self._block_starts: list[int] = starts.tolist()
        self._block_offsets: list[int] = offsets[starts].tolist()
        self._addresses = self.regions["address"]
        self._addresses[:] = offsets[:-1]
        self._in_place = in_memory if in_memory.any() else None
        if self._in_place is not None:
            self._point_at_arrays(np.flatnonzero(in_memory))
        self.loads, self._load_lists, owners = plan_loads(
            self.info, self.regions, self.axes, blocks
        )
        self._first_loads: list[int] = owners.searchsorted(np.arange(len(starts))).tolist()

    def _point_at_arrays(self, regions: Array) -> None:
        """Parts that are in memory already are used where they lie, beside the stored ones."""
        numbers, places = np.unique(self.parts[regions], return_inverse=True)
        arrays = [self.info.column.parts[number].values() for number in numbers]
        self.axes["stride"][regions] = strides = np.array([x.strides for x in arrays])[places]
        corners = (self.axes["origin"][regions] * strides).sum(axis=1)
        self.regions["address"][regions] = np.array([*map(address, arrays)])[places] + corners
        self.regions["state"][regions] = READY

    def _look_up_by_row(self) -> None:
        rows = int(self.info.column.starts[-1])
        shift = max((rows // (4 * len(self.regions))).bit_length() - 1, 0)
        ends = np.ascontiguousarray(self.regions["end_row"])
        lookup = ends.searchsorted(np.arange(0, rows, 1 << shift), side="right")
        self._describe(lookup, shift, np.zeros(1, np.int64))

    def _describe(self, lookup: Array, shift: int, firsts: Array) -> None:
        """Make a BUFFER record for each block, whose lookup starts at its entry in `firsts`."""
        self._lookup, self._firsts = lookup, firsts
        self._records = records = Record(BUFFER, len(firsts))
        records["regions"][:], records["shift"][:] = self.regions.address, shift
        records.point("lookup", lookup, firsts)
        self.address = records.address


def _join_neighbours(
    column: Column, ranges: Ranges, firsts: Array, gap: int
) -> tuple[Ranges, Array]:
    """One range for each run of samples that follow each other closely, and its first sample.

    This leaves far less to sort. A run starts at each of `firsts`, and is no longer than about a
    row group, since kernels walk from its first region to each sample's own.
    """
    first, end = ranges
    group_rows = int(column.starts[-1]) // (len(column.group_starts) - 1)
    stretch = first >> max(group_rows.bit_length() - 1, 0)
    leads = np.empty(len(first), bool)
    np.not_equal(stretch[1:], stretch[:-1], out=leads[1:])
    leads[1:] |= (first[1:] < first[:-1]) | (first[1:] > end[:-1] + gap)
    leads[firsts] = True
    leaders = np.flatnonzero(leads)
    return Ranges(first[leaders], np.maximum.reduceat(end, leaders)), leaders
