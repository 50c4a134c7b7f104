"""Decodes row groups through their format's library: each once, by whoever needs it first."""

import abc
import functools
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.fetch import Fetch, divide
from stoker.io.fetch_queue import FetchQueue, fetch_size
from stoker.io.objects import Fetched
from stoker.native.program import Meter, Program
from stoker.native.records import bytes_at
from stoker.sources.model.columns import Column
from stoker.sources.model.group_index import DecodedRows, Flaw, GroupIndex
from stoker.sources.model.ranges import Ranges
from stoker.sources.reading.fetching import fetch_and_count
from stoker.sources.reading.reader import Request, WarmUp

_LARGEST_REMEMBERED_BYTES = 128 << 20
# A library holds a page as it is stored and as it is decoded. Writers cut pages near a megabyte,
# but look only every thousand values or so. A page of images is thus far larger.
_SCRATCH_FACTOR, _PAGE_OF_NUMBERS, _PAGE_OF_BYTES = 2, 2 << 20, 16 << 20


class ColumnGroups:
    """The row groups of a column, counted through its parts. Not every part need have any.

    With `remembers`, the last one that was decoded is kept, for whoever reads row after row.
    """

    def __init__(self, column: Column, fetch_bytes: int, *, remembers: bool) -> None:
        self.column, self.starts = column, column.group_starts
        self.fetch_size, self.remembers = fetch_size(fetch_bytes or 1 << 40), remembers
        self.parts = column.part_of(self.starts[:-1])
        self.firsts = self.starts.searchsorted(column.starts)
        self.is_indexed = np.array([bool(x.groups) for x in column.parts])[self.parts]
        self.is_remote = np.array([not x.is_local for x in column.parts])[self.parts]
        self.last: dict[int, list[DecodedRows]] = {}
        indexes = (part.groups for part in column.parts if part.groups)
        largest = max(int((np.diff(x.starts) * x.row_sizes).max()) for x in indexes)
        page = _PAGE_OF_BYTES if column.is_variable else _PAGE_OF_NUMBERS
        self.scratch_bytes = _SCRATCH_FACTOR * min(largest, page)

    def under(self, rows: Ranges) -> Array:
        """The groups that hold these rows, sorted."""
        if not len(rows.first):
            return rows.first
        pieces, _ = rows.cut_at(self.starts)
        is_under = np.zeros(len(self.parts), bool)
        is_under[self.starts.searchsorted(pieces.first, side="right") - 1] = True
        return np.flatnonzero(is_under & self.is_indexed)

    def index_of(self, group: int) -> tuple[GroupIndex, int]:
        """The index of a group's part, and the group's number in that."""
        part = self.parts[group]
        index = self.column.parts[part].groups
        assert index
        return index, int(group - self.firsts[part])


