"""Works out which chunks of remote columns are to be fetched."""

import collections
import functools
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.io.fetch import Fetch, divide, fetch_now
from stoker.io.fetch_queue import FetchQueue, fetch_size
from stoker.io.objects import ABSENT, EXTENT, Fetched, Objects
from stoker.native.program import Meter, Program
from stoker.native.records import entry_addresses, entry_indices
from stoker.sources.model.columns import Column
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import ramps
from stoker.sources.model.spans import RowSpan, spread_bytes
from stoker.sources.reading.chunk_buffer import ChunkBuffer
from stoker.sources.reading.chunks import find_extents
from stoker.sources.reading.span_reader import SpanReader
from stoker.sources.reading.structs import READY
from stoker.units import format_bytes

# Rows that will be kept are fetched this many bytes at a time, since all are wanted in the end.
RUN_BYTES = 1 << 20
# Rows that a view skips are read over up to this size, which takes about as long as a request.
# It is less than any row group, so none that belongs to another block or rank is read.
_SKIPPED_BYTES = 128 << 10
# Outside a loader, there is no `memory` to bound a request by.
_MOST_SPREAD_BYTES = 256 * 10**6
_TRAFFIC = {Meter.FETCHED_BYTES: "bytes", Meter.REQUESTS: "requests", Meter.RETRIES: "retries"}


def fetch_and_count(program: Program, fetches: Sequence[Fetch], stopping: Array) -> None:
    """As `fetch_now`, for fetches that no kernel finishes, and so none counts."""
    with program.in_python(Meter.NETWORK):
        fetch_now(fetches, stopping)
    for meter, member in _TRAFFIC.items():
        program.meters[meter] += sum(fetch.record.get(member) for fetch in fetches)


class ChunkFetcher:
    """Makes the fetches for one reader's remote columns, given `budget` for bytes under way."""

    def __init__(self, columns: Sequence[SpanReader], budget: int) -> None:
        self._size = fetch_size(budget or 1 << 40)
        self._kept = [column for column in columns if column.buffer]
        self._runs = {x.buffer: _KeptRuns(x.buffer, x.span) for x in columns if x.buffer}
        for span in (column.span for column in columns if not budget):
            if (nbytes := spread_bytes(span)) > _MOST_SPREAD_BYTES:
                raise DataError(
                    f"what a sample takes of {span.column.name!r} is spread over "
                    f"{format_bytes(nbytes)} of a remote array; download it, or store it in chunks"
                )
        self._owners = {x.span.column: _owners(x.span.column) for x in columns}
        self._gaps = {column: min(_gap(column), self._size) for column in self._owners}
        self._absent = _AbsentChunks()
        self.warn_of_absent = self._absent.warn

    def of_blocks(self, buffers: Iterable[ChunkBuffer]) -> dict[int, list[Fetch]]:
        """Those for each block of buffers that were planned together, and have no memory yet."""
        fetches = collections.defaultdict(list)
        for buffer in (x for x in buffers if x.info.has_fetches):
            blocks = buffer.blocks_of_loads()
            for block, fetch in self._of_loads(buffer, np.arange(len(blocks)), blocks):
                fetches[block].append(fetch)
        return fetches

    def of_kept(
        self, positions: Positions, asked: tuple[FetchQueue, int] | None
    ) -> Iterator[Fetch]:
        """Those for the kept rows of some samples.

        `asked` is the queue that they go to, and the attempt. It gets no rows twice.
        """
        for column in self._kept:
            assert column.buffer
            runs, rows = self._runs[column.buffer], column.span.stored_rows(positions)
            if len(regions := runs.claim(rows.first, rows.end, asked)):
                loads = column.buffer.loads_of(regions)
                yield from (x for _, x in self._of_loads(column.buffer, loads, 0 * loads))

    def lacks_kept_rows(self, queue: FetchQueue, attempt: int) -> bool:
        return any(not runs.claimed(queue, attempt).all() for runs in self._runs.values())

    def _of_loads(
        self, buffer: ChunkBuffer, loads: Array, blocks: Array
    ) -> Iterator[tuple[int, Fetch]]:
        """Those for the loads that are still to be run, each with the one block that it serves."""
        info, records = buffer.info, buffer.loads
        parts = entry_indices(info.records, records["part"][loads])
        extents, addresses = np.zeros(len(loads), EXTENT), entry_addresses(records, loads)
        find_extents(len(loads), addresses, extents)
        lacks = buffer.lacks(loads) & (info.records["files"][parts] == 0)
        if not len(wanted := np.flatnonzero(lacks & (extents["offset"] >= 0))):
            return
        (objects, owner_of), parts = self._owners[info.column], parts[wanted]
        owners = blocks[wanted] * len(objects) + owner_of[parts]
        sizes, gap = info.records["chunk_bytes"][parts], self._gaps[info.column]
        for indices, nbytes in divide(owners, extents[wanted], sizes, self._size, gap):
            (block, number), picked = divmod(int(owners[indices[0]]), len(objects)), wanted[indices]
            owner, own = objects[number], extents[picked]
            note = functools.partial(
                _note_outcomes, self._absent, buffer, loads[picked], owner, own
            )
            yield block, Fetch(owner, own, nbytes, note, addresses[picked], gap)


