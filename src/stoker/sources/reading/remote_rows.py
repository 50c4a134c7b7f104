"""Gets variable-length rows out of objects that are not local."""

import functools
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.byte_rows import ByteRows
from stoker.io.fetch import Fetch, divide, fetch_now
from stoker.io.fetch_queue import FetchQueue, fetch_size
from stoker.io.objects import EXTENT, Fetched, Objects
from stoker.native.program import Meter, Program
from stoker.native.records import address
from stoker.sources.model.parts import RowIndex
from stoker.sources.model.ranges import ramps
from stoker.sources.reading.fetching import RUN_BYTES
from stoker.sources.reading.reader import Request
from stoker.sources.reading.row_cache import RowCache

_NOTHING = np.zeros(1, np.uint8)  # Where an empty row lies.
_TRAFFIC_METERS = (Meter.FETCHED_BYTES, Meter.REQUESTS, Meter.RETRIES)


class FetchedRows:
    """Where the bytes of some sorted, distinct rows lie, once their fetches have arrived."""

    def __init__(self, rows: Array, entries: Array) -> None:
        self.rows, self.entries = rows, entries
        self.addresses = np.zeros(len(entries), np.int64)
        self.errors: dict[int, DataError] = {}  # By entry.
        self.fetch_count, self.memory = 0, list[object]()

    @property
    def has_arrived(self) -> bool:
        return len(self.memory) == self.fetch_count

    def note(self, places: Array, fetched: Fetched) -> None:
        self.addresses[places] = fetched.addresses
        self.errors.update({int(self.entries[places[k]]): x for k, x in fetched.errors.items()})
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

    def plan(self, rows: Array) -> tuple[FetchedRows, list[Fetch]]:
        """For sorted, distinct rows. The fetches are yet to be started."""
        entries, fetches = self.entries(rows), []
        fetched, references = FetchedRows(rows, entries), self._references[entries]
        fetched.addresses[references["size"] == 0] = address(_NOTHING)
        if len(places := np.flatnonzero(references["size"])):
            extents = references[list(EXTENT.names or ())][places].astype(EXTENT)
            owners = self._owner_of[self._ends.searchsorted(entries[places], side="right")]
            for indices, nbytes in divide(owners, extents, 0, self._size):
                objects = self._objects[owners[indices[0]]]
                note = functools.partial(fetched.note, places[indices])
                fetches.append(Fetch(objects, extents[indices], nbytes, note))
        fetched.fetch_count = len(fetches)
        return fetched, fetches

    def fetch_now(self, program: Program, request: Request) -> ByteRows:
        """The request's ids are rows."""
        fetched, fetches = self.plan(np.unique(rows := request.ids))
        with program.in_python(Meter.NETWORK):
            fetch_now(fetches, request.stopping)
        for meter, member in zip(_TRAFFIC_METERS, ("bytes", "requests", "retries"), strict=True):
            program.meters[meter] += sum(fetch.record.get(member) for fetch in fetches)
        return self.find(program, rows, [fetched])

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


class KeptRemoteRows:
    """Fills a cache with remote rows ahead of need. Only those marked in `wanted` are fetched.

    Rows come in runs, unless each is an object of its own.
    """

    def __init__(
        self, remote: RemoteRows, cache: RowCache, sizes: Array, wanted: Array, *, in_runs: bool
    ) -> None:
        self._remote, self._cache, self._wanted = remote, cache, wanted
        run_of = (sizes.cumsum() - sizes) // RUN_BYTES if in_runs else np.arange(len(sizes))
        self._firsts = np.flatnonzero(np.diff(run_of, prepend=-1, append=-1))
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

    def fetch_ahead(self, rows: Array, queue: FetchQueue) -> None:
        lacking = self.lacking(queue)
        runs = np.unique(self._firsts.searchsorted(rows[lacking[rows]], side="right") - 1)
        if len(runs):
            counts = self._firsts[runs + 1] - self._firsts[runs]
            rows = self._firsts[runs].repeat(counts) + ramps(counts)
            fetched, fetches = self._remote.plan(rows[lacking[rows]])
            lacking[rows] = False
            self._arriving.append(fetched)
            queue.add(fetches)

    def keep_arrivals(self, program: Program) -> None:
        with program.in_python(Meter.READ), self._lock:
            arriving, locating = self._arriving, Program()
            while arriving and arriving[0].has_arrived:
                fetched = arriving.pop(0)
                found = self._remote.find(locating, fetched.rows, [fetched])
                locating.run()
                self._cache.keep(fetched.entries, found)
