"""What every feed is: named fields, and rows in time order that a cursor hands over in blocks."""

import abc
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import Array
from stoker.streams.clock import DAWN

# A block holds about this many values, which bounds the memory of every feed.
BLOCK_VALUES = 1 << 17


class EndOfStream(StokerError):
    """The signal that a feed has ended, and all its rows have been delivered."""


@dataclass
class Counts:
    """Counters of what happened to a feed's rows."""

    rows: int = 0  # Passed on.
    duplicate: int = 0  # Had the time of an earlier row.
    late: int = 0  # Came out of order, within `lateness`, and were put in their place.
    backward: int = 0  # Came later than that, and were left out.
    gaps: int = 0  # Moments at which `align` had no recent row of some feed.
    unused: int = 0  # Rows that `align` read and no moment took.


@dataclass(slots=True)
class TimedRows:
    """A block of a feed's rows, with their times. An empty one can still advance `settled`."""

    times: Array  # int64 (rows,)
    values: Array  # float64 (rows, fields)
    settled: int = DAWN  # No later block has a row at or before this time.
    after_gap: Array | None = None  # bool (rows,), if there may be any.
    missed: int = 0  # Rows that appeared too far back for the reader to fetch.

    @staticmethod
    def none(fields: int) -> "TimedRows":
        return TimedRows(np.empty(0, np.int64), np.empty((0, fields)))

    @staticmethod
    def join(blocks: Sequence["TimedRows"]) -> "TimedRows":
        if len(blocks) == 1:
            return blocks[0]
        times = np.concatenate([block.times for block in blocks])
        values = np.concatenate([block.values for block in blocks])
        joined = TimedRows(times, values, max(block.settled for block in blocks))
        if any(block.after_gap is not None for block in blocks):
            joined.after_gap = np.concatenate([block.gap_marks() for block in blocks])
        return joined

    def pick(self, index: slice | Array) -> "TimedRows":
        after_gap = None if self.after_gap is None else self.after_gap[index]
        return TimedRows(self.times[index], self.values[index], self.settled, after_gap)

    def gap_marks(self) -> Array:
        return np.zeros(len(self.times), bool) if self.after_gap is None else self.after_gap


class FeedCursor(abc.ABC):
    """A position in a feed, from which one thread takes blocks of rows."""

    @abc.abstractmethod
    def take(self, deadline: float | None) -> TimedRows | None:
        """The next block; None at `deadline`, on the monotonic clock; or `EndOfStream`."""

    @abc.abstractmethod
    def close(self) -> None:
        """End the reading. Any thread may call it, and it wakes a `take` that waits."""


class Feed(abc.ABC):
    """A time series: rows of float64 `fields` in time order.

    `counts` describes the latest reading of it.
    """

    _rewinds = True

    def __init__(self, name: str, fields: tuple[str, ...]) -> None:
        self._name = name
        self.fields = fields
        self.counts = Counts()

    def __repr__(self) -> str:
        return f"<feed of {', '.join(self.fields)} from {self._name}>"

    def load(self) -> tuple[Array, Array]:
        """All rows that are there now: int64 times (rows,) and float64 values (rows, fields)."""
        rows = self._load()
        return rows.times, rows.values

    def _load(self) -> TimedRows:
        blocks = [TimedRows.none(len(self.fields))]
        with contextlib.closing(self._open(live=False)) as cursor, contextlib.suppress(EndOfStream):
            while rows := cursor.take(None):
                blocks.append(rows)
        return TimedRows.join(blocks)

    @abc.abstractmethod
    def _open(self, live: bool) -> FeedCursor:
        """Start a reading. Unless it is `live`, it ends with the rows that are there now."""


def require_feed(feed: Feed) -> Feed:
    if not isinstance(feed, Feed):
        raise ConfigError(f"a feed from read, sql, align or Push is needed, not {type(feed)}")
    return feed
