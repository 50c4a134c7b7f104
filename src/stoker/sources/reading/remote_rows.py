"""Gets variable-length rows out of objects that are not local."""

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch import Fetch, divide
from stoker.io.fetch_queue import FetchQueue, fetch_size
from stoker.io.objects import EXTENT, Fetched, Objects
from stoker.native.program import Meter, Program
from stoker.native.records import address
from stoker.sources.model.parts import RowIndex
from stoker.sources.model.ranges import ramps
from stoker.sources.reading.fetching import RUN_BYTES, fetch_and_count
from stoker.sources.reading.reader import Request
from stoker.sources.reading.row_cache import RowCache

_NOTHING = np.zeros(1, np.uint8)  # Where an empty row lies.
_UNPLANNED = -1
# Headers and small members between an archive's rows are read over, up to this many bytes.
_ARCHIVE_GAP = 16 << 10
_MOST_WASTE = 1.1


class FetchedRows:
    """Where the bytes of some sorted, distinct rows lie, once their fetches have arrived."""

    def __init__(self, rows: Array, entries: Array) -> None:
        self.rows, self.entries = rows, entries
        self.addresses = np.zeros(len(entries), np.int64)
        self.errors: dict[int, DataError] = {}  # By entry.
        self.fetch_count, self.memory = _UNPLANNED, list[object]()

    @property
    def has_arrived(self) -> bool:
        return len(self.memory) == self.fetch_count

    def note(self, places: Array, fetched: Fetched, ours: Array) -> None:
        """The entries at `places` are those of the fetch's extents that `ours` lists."""
        self.addresses[places] = fetched.addresses[ours]
        pairs = (
            zip(self.entries[places].tolist(), ours.tolist(), strict=True) if fetched.errors else ()
        )
        self.errors.update({x: fetched.errors[k] for x, k in pairs if k in fetched.errors})
        self.memory.append(fetched.memory)


class RemoteRows:
    """The rows of some parts, counted through them. Each of a row's `elements` is an entry."""

    def __init__(self, indexes: Sequence[RowIndex], elements: int, budget: int) -> None:
        self._index, self._elements = indexes[0], elements
        self._size = fetch_size(budget or 1 << 40)
        references = [index.references.values().ravel() for index in indexes]
        self._references = np.concatenate(references) if len(indexes) > 1 else references[0]
        self._ends = np.cumsum([len(x) for x in references])
        numbers: dict[Objects | None, int] = {}
        self._owner_of = np.array([numbers.setdefault(x.objects, len(numbers)) for x in indexes])
        self._objects = [objects for objects in numbers if objects is not None]

    def want(self, rows: Array) -> "_WantedRows":
        """For sorted, distinct rows."""
        entries = self.entries(rows)
        fetched, references = FetchedRows(rows, entries), self._references[entries]
        fetched.addresses[references["size"] == 0] = address(_NOTHING)
        places = np.flatnonzero(references["size"])
        extents = references[list(EXTENT.names or ())][places].astype(EXTENT)
        owners = self._owner_of[self._ends.searchsorted(entries[places], side="right")]
        gap = _ARCHIVE_GAP if self._index.in_archive else 0
        return _WantedRows(fetched, places, extents, owners, self._objects, self._size, gap)

    def runs(self, sizes: Array) -> Array:
        """A number for each row, which neighbours share if they should be fetched together."""
        if self._index.rows_are_files:
            return np.arange(len(sizes))
        # Going by their places gives all of an archive's columns the same runs.
        if self._index.in_archive:
            parts = self._ends.searchsorted(np.arange(len(sizes)), side="right")
            runs: Array = self._references["offset"] // RUN_BYTES * len(self._ends) + parts
        else:
            runs = (sizes.cumsum() - sizes) // RUN_BYTES
        return runs

    def fetch_now(self, program: Program, request: Request) -> ByteRows:
        """The request's ids are rows."""
        wanted = self.want(np.unique(rows := request.ids))
        fetch_and_count(program, _plan([wanted]), request.stopping)
        return self.find(program, rows, [wanted.fetched])

    def find(self, program: Program, rows: Array, arrived: Sequence[FetchedRows]) -> ByteRows:
        """The bytes of `rows`, which are among those that have arrived, once `program` has run."""
        entries = self.entries(rows)
        references, addresses = self._references[entries], np.zeros_like(entries)
        for fetched in (x for x in arrived if len(x.entries)):
            places = fetched.entries.searchsorted(entries).clip(max=len(fetched.entries) - 1)
            is_here = (fetched.entries[places] == entries) & (addresses == 0)
            addresses[is_here] = fetched.addresses[places[is_here]]
        found = ByteRows.in_memory(addresses, references["size"], arrived)
        for place in np.flatnonzero(addresses == 0).tolist():
            errors = (x.errors.get(int(entries[place])) for x in arrived)
            found.fail(place, next(filter(None, errors), DataError("it could not be fetched")))
        if self._index.locate:
            as_bytes = references.view(np.uint8).reshape(len(entries), references.itemsize)
            self._index.locate(program, as_bytes, found.records)
        return found

    def entries(self, rows: Array) -> Array:
        entries: Array = np.add.outer(rows * self._elements, np.arange(self._elements)).ravel()
        return entries


