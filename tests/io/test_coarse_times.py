"""File systems whose times are whole seconds, where a second write may leave no trace in them."""

import time
from types import SimpleNamespace

import pytest

from stoker.io import file, versions
from stoker.io.failures import ChangedError

SECOND = 10**9


@pytest.fixture
def clock(monkeypatch):
    """It stands half a second after the time of every file, and moves only by sleeping."""
    written, status_of = time.time_ns() // SECOND * SECOND, file.status_of
    clock = SimpleNamespace(age=0.5)

    def coarse_status(path):
        status = status_of(path)
        kept = {x: getattr(status, x) for x in ("st_mode", "st_size", "st_dev", "st_ino")}
        return SimpleNamespace(**kept, st_mtime_ns=written, st_ctime_ns=written)

    clock.time_ns = lambda: written + int(clock.age * SECOND)
    clock.sleep = lambda seconds: setattr(clock, "age", clock.age + seconds)
    monkeypatch.setattr(file, "status_of", coarse_status)
    monkeypatch.setattr(versions, "time", clock)
    return clock


def test_a_file_that_is_written_again_within_the_second_is_noticed(tmp_path, clock):
    (path := tmp_path / "data").write_bytes(b"old")
    opened = file.File.at(path)
    path.write_bytes(b"new")
    with pytest.raises(ChangedError, match="rewritten"):
        opened.check()


def test_ranks_share_a_file_only_once_a_write_would_move_its_time(tmp_path, clock):
    (path := tmp_path / "data").write_bytes(b"old")
    early = file.File.at(path).identity()
    assert 2 <= (age := clock.age) < 2.1
    assert file.File.at(path).identity() == early
    assert clock.age == pytest.approx(age)