class GroupBuffer(abc.ABC):
    """Memory for some `rows` of a column, which is filled a row group at a time on first use."""

    def __init__(self, groups: ColumnGroups, rows: Ranges) -> None:
        self.groups, self._own = groups, groups.under(rows)
        self._lacking = set(self._own.tolist())
        self._locks: dict[int, threading.Lock] = {}
        self._flaws: dict[int, list[Flaw]] = {}
        # Why each failed, and in which attempt.
        self._failures: dict[int, tuple[str, int]] = {}
        self._arrived: dict[int, Array | DataError] = {}
        self._queue: weakref.ref[FetchQueue] | None = None
        self._unasked: set[int] = set()

    @abc.abstractmethod
    def _store(self, first: int, end: int, pieces: Iterator[tuple[int, DecodedRows]]) -> None:
        """Take what is wanted of the group of these rows. Each piece comes with its first row."""

    @property
    def is_complete(self) -> bool:
        return not self._lacking

    @property
    def has_faults(self) -> bool:
        return bool(self._flaws or self._failures)

    def lacking(self, rows: Ranges) -> list[int]:
        """The groups under these rows that are yet to be decoded."""
        if not self._lacking:
            return []
        return [x for x in self.groups.under(rows).tolist() if x in self._lacking]

    def unasked(self, queue: FetchQueue) -> set[int]:
        """The remote groups that are not here, and that this queue is not getting."""
        if not (self._queue and self._queue() is queue):
            remote = self._own[self.groups.is_remote[self._own]].tolist()
            # What an earlier queue failed to get is asked for again.
            here = {x for x, y in self._arrived.copy().items() if not isinstance(y, DataError)}
            self._unasked = {x for x in remote if x in self._lacking and x not in here}
            self._queue = weakref.ref(queue)
        return self._unasked

    def fetch_ahead(self, queue: FetchQueue, rows: Ranges | None = None) -> None:
        """Ask for the groups under `rows`, or else for all."""
        if unasked := self.unasked(queue):
            groups = self._own if rows is None else self.groups.under(rows)
            wanted = [x for x in groups.tolist() if x in unasked]
            unasked.difference_update(wanted)
            queue.add(self._fetches(wanted))

    def fetch_now(self, program: Program, request: Request, groups: list[int]) -> None:
        known = self.groups
        wanted = [x for x in groups if known.is_remote[x] and x not in known.last]
        if fetches := list(self._fetches(wanted)):
            fetch_and_count(program, fetches, request.stopping)

    def load(self, program: Program, request: Request, group: int, *, waits: bool) -> None:
        """Decode a group, unless that is done, or another thread is at it and `waits` is unset."""
        lock = self._locks.setdefault(group, threading.Lock())
        if not lock.acquire(waits):
            return
        try:
            _, attempt = self._failures.get(group, ("", -1))
            if group in self._lacking and attempt < request.attempt and not request.stopping[0]:
                self._fill(program, request, group, waits=waits)
        except DataError as error:
            self._failures[group] = str(error), request.attempt
        finally:
            lock.release()

    def warm_ups(self, memory: object, stopping: Array, attempt: int) -> Iterator[WarmUp | None]:
        request = Request(self._own, self._own, stopping, attempt)
        for group in self._own.tolist():
            is_remote = self.groups.is_remote[group]
            while is_remote and group in self._lacking and group not in self._arrived:
                yield None
            yield WarmUp(Program(), memory, functools.partial(self._warm_up, request, group))

    def faults(self, rows: Array) -> dict[int, str]:
        """Why some of these rows have no value, by their index."""
        found: dict[int, str] = {}
        groups = self.groups.starts.searchsorted(rows, side="right") - 1
        for group in {*groups.tolist()} & {*self._flaws.copy(), *self._failures.copy()}:
            ours = np.flatnonzero(groups == group)
            for flawed, cause in reversed(self._flaws.get(group, [])):
                nearest = flawed[flawed.searchsorted(rows[ours]).clip(max=len(flawed) - 1)]
                found |= dict.fromkeys(ours[nearest == rows[ours]].tolist(), cause)
            if failure := self._failures.get(group):
                found |= dict.fromkeys(ours.tolist(), failure[0])
        return found

    def _warm_up(self, request: Request, group: int, program: Program) -> None:
        with program.in_python(Meter.DECODE):
            self.load(program, request, group, waits=False)

    def _fill(self, program: Program, request: Request, group: int, *, waits: bool) -> None:
        """`waits` is for a subclass whose groups other ranks may be filling."""
        first, end = self.groups.starts[group : group + 2].tolist()
        flaws: list[Flaw] = []

        def numbered() -> Iterator[tuple[int, DecodedRows]]:
            row = first
            for piece in self._decode(program, group):
                if request.stopping[0]:
                    return
                flaws.extend(Flaw(row + x.rows, x.cause) for x in piece.flaws)
                yield row, piece
                row += piece.row_count

        self._store(first, end, numbered())
        if not request.stopping[0]:
            if flaws:
                self._flaws[group] = flaws
            self._note_filled(group)

    def _note_filled(self, group: int) -> None:
        self._failures.pop(group, None)
        self._arrived.pop(group, None)
        self._lacking.remove(group)

    def _decode(self, program: Program, group: int) -> Iterator[DecodedRows]:
        groups = self.groups
        index, number = groups.index_of(group)
        if pieces := groups.last.get(group):
            index.objects.check()
            yield from pieces
            return
        stored = self._arrived.pop(group, None)
        if isinstance(stored, DataError):
            raise DataError(str(stored))
        nbytes = np.diff(index.starts[number : number + 2])[0] * index.row_sizes[number]
        remembers, pieces = groups.remembers and nbytes <= _LARGEST_REMEMBERED_BYTES, []
        try:
            for piece in index.decode(number, _StoredBytes(index, number, stored).read):
                program.meters[Meter.DECODED_BYTES] += piece.values.nbytes
                pieces += [piece] * bool(remembers)
                yield piece
        except DataError:
            index.objects.check()  # A file that has changed is the true cause.
            raise
        index.objects.check()
        program.meters[Meter.DECODED_CHUNKS] += 1
        groups.last = {group: pieces} if remembers else {}

    def _fetches(self, wanted: list[int]) -> Iterator[Fetch]:
        """For sorted groups."""
        groups = np.array(wanted, np.int64)
        cuts = np.flatnonzero(np.diff(self.groups.parts[groups])) + 1
        for ours in np.split(groups, cuts) if wanted else ():
            index, first = self.groups.index_of(ours[0])
            extents = index.extents[ours - ours[0] + first]
            for some, nbytes in divide(np.zeros_like(ours), extents, 0, self.groups.fetch_size):
                note = functools.partial(_note_arrival, self._arrived, ours[some].tolist())
                yield Fetch(index.objects, extents[some], nbytes, note)


class _StoredBytes(NamedTuple):
    """The object that a group lies in, with the group's own bytes if they were fetched."""

    groups: GroupIndex
    group: int
    fetched: Array | None

    def read(self, offset: int, size: int) -> bytes | Array:
        number, start, length = self.groups.extents[self.group].tolist()
        if self.fetched is not None and start <= offset and offset + size <= start + length:
            return self.fetched[offset - start : offset - start + size]
        return self.groups.objects.read(number, offset, size)


def load_groups(
    program: Program, request: Request, needs: Sequence[tuple[GroupBuffer, Iterable[int]]]
) -> None:
    """First decode all that nobody else has taken; only then wait for the others."""
    with program.in_python(Meter.DECODE):
        for waits in (False, True):
            for buffer, groups in needs:
                for group in groups:
                    buffer.load(program, request, group, waits=waits)


def _note_arrival(
    arrived: dict[int, Array | DataError], groups: list[int], fetched: Fetched
) -> None:
    for k, group in enumerate(groups):
        if fetched.addresses[k]:
            arrived[group] = bytes_at(fetched.addresses[k], fetched.sizes[k], fetched.memory)
        elif not isinstance(arrived.get(group), np.ndarray):  # A late failure replaces no bytes.
            arrived[group] = fetched.errors.get(k) or DataError("it could not be fetched")