class _WantedRows(NamedTuple):
    """The extents of those entries of `fetched` that are not empty."""

    fetched: FetchedRows
    places: Array
    extents: Array
    owners: Array  # Indices into `objects`.
    objects: Sequence[Objects]
    fetch_bytes: int
    gap: int


class RowFetches:
    """Gathers the rows that several columns want, so that neighbours come in one request."""

    def __init__(self, queue: FetchQueue) -> None:
        self.queue, self._wanted = queue, list[_WantedRows]()

    def want(self, remote: RemoteRows, rows: Array) -> FetchedRows:
        self._wanted.append(remote.want(rows))
        return self._wanted[-1].fetched

    def start(self) -> None:
        in_archives = [x for x in self._wanted if x.gap]
        for together in (*([x] for x in self._wanted if not x.gap), in_archives):
            self.queue.add(_plan(together))


def _plan(wanted: Sequence[_WantedRows]) -> list[Fetch]:
    """The fetches are yet to be started."""
    numbers, renumbered, fetches = dict[Objects, int](), [], []
    for x in wanted:
        used, inverse = np.unique(x.owners, return_inverse=True)
        own = [numbers.setdefault(x.objects[k], len(numbers)) for k in used.tolist()]
        renumbered.append(np.array(own, np.int64)[inverse])
    counts = [0] * len(wanted)
    if objects := list(numbers):
        owners, extents = np.concatenate(renumbered), np.concatenate([x.extents for x in wanted])
        places, gap = np.concatenate([x.places for x in wanted]), wanted[0].gap
        wanted_by = np.arange(len(wanted)).repeat([len(x.places) for x in wanted])
        for indices, nbytes in divide(owners, extents, 0, wanted[0].fetch_bytes, gap):
            shares = []
            for k in np.unique(wanted_by[indices]).tolist():
                ours = np.flatnonzero(wanted_by[indices] == k)
                shares.append((wanted[k].fetched, places[indices[ours]], ours))
                counts[k] += 1
            is_sparse = gap > 0 and nbytes > _MOST_WASTE * extents["size"][indices].sum()
            note = functools.partial(_note, shares, is_sparse)
            owner = objects[owners[indices[0]]]
            fetches.append(Fetch(owner, extents[indices], nbytes, note, gap=gap))
    for x, count in zip(wanted, counts, strict=True):
        x.fetched.fetch_count = count
    return fetches


def _note(
    shares: Sequence[tuple[FetchedRows, Array, Array]], is_sparse: bool, fetched: Fetched
) -> None:
    if is_sparse:  # The window has no room for what lay between the rows.
        arrived = fetched.addresses != 0
        rows = ByteRows.in_memory(fetched.addresses, fetched.sizes * arrived, fetched.memory)
        packed = np.empty(rows.sizes().sum(), np.uint8)
        addresses = (address(packed) + rows.copy_to(packed)[:-1]) * arrived
        fetched = fetched._replace(addresses=addresses, memory=packed)
    for rows_of_column, places, ours in shares:
        rows_of_column.note(places, fetched, ours)


class KeptRemoteRows:
    """Fills a cache with remote rows ahead of need. Only those marked in `wanted` are fetched.

    Rows come in runs, unless each is an object of its own.
    """

    def __init__(self, remote: RemoteRows, cache: RowCache, sizes: Array, wanted: Array) -> None:
        self._remote, self._cache, self._wanted = remote, cache, wanted
        self._firsts = np.flatnonzero(np.diff(remote.runs(sizes), prepend=-1, append=-1))
        self._queue: weakref.ref[FetchQueue] | None = None
        self._lacking, self._arriving = wanted, list[FetchedRows]()
        self._lock = threading.Lock()

    def lacking(self, queue: FetchQueue) -> Array:
        """Marks the rows that are neither in the cache nor have been asked of this queue."""
        if not (self._queue and self._queue() is queue):
            is_kept = self._cache.is_kept().reshape(len(self._wanted), -1).all(axis=1)
            self._lacking, self._queue = self._wanted & ~is_kept, weakref.ref(queue)
            self._arriving = []
        return self._lacking

    def fetch_ahead(self, rows: Array, fetches: RowFetches) -> None:
        lacking = self.lacking(fetches.queue)
        runs = np.unique(self._firsts.searchsorted(rows[lacking[rows]], side="right") - 1)
        if len(runs):
            counts = self._firsts[runs + 1] - self._firsts[runs]
            rows = self._firsts[runs].repeat(counts) + ramps(counts)
            self._arriving.append(fetches.want(self._remote, rows[lacking[rows]]))
            lacking[rows] = False

    def keep_arrivals(self, program: Program) -> None:
        with program.in_python(Meter.READ), self._lock:
            arriving, locating = self._arriving, Program()
            while arriving and arriving[0].has_arrived:
                fetched = arriving.pop(0)
                found = self._remote.find(locating, fetched.rows, [fetched])
                locating.run()
                self._cache.keep(fetched.entries, found)
