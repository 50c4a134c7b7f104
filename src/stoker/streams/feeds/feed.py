"""What every feed is: named fields, and series of rows that a cursor hands over in blocks."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stoker.errors import ConfigError, StokerError
from stoker.fields import Array
from stoker.streams.clock import DAWN
from stoker.streams.feeds.ids import SeriesIds, with_room
from stoker.streams.feeds.start import After, Start

# A block holds about this many values, which bounds the memory of every feed.
BLOCK_VALUES = 1 << 17
# Columns that need no parsing come so quickly that in smaller blocks Python takes half of the time.
COLUMNAR_BLOCK_VALUES = 4 * BLOCK_VALUES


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
    """A block of a feed's rows, with their times. An empty one can still advance `settled`.

    Each series' rows are in time order. Those of different series may be mixed in any way.
    """

    times: Array  # int64 (rows,)
    values: Array  # float64 (rows, fields)
    series: Array  # int64 (rows,): numbers from the feed's `SeriesIds`.
    settled: int = DAWN  # No later block has a row at or before this time.
    after_gap: Array | None = None  # bool (rows,), if there may be any.
    missed: int = 0  # Rows that appeared too far back for the reader to fetch.

    @staticmethod
    def none(fields: int) -> "TimedRows":
        return TimedRows(np.empty(0, np.int64), np.empty((0, fields)), np.empty(0, np.int64))

    @staticmethod
    def join(blocks: Sequence["TimedRows"]) -> "TimedRows":
        if len(blocks) == 1:
            return blocks[0]
        times = np.concatenate([block.times for block in blocks])
        values = np.concatenate([block.values for block in blocks])
        series = np.concatenate([block.series for block in blocks])
        joined = TimedRows(times, values, series, max(block.settled for block in blocks))
        if any(block.after_gap is not None for block in blocks):
            joined.after_gap = np.concatenate([block.gap_marks() for block in blocks])
        return joined

    def pick(self, index: slice | Array) -> "TimedRows":
        after_gap = None if self.after_gap is None else self.after_gap[index]
        parts = self.times[index], self.values[index], self.series[index]
        return TimedRows(*parts, self.settled, after_gap)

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
    """One time series or many, as rows of float64 values. Each series is in time order.

    `read`, `sql`, `resample`, `align` and `Push` make one. A time is int64 nanoseconds since 1970
    in UTC, and a missing value is NaN.

    Attributes:
        fields: The names of the values in a row.
        counts: What happened to the rows in the latest reading: how many `rows` were passed on, and
            how many were `duplicate`, `late` or `backward`. After `align`, also the moments that
            were `gaps`, and the `unused` rows that no moment took.
    """

    _rewinds = True

    def __init__(self, name: str, fields: tuple[str, ...], ids: SeriesIds) -> None:
        self._name = name
        self._ids = ids
        self.fields = fields
        self.counts = Counts()

    def __repr__(self) -> str:
        return f"<feed of {', '.join(self.fields)} from {self._name}>"

    def load(self, *, ids: bool = False) -> tuple[Array, ...]:
        """All rows that are there now. A `Push` gives each row only once.

        Args:
            ids: Whether to give each row's id too.

        Returns:
            The int64 times (rows,) and the float64 values (rows, fields), and with `ids` an array
                of objects (rows,).
        """
        rows = self._load()
        loaded = rows.times, np.ascontiguousarray(rows.values)
        if not ids:
            return loaded
        return *loaded, np.fromiter(self._ids.ids, object)[rows.series]

    @property
    @abc.abstractmethod
    def _is_finished(self) -> bool:
        """Whether no row will ever come beyond those that are there now."""

    @abc.abstractmethod
    def _open(self, live: bool, start: Start | None = None) -> FeedCursor:
        """Start a reading. Unless it is `live`, it ends with the rows that are there now.

        A feed that can seek leaves out rows that `start` does not need.
        """

    def _load(self) -> TimedRows:
        none = TimedRows.none(len(self.fields))
        return self._scan(lambda cursor: TimedRows.join([none, *drain(cursor)]))

    def _scan(self, gather: Callable[[FeedCursor], TimedRows]) -> TimedRows:
        """What `gather` makes of the rows that are there now. A feed may have it start again."""
        return gather(self._open(live=False))

    def _peek(self) -> TimedRows:
        """As `_load`, but leaving the rows for the next reader where that can be done."""
        return self._load()

    def _latest(self) -> After:
        """The time of each series' newest row."""
        newest = np.full(1, DAWN)
        for rows in drain(self._open(live=False)):
            newest = with_room(newest, len(self._ids), DAWN)
            np.maximum.at(newest, rows.series, rows.times)
        return After(dict(zip(self._ids.keys, newest.tolist(), strict=False)))


def drain(cursor: FeedCursor) -> Iterator[TimedRows]:
    """The blocks of a reading that is not live."""
    with contextlib.closing(cursor), contextlib.suppress(EndOfStream):
        while rows := cursor.take(None):
            yield rows


def ids_seen(feed: Feed) -> Sequence[object]:
    """Those of the series whose rows it has read so far."""
    return feed._ids.ids


def require_feed(feed: Feed) -> Feed:
    if not isinstance(feed, Feed):
        raise ConfigError(
            f"a feed from read, sql, align, resample or Push is needed, not {type(feed)}"
        )
    return feed
