"""Opens the ledger's SQLite file, and starts the cache afresh if that is unknown or damaged.

It has a rollback journal, which unlike WAL works on read-only and on shared file systems.
"""

import atexit
import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from stoker.io.cache.entries import remove_all_entries
from stoker.threads import Lock

Result = TypeVar("Result")

LEDGER_NAME = "ledger.sqlite"
# It stands for the tables, and for the names and contents of the entries' files.
_LAYOUT = 1
_SCHEMA = f"""
PRAGMA synchronous = OFF;
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE entries (
    object TEXT, start INT, stop INT, version INT, size INT,
    cost INT, used INT, owner INT, is_written INT,
    PRIMARY KEY (object, start, stop, version, size)
) WITHOUT ROWID;
CREATE INDEX by_use ON entries (used, owner);
CREATE TABLE total (cost INT);
INSERT INTO total VALUES (0);
CREATE TRIGGER added AFTER INSERT ON entries BEGIN UPDATE total SET cost = cost + new.cost; END;
CREATE TRIGGER removed AFTER DELETE ON entries BEGIN UPDATE total SET cost = cost - old.cost; END;
PRAGMA user_version = {_LAYOUT};
COMMIT;
"""
_BUSY_SECONDS = 5
# These say nothing against the file's contents.
_OUTSIDE_CAUSES = ("BUSY", "LOCKED", "FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "NOMEM")

_MOST_CONNECTIONS = 4

# SQLite would have threads poll for their turn.
_lock = Lock()
# With each is its file's inode, by which a ledger that was deleted or made again is noticed.
_connections: dict[Path, tuple[sqlite3.Connection, int]] = {}


class _UnusableError(Exception):
    """The file is missing, damaged or of another layout."""


def with_database(folder: Path, work: Callable[[sqlite3.Connection], Result]) -> Result:
    """Do `work` and commit it. It raises `OSError` if the database cannot be used just now."""
    with _lock:
        with contextlib.suppress(_UnusableError):
            return _attempt(folder, work)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "rebuilding.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with contextlib.suppress(_UnusableError):  # Another process may have been first.
                return _attempt(folder, work)
            try:
                _rebuild(folder)
                return _attempt(folder, work)
            except (_UnusableError, sqlite3.Error) as error:
                raise OSError(str(error)) from error


def _attempt(folder: Path, work: Callable[[sqlite3.Connection], Result]) -> Result:
    path = folder / LEDGER_NAME
    try:
        with _connection(path) as database:
            if database.execute("PRAGMA user_version").fetchone() != (_LAYOUT,):
                raise _UnusableError("its layout is unknown")
            return work(database)
    except sqlite3.Error as error:
        _close(path)
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if code.startswith("BUSY"):
            raise TimeoutError("another process keeps it locked") from error
        if code.startswith(_OUTSIDE_CAUSES) and code != "READONLY_DBMOVED" and path.exists():
            raise OSError(str(error)) from error
        raise _UnusableError(str(error)) from error
    except (TypeError, ValueError, OverflowError) as error:  # A damaged row may hold anything.
        raise _UnusableError(str(error)) from error


def _connection(path: Path) -> sqlite3.Connection:
    try:
        inode = path.stat().st_ino
    except FileNotFoundError as error:
        raise _UnusableError("it is gone") from error
    if path not in _connections or _connections[path][1] != inode:
        _close(path)
        if len(_connections) >= _MOST_CONNECTIONS:
            _close(next(iter(_connections)))
        _connections[path] = (_connect(path, "rw"), inode)
        # A power cut may cost the cache, but a killed process cannot.
        _connections[path][0].executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=TRUNCATE")
    return _connections[path][0]


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(
        uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def _close(path: Path) -> None:
    if path in _connections:
        _connections.pop(path)[0].close()


def close_connections() -> None:
    with _lock:
        for path in list(_connections):
            _close(path)


def _rebuild(folder: Path) -> None:
    _close(folder / LEDGER_NAME)
    for ending in ("", "-journal", "-wal", "-shm"):
        (folder / f"{LEDGER_NAME}{ending}").unlink(missing_ok=True)
    remove_all_entries(folder)
    with contextlib.closing(_connect(folder / LEDGER_NAME, "rwc")) as database:
        database.executescript(_SCHEMA)


# A connection must not be copied into a forked child. These run from the last to the first.
os.register_at_fork(before=close_connections)
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release)
os.register_at_fork(after_in_child=_lock.reset_after_fork)
atexit.register(close_connections)
