"""Which entries there are, what they take on disk, and which of them make room for new ones.

An entry is listed before its file is written, and its file is removed before it is struck off, so
a killed process leaves no file uncounted. Rows go in and out as JSON, since `sqlite3` would give
up the GIL for each.
"""

import json
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stoker.io.cache.entries import MOST_ENTRY_BYTES, SUBFOLDERS, CacheEntry, remove_entry

ANY_VERSION = 0

_PAGE = 4096
# What the folders and an empty database take; and a row there, with its name in a folder.
_FIXED_COST, _ROW_COST = (len(SUBFOLDERS) + 8) * _PAGE, 512
# Finding what to evict is costly, so a little more than is needed goes.
_SPARE_SHARE, _MOST_SPARE_BYTES = 64, 32 << 20
# After turning away so many times the cache's size, a source may have moved on to other data.
_MOST_TURNED_AWAY = 8

_KEY = "object, start, stop, version, size"
_ITEM = [f"json_extract(item.value, '$[{k}]')" for k in range(6)]
_LISTED = f"({_KEY}) IN (SELECT {', '.join(_ITEM[:5])} FROM json_each(:items) AS item)"
_PAIRS = f"""
SELECT json_group_array(json_array(item.key, {_KEY}))
FROM json_each(:items) AS item CROSS JOIN entries WHERE object = {_ITEM[0]} AND """
_OVERLAPPING = f"""{_PAIRS} is_written AND {_ITEM[3]} IN (version, {ANY_VERSION})
AND start > {_ITEM[1]} - {MOST_ENTRY_BYTES} AND start < {_ITEM[2]} AND stop > {_ITEM[1]}"""
_CONTAINED = f"{_PAIRS} start >= {_ITEM[1]} AND start < {_ITEM[2]} AND stop <= {_ITEM[2]}"
_TOUCH = f"UPDATE entries SET used = :now, owner = :owner WHERE {_LISTED}"
_ADD = f"""INSERT OR IGNORE INTO entries
SELECT {", ".join(_ITEM)}, :now, :owner, 0 FROM json_each(:items) AS item"""
_EVICTABLE = f"""SELECT {_KEY}, cost FROM entries INDEXED BY by_use
WHERE owner != :owner OR used < :since ORDER BY used"""


class Lookup(NamedTuple):
    """A range of an object that is looked for."""

    object: str
    start: int
    end: int
    version: int


class Ledger:
    """One source's dealings with the database. Each method is work for `with_database`.

    The least recently used entries are evicted first. But a source spares those that it, or
    another process with the same data, has used since it was opened, and turns the new ones away.
    Otherwise an epoch that is too large would evict nearly every entry before its next use.
    """

    def __init__(self, folder: Path, size: int) -> None:
        self.owner = 0
        self._folder, self._room = folder, max(size - _FIXED_COST, 0)
        self._since, self._turned_away, self._next_search = time.time_ns(), 0, 0

    def find(
        self, database: sqlite3.Connection, wanted: Sequence[Lookup]
    ) -> list[list[CacheEntry]]:
        return self._pairs(database, _OVERLAPPING, wanted)

    def touch(self, database: sqlite3.Connection, entries: Sequence[CacheEntry]) -> None:
        database.execute("BEGIN IMMEDIATE")
        self._execute(database, _TOUCH, entries)
        self._trim(database)

    def reserve(
        self, database: sqlite3.Connection, entries: Sequence[CacheEntry], insists: bool = False
    ) -> list[bool]:
        """List those for which there is room, and say which they are."""
        database.execute("BEGIN IMMEDIATE")
        block = min(max(os.statvfs(self._folder).f_frsize, _PAGE), 4 * _PAGE)
        costs = [-(-x.file_bytes // block) * block + _ROW_COST for x in entries]
        free, needed = self._trim(database), sum(x for x in costs if x <= self._room)
        if free < needed and (insists or self._turned_away >= self._next_search):
            spare = min(self._room // _SPARE_SHARE, _MOST_SPARE_BYTES)
            free += self._evict(database, needed + spare - free, spares_own=not insists)
            if free < needed:
                self._next_search = self._turned_away + self._room // _SPARE_SHARE
        fits = []
        for cost in costs:
            fits.append(cost <= free)
            free -= cost * fits[-1]
            self._turned_away += cost * (not fits[-1] and cost <= self._room)
        if self._turned_away > _MOST_TURNED_AWAY * self._room:
            self._since, self._turned_away, self._next_search = time.time_ns(), 0, 0
        rows = [(*x, cost) for x, cost, fit in zip(entries, costs, fits, strict=True) if fit]
        self._execute(database, _ADD, rows)
        return fits

    def publish(self, database: sqlite3.Connection, entries: Sequence[CacheEntry]) -> None:
        """Let written entries be found, in place of any that lie within them."""
        database.execute("BEGIN IMMEDIATE")
        self._execute(database, f"UPDATE entries SET is_written = 1 WHERE {_LISTED}", entries)
        needless = []
        for entry, within in zip(entries, self._pairs(database, _CONTAINED, entries), strict=True):
            # One that is not listed was evicted while it was being written.
            needless += [x for x in within if x != entry] if entry in within else [entry]
        self._remove(database, needless)

    def discard(self, database: sqlite3.Connection, entries: Sequence[CacheEntry]) -> None:
        database.execute("BEGIN IMMEDIATE")
        self._remove(database, entries)

    def _trim(self, database: sqlite3.Connection) -> int:
        """The bytes that are free, once what a larger `cache_size` let in is gone."""
        free = self._room - int(database.execute("SELECT cost FROM total").fetchone()[0])
        if free < 0:
            free += self._evict(database, -free, spares_own=False)
        if not 0 <= free <= self._room:
            raise ValueError("the total is not that of the entries")
        return free

    def _evict(self, database: sqlite3.Connection, wanted: int, spares_own: bool) -> int:
        """Free so many bytes if that is possible, and give the number that were freed."""
        since = self._since if spares_own else 2**63 - 1
        rows = database.execute(_EVICTABLE, {"owner": self.owner, "since": since})
        victims, freed = [], 0
        while freed < wanted and (row := rows.fetchone()):
            victims.append(CacheEntry(*row[:-1]))
            freed += row[-1]
        rows.close()
        self._remove(database, victims)
        return freed

    def _remove(self, database: sqlite3.Connection, entries: Sequence[CacheEntry]) -> None:
        for entry in entries:
            remove_entry(self._folder, entry.name)
        if entries:
            self._execute(database, f"DELETE FROM entries WHERE {_LISTED}", entries)

    def _pairs(
        self, database: sqlite3.Connection, query: str, items: Sequence[Lookup | CacheEntry]
    ) -> list[list[CacheEntry]]:
        found: list[list[CacheEntry]] = [[] for _ in items]
        for index, name, *numbers in json.loads(self._execute(database, query, items)[0][0]):
            entry = CacheEntry(name, *map(int, numbers))
            if not 0 <= entry.start < entry.end <= min(entry.size, entry.start + MOST_ENTRY_BYTES):
                raise ValueError("an entry has an impossible range")
            found[index].append(entry)
        return found

    def _execute(
        self, database: sqlite3.Connection, statement: str, items: Sequence[object]
    ) -> list[tuple[str]]:
        values = {"items": json.dumps(items), "now": time.time_ns(), "owner": self.owner}
        return database.execute(statement, values).fetchall()
