"""Fills the regions of fixed-size columns whose row groups a library decodes."""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.fetch import Fetch
from stoker.io.fetch_queue import FetchQueue
from stoker.native.program import Program
from stoker.native.records import bytes_at
from stoker.sources.model.group_index import DecodedRows
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import Ranges, ramps
from stoker.sources.model.view import View
from stoker.sources.reading.assembly import row_uses
from stoker.sources.reading.chunk_buffer import ChunkBuffer
from stoker.sources.reading.claims import Claims
from stoker.sources.reading.group_buffer import ColumnGroups, GroupBuffer, load_groups
from stoker.sources.reading.reader import Request, own_fault
from stoker.sources.reading.routes import Route
from stoker.sources.reading.span_reader import SpanReader
from stoker.sources.reading.structs import READY


class GroupRegions:
    """Does for the `columns` with a `GroupIndex` what loads and fetches do for the others."""

    def __init__(self, view: View, columns: Sequence[SpanReader], fetch_bytes: int) -> None:
        self._view, self._is_fetched_ahead = view, bool(fetch_bytes)
        self._groups = {
            x: ColumnGroups(x.span.column, fetch_bytes, remembers=x.route is Route.DIRECT)
            for x in columns
        }
        self.scratch_bytes = max(x.scratch_bytes for x in self._groups.values())
        self._kept = {
            x.buffer: _kept_regions(self._groups[x], x.buffer) for x in columns if x.buffer
        }

    def of_block(
        self, planned: Mapping[SpanReader, ChunkBuffer], block: int
    ) -> dict[object, GroupBuffer]:
        """What a block must hold beside its chunk buffers."""
        return {
            (self, x): _Regions(groups, planned[x], block, patched=bool(x.span.patch))
            for x, groups in self._groups.items()
            if x in planned
        }

    def lacks_bytes(self, queue: FetchQueue) -> bool:
        return any(regions.unasked(queue) for regions in self._kept.values())

    def fetch_ahead(self, positions: Positions, queue: FetchQueue) -> None:
        for column in self._groups:
            if column.buffer:
                self._kept[column.buffer].fetch_ahead(queue, column.span.stored_rows(positions))

    def load(
        self,
        program: Program,
        request: Request,
        positions: Positions,
        direct: Mapping[SpanReader, ChunkBuffer],
    ) -> dict[int, DataError]:
        """Fill the samples' regions. Returns the errors of those that failed."""
        uses = list(self._uses(request, positions, self.of_block(direct, 0)))
        needs = [(buffer, buffer.lacking(rows)) for buffer, rows, _ in uses]
        for buffer, groups in () if self._is_fetched_ahead else needs:
            buffer.fetch_now(program, request, groups)
        load_groups(program, request, needs)
        failed: dict[int, DataError] = {}
        for buffer, _, samples in uses:
            if buffer.has_faults:
                failed = dict(self._faults(buffer, positions, samples)) | failed
        return failed

    def _faults(
        self, buffer: GroupBuffer, positions: Positions, samples: Array
    ) -> Iterator[tuple[int, DataError]]:
        """A span may hold rows between those that a sample uses, and they do it no harm."""
        column = buffer.groups.column
        for name, layout in self._view.layouts.items():
            for uses in row_uses(layout, positions) if column in layout.columns else ():
                if uses.member.column is column:
                    ours = uses.only(np.isin(uses.samples, samples) & ~uses.is_blank)
                    for k, cause in buffer.faults(ours.rows).items():
                        error = own_fault(self._view, column, int(ours.rows[k]), name, cause)
                        yield int(ours.samples[k]), error

    def _uses(
        self, request: Request, positions: Positions, direct: Mapping[object, GroupBuffer]
    ) -> Iterator[tuple[GroupBuffer, Ranges, Array]]:
        """Each buffer that may need attention, the rows that are taken from it, and by whom."""
        for column in self._groups:
            key, is_streamed = (self, column), column.route is Route.STREAMED
            if is_streamed:
                buffers = [block[key] for block in request.blocks]
            else:
                buffers = [self._kept[column.buffer] if column.buffer else direct[key]]
            for number, buffer in enumerate(buffers, request.first_block):
                if buffer.is_complete and not buffer.has_faults:
                    continue
                samples = np.arange(len(request.ids))
                samples = samples[request.block_of == number] if is_streamed else samples
                first, end = column.span.stored_rows(positions)
                yield buffer, Ranges(first[samples], end[samples]), samples


