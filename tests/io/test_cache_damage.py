"""Whatever happens to the cache's folder costs only a fetch."""

import contextlib
import errno
import os
import shutil
import sqlite3

import numpy as np
import pytest

import stoker
from stoker.io.cache import database, entries
from stoker.io.objects import Traffic
from tests.io.support import check_fetch, opened, start_python, write

EXTENTS = [(0, k * 90_000, 70_000) for k in range(4)]


@pytest.fixture
def own(tmp_path):
    return tmp_path / "cache" / "stoker-cache"


@pytest.fixture
def epoch(http_server, own):
    """A function that reads all the extents of one open file, and counts its requests."""
    data = write(http_server.folder / "a", 400_000)
    file = opened(http_server, http_server.url("a"), cache=own.parent)
    return lambda: check_fetch(file, data, EXTENTS).requests


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def execute(own, statement):
    with contextlib.closing(sqlite3.connect(own / database.LEDGER_NAME)) as connection:
        connection.executescript(statement)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, _: flip(path, 0),
        lambda path, _: flip(path, 69_999),
        lambda path, _: flip(path, -1),
        lambda path, _: os.truncate(path, 70_000),
        lambda path, _: os.truncate(path, 0),
        lambda path, _: path.write_bytes(bytes(path.stat().st_size)),
        lambda path, _: path.unlink(),
        lambda path, other: shutil.copy(other, path),
    ],
    ids=["first", "last", "checksum", "cut", "empty", "zeros", "gone", "swapped"],
)
def test_a_damaged_entry_is_fetched_again(epoch, own, damage):
    epoch()
    damage(*sorted(own.rglob("*.entry"))[:2])
    assert [epoch(), epoch()] == [1, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda own: shutil.rmtree(own.parent),
        lambda own: [shutil.rmtree(x) for x in own.glob("?")],
        lambda own: (own / database.LEDGER_NAME).unlink(),
        lambda own: (own / database.LEDGER_NAME).write_bytes(b"something else" * 999),
        lambda own: os.truncate(own / database.LEDGER_NAME, 9000),
        lambda own: execute(own, "PRAGMA user_version = 99"),
        lambda own: execute(own, "DROP TABLE entries"),
        lambda own: execute(own, "DELETE FROM total"),
        lambda own: execute(own, "UPDATE total SET cost = 1e15"),
        lambda own: execute(own, "UPDATE entries SET size = 'many'"),
        lambda own: execute(own, "UPDATE entries SET start = start - 9, stop = stop - 9"),
    ],
    ids=[
        "folder",
        "files",
        "gone",
        "junk",
        "cut",
        "layout",
        "table",
        "total",
        "sum",
        "type",
        "moved",
    ],
)
def test_a_damaged_ledger_or_a_deleted_folder_is_made_again(epoch, own, damage):
    epoch()
    damage(own)
    assert [epoch(), epoch()] == [4, 0]


def test_random_damage_to_the_ledger_gives_no_wrong_byte(epoch, own):
    random, path = np.random.default_rng(0), own / database.LEDGER_NAME
    for _ in range(40):
        epoch()
        data = np.fromfile(path, np.uint8)
        data[random.choice(np.flatnonzero(data), 3)] = random.integers(0, 256, 3)
        data.tofile(path)
        database.close_connections()
    epoch()


def test_it_deletes_only_its_own_files(epoch, own, http_server):
    epoch()
    subfolder = next(own.glob("?"))
    others = [own.parent / "notes", own / "notes", subfolder / "notes", subfolder / "0.entry"]
    for path in others:
        path.write_text("mine")
    execute(own, "PRAGMA user_version = 99")
    epoch()
    opened(http_server, http_server.url("a"), cache=own.parent, cache_size=1).read(0, 0, 9)
    assert [x.read_text() for x in others] == ["mine"] * 4
    assert list(own.rglob("*.entry")) == others[-1:]


@pytest.mark.parametrize("writes_some", [False, True])
def test_a_full_disk_warns_once_and_leaves_nothing(epoch, own, monkeypatch, writes_some):
    def writev(descriptor, pieces):
        if writes_some:
            return os.write(descriptor, pieces[0][:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(entries.os, "writev", writev)
    with pytest.warns(
        stoker.StokerWarning, match="cannot be written .*no (space|room)|No space"
    ) as x:
        assert [epoch(), epoch()] == [4, 4]
    assert len(x) == 1
    assert not list(own.rglob("*.entry"))
    monkeypatch.undo()
    assert [epoch(), epoch()] == [4, 0]


def test_a_read_only_cache_still_gives_what_it_has(epoch, monkeypatch):
    epoch()
    database.close_connections()
    connect = database._connect
    monkeypatch.setattr(database, "_connect", lambda path, _: connect(path, "ro"))
    with pytest.warns(stoker.StokerWarning, match="cannot be written") as caught:
        assert [epoch(), epoch()] == [0, 0]
    assert len(caught) == 1


def test_a_folder_that_cannot_be_made_warns_once(epoch, own):
    own.parent.write_text("a file")
    with pytest.warns(stoker.StokerWarning, match="cannot be written") as caught:
        assert [epoch(), epoch()] == [4, 4]
    assert len(caught) == 1


def test_a_process_that_keeps_the_ledger_locked_is_not_waited_for(epoch, own, monkeypatch):
    epoch()
    database.close_connections()
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.01)
    with contextlib.closing(sqlite3.connect(own / database.LEDGER_NAME)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.warns(stoker.StokerWarning, match="keeps it locked"):
            assert epoch() == 4


READER = """
import os, signal, sys, warnings
import numpy as np
from stoker.io.storage import Storage
from tests.io.support import check_fetch

warnings.simplefilter("error")
url, path, cache, seed = sys.argv[1:]
data, random = np.fromfile(path, np.uint8).tobytes(), np.random.default_rng(int(seed))
for turn in range(25):
    if turn == 12 and seed == "0":
        os.writev = lambda x, y: (os.write(x, y[0][:999]), os.kill(os.getpid(), signal.SIGKILL))
    file = Storage(cache=cache, cache_size="600kB").locate(url).file()
    check_fetch(file, data, [(0, 30_000 * int(x), 20_000) for x in random.integers(0, 60, 6)])
"""


def test_processes_share_a_small_cache_while_one_is_killed(http_server, own):
    url, data = http_server.url("a"), write(http_server.folder / "a", 2_000_000)
    readers = [start_python(READER, url, http_server.folder / "a", own.parent, k) for k in range(3)]
    assert [(x.communicate()[1], x.returncode) for x in readers] == [("", -9), ("", 0), ("", 0)]
    assert sum(x.stat().st_blocks * 512 for x in own.rglob("*")) <= 600_000
    with contextlib.closing(sqlite3.connect(own / database.LEDGER_NAME)) as connection:
        rows = connection.execute("SELECT * FROM entries").fetchall()
    assert {x.name for x in own.rglob("*.entry")} <= {entries.CacheEntry(*x[:5]).name for x in rows}

    file = opened(http_server, url, cache=own.parent)
    extents = [(0, 30_000 * k, 20_000) for k in range(60)]
    assert check_fetch(file, data, extents).requests < 60
    assert check_fetch(file, data, extents) == Traffic()
