"""The cache as its users see it. Whatever goes wrong in it is a miss."""

import functools
import hashlib
import io
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from stoker.errors import warn_once
from stoker.fields import Array
from stoker.io.cache.batching import Batcher
from stoker.io.cache.database import with_database
from stoker.io.cache.entries import (
    MOST_ENTRY_BYTES,
    CacheEntry,
    read_entry,
    remove_entry,
    write_entry,
)
from stoker.io.cache.holding import Holding
from stoker.io.cache.ledger import Ledger, Lookup

Item = TypeVar("Item")
Result = TypeVar("Result")

# The end of a range that goes on to the end of its object.
NO_END = 1 << 62

_OWN_FOLDER = "stoker-cache"
_REST_SECONDS = 60
_INDEX_VERSION = 1  # An index's identity has its file's version.


def object_id(identity: object) -> str:
    """What the cache calls an object. Its `repr` must tell it from every other."""
    return hashlib.blake2b(ascii(identity).encode(), digest_size=16).hexdigest()


class FolderCache:
    """One source's use of a cache folder, which other threads, processes and runs may share."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder / _OWN_FOLDER
        self._ledger = Ledger(self._folder, size)
        self._batchers: dict[object, Batcher[Any, Any]] = {}
        self._rests_until, self._has_warned = 0.0, False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batchers": {}, "_rests_until": 0.0}

    def introduce(self, identity: object) -> None:
        """Say where the source's data lies. Only the first place counts."""
        self._ledger.owner = self._ledger.owner or int(object_id(identity)[:12], 16)

    def find(
        self, wanted: Sequence[Lookup], touches: bool = True
    ) -> Sequence[Sequence[CacheEntry]]:
        """For each range, the entries that overlap it. If it `touches`, they count as used."""
        found = self._batched(self._find, wanted)
        if touches:
            self._batched(self._touch, [entry for some in found for entry in some])
        return found

    def read(self, holding: Holding, start: int, end: int) -> memoryview | None:
        """A range that `holding` covers, or None if an entry proves to be gone or damaged."""
        data = np.empty(end - start, np.uint8).data
        for entry, first, last in holding.pieces(start, end):
            if not read_entry(self._folder, entry, first, data[first - start : last - start]):
                self.discard([entry])
                return None
        return data

    def keep(
        self,
        name: str,
        version: int,
        size: int,
        start: int,
        data: memoryview,
        insists: bool = False,
    ) -> None:
        """Store bytes from `start` of an object, if there is room or the caller insists."""
        end, step = start + len(data), MOST_ENTRY_BYTES
        entries = [
            CacheEntry(name, x, min(x + step, end), version, size) for x in range(start, end, step)
        ]
        fits = self._batched(self._insist if insists else self._reserve, entries)
        if not (entries := [entry for entry, fit in zip(entries, fits, strict=True) if fit]):
            return
        try:
            for entry in entries:
                write_entry(self._folder, entry, data[entry.start - start : entry.end - start])
        except OSError as error:
            self.discard(entries)
            if not isinstance(error, FileNotFoundError):  # A deleted folder is made again.
                self._warn(error)
        else:
            self._batched(self._publish, entries)

    def discard(self, entries: Sequence[CacheEntry]) -> None:
        try:
            for entry in entries:  # On a full disk this comes first, to let the ledger be written.
                remove_entry(self._folder, entry.name)
        except OSError as error:
            self._warn(error)
        self._transact(self._ledger.discard, entries)

    def index(
        self, identity: object, build: Callable[[], Array], holds: Callable[[], bool]
    ) -> Array:
        """The stored array, or else a built one, which is stored if `identity` then still holds."""
        if (array := self.recall(identity)) is None:
            array = build()
            if holds():
                self.note(identity, array)
        return array

    def recall(self, identity: object) -> Array | None:
        """The array that was last noted under `identity`, if it is still there."""
        if entries := self.find([_lookup_of_note(identity)])[0]:
            holding = Holding(entries)
            if holding.covers(0, holding.size) and (data := self.read(holding, 0, holding.size)):
                return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        return None

    def note(self, identity: object, array: Array) -> None:
        """Store an array in place of any other under `identity`."""
        lookup, stream = _lookup_of_note(identity), io.BytesIO()
        np.lib.format.write_array(stream, array, allow_pickle=False)
        if earlier := self.find([lookup], touches=False)[0]:
            self.discard(earlier)
        self.keep(lookup.object, lookup.version, stream.tell(), 0, stream.getbuffer(), insists=True)

    def _find(self, wanted: list[Lookup]) -> Sequence[Sequence[CacheEntry]]:
        return self._transact(self._ledger.find, wanted) or [()] * len(wanted)

    def _touch(self, entries: list[CacheEntry]) -> Sequence[object]:
        self._transact(self._ledger.touch, entries)
        return entries

    def _reserve(self, entries: list[CacheEntry], insists: bool = False) -> Sequence[bool]:
        reserve = functools.partial(self._ledger.reserve, insists=insists)
        return self._transact(reserve, entries) or [False] * len(entries)

    def _insist(self, entries: list[CacheEntry]) -> Sequence[bool]:
        return self._reserve(entries, insists=True)

    def _publish(self, entries: list[CacheEntry]) -> Sequence[object]:
        self._transact(self._ledger.publish, entries)
        return entries

    def _batched(
        self, work: Callable[[list[Item]], Sequence[Result]], items: Sequence[Item]
    ) -> Sequence[Result]:
        key = (work.__name__, os.getpid())  # A forked child must not wait for its parent's threads.
        batcher = self._batchers.get(key) or self._batchers.setdefault(key, Batcher())
        return batcher.run(work, items) if items else ()

    def _transact(
        self, work: Callable[[sqlite3.Connection, Sequence[Item]], Result], items: Sequence[Item]
    ) -> Result | None:
        if time.monotonic() < self._rests_until:
            return None
        try:
            return with_database(self._folder, lambda database: work(database, items))
        except OSError as error:
            if isinstance(error, TimeoutError):  # Each further try would wait as long.
                self._rests_until = time.monotonic() + _REST_SECONDS
            if not isinstance(error, FileNotFoundError):
                self._warn(error)
            return None

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_once(
                f"the cache in {self._folder.parent} cannot be written "
                f"({error.strerror or error}), so what it lacks is fetched each time"
            )


def _lookup_of_note(identity: object) -> Lookup:
    return Lookup(object_id(("index", identity)), 0, NO_END, _INDEX_VERSION)