class _KeptRuns:
    """The regions of a kept buffer in runs, and which of those have been asked for."""

    def __init__(self, buffer: ChunkBuffer, span: RowSpan) -> None:
        self._buffer, regions = buffer, buffer.regions
        run_of = (regions["address"] - regions["address"][0]) // RUN_BYTES
        if spread_bytes(span._replace(patch=())):  # Each run would fetch all of its part.
            run_of = buffer.parts
        self._firsts = np.flatnonzero(np.diff(run_of, prepend=-1, append=-1))
        self._end_rows = regions["end_row"][self._firsts[1:] - 1]
        self._claimed = np.zeros(len(self._end_rows), bool)
        self._queue: weakref.ref[FetchQueue] | None = None
        self._attempt = -1

    def claim(self, first: Array, end: Array, asked: tuple[FetchQueue, int] | None) -> Array:
        """The regions of the runs that hold these rows, less those that were claimed before."""
        claimed = self.claimed(*asked) if asked else np.zeros_like(self._claimed)
        low, high = (self._end_rows.searchsorted(x, side="right") for x in (first, end - 1))
        runs = low.repeat(high - low + 1) + ramps(high - low + 1)
        if not len(runs := np.unique(runs[~claimed[runs]])):
            return runs
        claimed[runs] = True
        counts = self._firsts[runs + 1] - self._firsts[runs]
        regions: Array = self._firsts[runs].repeat(counts) + ramps(counts)
        return regions

    def claimed(self, queue: FetchQueue, attempt: int) -> Array:
        """A new queue must ask again for all that is not there, and a new attempt for failures."""
        is_new = not (self._queue and self._queue() is queue)
        if is_new or attempt != self._attempt:
            loads = self._buffer.loads
            again = loads["state"] != READY if is_new else loads["state"] < 0
            regions = self._buffer.regions_of(np.flatnonzero(again))
            self._claimed |= is_new
            self._claimed[self._firsts.searchsorted(regions, side="right") - 1] = False
            self._queue, self._attempt = weakref.ref(queue), attempt
        return self._claimed


class _AbsentChunks:
    """The chunks that proved absent only when they were asked for."""

    def __init__(self) -> None:
        self._found: dict[Column, set[tuple[Objects, int]]] = collections.defaultdict(set)
        self._told: dict[Column, int] = {}

    def add(self, column: Column, objects: Objects, numbers: list[int]) -> None:
        self._found[column].update((objects, number) for number in numbers)

    def warn(self, *, again: bool = False) -> None:
        """Once for each column, and with `again` also if there are more by now."""
        for column, found in self._found.copy().items():
            if column not in self._told or (again and len(found) > self._told[column]):
                self._told[column] = count = len(found)
                objects, number = min(found.copy(), key=lambda x: x[1])
                total = sum(len(part.index.chunks) for part in column.parts if part.index)
                warn(
                    f"chunks are missing: {count:,} of the {total:,} of {column.name!r} have been "
                    f"found absent so far, such as {objects.name(number)}, and read as the fill "
                    "value"
                )


def _owners(column: Column) -> tuple[list[Objects], Array]:
    """The distinct objects of a column, and which of them each part lies in."""
    numbers: dict[Objects, int] = {}
    owners = [
        numbers.setdefault(x.objects[0], len(numbers)) if x.objects else 0 for x in column.parts
    ]
    return list(numbers), np.array(owners)


def _gap(column: Column) -> int:
    """Between small or compressed chunks, a gap may well hold the data of other columns."""
    is_plain = all(
        not part.index.codecs and part.chunk_bytes > _SKIPPED_BYTES
        for part in column.parts
        if part.index and not part.is_local
    )
    return _SKIPPED_BYTES if is_plain else 0


def _note_outcomes(
    absent: _AbsentChunks,
    buffer: ChunkBuffer,
    loads: Array,
    objects: Objects,
    extents: Array,
    fetched: Fetched,
) -> None:
    for k, error in fetched.errors.items():
        buffer.fetch_errors[int(loads[k])] = error
    if ABSENT in fetched.sizes.tolist():
        absent.add(buffer.info.column, objects, extents["object"][fetched.sizes == ABSENT].tolist())