class _Regions(GroupBuffer):
    """The regions of one block of a `ChunkBuffer`. Whoever loads it holds that block's memory."""

    def __init__(
        self, groups: ColumnGroups, buffer: ChunkBuffer, block: int, *, patched: bool
    ) -> None:
        own = buffer.block_regions(block)
        self._regions, self._axes = buffer.regions.array[own], buffer.axes[own]
        self._is_patched = patched
        # Kernels have nothing to load there, and run only once the rows have been stored.
        self._regions["state"][groups.is_indexed[groups.firsts[buffer.parts[own]]]] = READY
        super().__init__(groups, Ranges(self._regions["first_row"], self._regions["end_row"]))

    def _store(self, first: int, end: int, pieces: Iterator[tuple[int, DecodedRows]]) -> None:
        starts = self._regions["first_row"]
        if self._is_patched:
            self._store_patches(np.flatnonzero((first <= starts) & (starts < end)), pieces)
            return
        # These lie back to back, in the order of their rows.
        regions = self._regions[bisect.bisect_left(starts, first) : bisect.bisect_left(starts, end)]
        counts = regions["end_row"] - regions["first_row"]
        rows, to = regions["first_row"].repeat(counts) + ramps(counts), int(regions["address"][0])
        for row, (values, _, _) in pieces:
            low, high = rows.searchsorted([row, row + len(values)])
            taken = values if high - low == len(values) else values[rows[low:high] - row]
            _array_at(to, taken.shape, taken.dtype)[...] = taken
            to += taken.nbytes

    def _store_patches(self, regions: Array, pieces: Iterator[tuple[int, DecodedRows]]) -> None:
        firsts, ends = self._regions["first_row"][regions], self._regions["end_row"][regions]
        for row, (values, _, _) in pieces:
            for k in np.flatnonzero((firsts < row + len(values)) & (ends > row)).tolist():
                origin, shape = (self._axes[x][regions[k]].tolist() for x in ("origin", "length"))
                box = (slice(at, at + n) for at, n in zip(origin[1:], shape[1:], strict=True))
                low, high = max(firsts[k], row), min(ends[k], row + len(values))
                target = _array_at(self._regions["address"][regions[k]], shape, values.dtype)
                target[low - firsts[k] : high - firsts[k]] = values[low - row : high - row, *box]


class _SharedRegions(_Regions):
    """Kept regions that ranks fill together. A row group goes by the claim on its first region."""

    def __init__(self, groups: ColumnGroups, buffer: ChunkBuffer, claims: Claims) -> None:
        super().__init__(groups, buffer, 0, patched=False)
        self._claims = claims
        self._first_regions = self._regions["first_row"].searchsorted(groups.starts)

    def _fill(self, program: Program, request: Request, group: int, *, waits: bool) -> None:
        def fill(_: Array) -> Array:
            _Regions._fill(self, program, request, group, waits=waits)
            # Flaws are known only to a rank that has decoded the group.
            return np.array([group not in self._lacking and group not in self._flaws])

        index, number = self.groups.index_of(group)
        one = slice(group, group + 1)
        sizes = np.diff(self.groups.starts[group : group + 2]) * index.row_sizes[number]
        if len(self._claims.share_out(self._first_regions[one], sizes, fill, waits=waits)):
            self._note_filled(group)

    def _decode(self, program: Program, group: int) -> Iterator[DecodedRows]:
        objects = self.groups.index_of(group)[0].objects
        for piece in super()._decode(program, group):
            objects.check()  # Other ranks must get nothing from a file that has changed.
            yield piece

    def _fetches(self, wanted: list[int]) -> Iterator[Fetch]:
        lacking = [x for x in wanted if not self._claims.is_done(self._first_regions[x])]
        return super()._fetches(lacking)


def _kept_regions(groups: ColumnGroups, buffer: ChunkBuffer) -> _Regions:
    if buffer.region_claims is None:
        return _Regions(groups, buffer, 0, patched=False)
    return _SharedRegions(groups, buffer, Claims(buffer.region_claims))


def _array_at(address: int, shape: Sequence[int], dtype: np.dtype) -> Array:
    return bytes_at(address, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
