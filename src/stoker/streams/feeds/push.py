"""A feed that a program writes to."""

import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError, DataError, StokerError, warn
from stoker.fields import Array
from stoker.streams.clock import Duration, Instant, deadline_after, seconds_until
from stoker.streams.extras import library
from stoker.streams.feeds.feed import EndOfStream, Feed, FeedCursor, TimedRows
from stoker.streams.feeds.ids import SeriesIds
from stoker.streams.feeds.instants import parse_instant, parse_instants, warn_if_no_nanoseconds
from stoker.streams.feeds.order import OrderPolicy, Sorter
from stoker.streams.feeds.start import After, Start
from stoker.streams.feeds.times import TimeSpelling
from stoker.streams.names import Names, parse_names
from stoker.threads import Condition
from stoker.units import parse_count

# The series of one row without an id. Live rows share it, which spares each an array.
_ONLY_SERIES = np.zeros(1, np.int64)


class Push(Feed):
    """A feed that a program writes rows to, from any thread.

    It has one reader at a time, which consumes its rows. Leaving a `with` block closes it.

    Args:
        fields: The names of the values in a row.
        capacity: How many unread rows it holds before `push` waits.
        duplicates: What becomes of a series' rows with one time: `"keep"` all, only the `"first"`
            or the `"last"`, or raise an `"error"`.
        lateness: How far behind its series' newest a row may come, and still be put in its place.
            Every row is held back by this duration.
        backward: What becomes of a row that is later still: `"drop"` or `"error"`.
        unit: That of times which are numbers: `"s"`, `"ms"`, `"us"`, `"ns"` or `"excel"`. By
            default an int counts nanoseconds.
    """

    _rewinds = False

    def __init__(
        self,
        fields: Names,
        *,
        capacity: int = 100_000,
        duplicates: str = "keep",
        lateness: Duration = 0,
        backward: str = "drop",
        unit: str | None = None,
    ) -> None:
        super().__init__("Push", parse_names(fields, "fields"), SeriesIds("Push", is_panel=None))
        self._unit = TimeSpelling(unit=unit).unit
        policy = OrderPolicy.parse(duplicates, lateness, backward)
        self._capacity = parse_count(capacity, "capacity")
        self._sorter = Sorter(self._name, len(self.fields), self._ids, policy, self.counts)
        self._queued: list[TimedRows] = []
        self._queued_rows = 0
        self._closed = False
        self._changed = Condition()
        self._readers: weakref.WeakSet[FeedCursor] = weakref.WeakSet()

    def push(
        self,
        time: Instant | ArrayLike,
        values: ArrayLike | Mapping[str, Any],
        timeout: float | None = 60,
        *,
        id: Any = None,
    ) -> None:
        """Add a copy of one row, or of many.

        Args:
            time: One time or several: datetimes, text, or numbers in the feed's `unit`. One without
                a zone is in UTC.
            values: (fields,) or (rows, fields), in the order of `fields`; or a dict, Series or
                DataFrame that names them.
            timeout: For how many seconds to wait while the feed is full. `None` waits for ever.
            id: The series of all the rows, or a list with that of each. A tuple is one id of
                several parts. Either every row of a feed has an id, or none has.

        Raises:
            StokerError: The feed is closed, or is still full after `timeout`. Nothing was added.
        """
        times = parse_instants(time, "Push", self._unit)
        if self._ids.is_panel is None and self._unit is None:
            warn_if_no_nanoseconds(times, "Push", 'pass unit="{unit}", or else unit="ns"')
        if id is not None and len(times) == 1 and _is_many(id):
            times = times.repeat(len(id))
        values = self._parse_values(values, len(times))
        rows = TimedRows(times, values, self._parse_ids(id, len(times)))
        with self._changed:
            if not self._has_room(len(times)):
                self._await_room(len(times), timeout)
            self._require_open()
            self._enqueue(self._sorter.admit(rows))

    def advance(self, time: Instant) -> None:
        """Promise that no row at or before a time will come, so that nothing waits for one.

        Args:
            time: As in `push`. The promise holds for all series.
        """
        moment = parse_instant(time, "Push", self._unit)
        with self._changed:
            self._require_open()
            self._enqueue(self._sorter.advance(moment))

    def close(self) -> None:
        """End the feed. Its reader still gets every row."""
        with self._changed:
            if not self._closed:
                self._closed = True
                self._enqueue(self._sorter.finish())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _parse_values(self, values: Any, rows: int) -> Array:
        shape = (rows, len(self.fields))
        try:
            if hasattr(values, "keys") and any(field in values for field in self.fields):
                values = np.transpose([values[field] for field in self.fields])
            array = _floats(values)
        except KeyError as error:
            raise DataError(f"Push: the values lack the field {error}") from None
        except (TypeError, ValueError) as error:
            raise DataError(f"Push: values must be numbers: {error}") from None
        is_flat = array.ndim < 2 and 1 in shape and array.size == rows * shape[1]
        if not is_flat and array.shape != shape:
            raise DataError(
                f"Push: {rows} time(s) and the fields {', '.join(self.fields)} "
                f"need values of shape {shape}, not {array.shape}"
            )
        return array.reshape(shape)

    def _parse_ids(self, given: Any, rows: int) -> Array:
        if given is None and rows == 1 and self._ids.is_panel is False:
            return _ONLY_SERIES
        if not _is_many(given):
            number = self._ids.number(given) if rows else 0
            return np.array((number,), np.int64) if rows == 1 else np.full(rows, number)
        listed = given.tolist() if hasattr(given, "tolist") else list(given)
        if len(listed) != rows:
            raise DataError(f"Push: {rows} time(s) need one id or {rows}, not {len(listed)}")
        try:
            codes, ids = library("pandas").factorize(np.fromiter(listed, object, rows))
        except TypeError:
            raise DataError("Push: an id is a number, text, or a tuple of those") from None
        if (codes < 0).any():
            raise DataError(f"Push: row {codes.argmin()} has no id")
        numbers: Array = np.fromiter(map(self._ids.number, ids), np.int64, len(ids))[codes]
        return numbers

    def _has_room(self, rows: int) -> bool:
        return not self._queued_rows or self._queued_rows + rows <= self._capacity

    def _await_room(self, rows: int, timeout: float | None) -> None:
        patience = seconds_until(deadline_after(timeout))
        if not self._changed.wait_for(lambda: self._closed or self._has_room(rows), patience):
            raise StokerError(
                f"Push: nothing read its {self._queued_rows} rows within {timeout} s; "
                "read them, or raise capacity="
            )

    def _require_open(self) -> None:
        if self._closed:
            raise StokerError("Push: the feed is closed")

    def _enqueue(self, rows: TimedRows) -> None:
        if self._queued and not len(rows.times):
            self._queued[-1].settled = max(self._queued[-1].settled, rows.settled)
        else:
            self._queued.append(rows)
            self._queued_rows += len(rows.times)
        self._changed.notify_all()

    @property
    def _is_finished(self) -> bool:
        return self._closed

    def _peek(self) -> TimedRows:
        with self._changed:
            return TimedRows.join([TimedRows.none(len(self.fields)), *self._queued])

    def _latest(self) -> After:
        with self._changed:
            return After(dict(zip(self._ids.keys, self._sorter.newest.tolist(), strict=False)))

    def _open(self, live: bool, start: Start | None = None) -> FeedCursor:
        with self._changed:
            if self._readers:
                raise ConfigError("a Push has one reader at a time; close the other one first")
            if self._closed and self.counts.rows and not self._queued_rows:
                warn("a Push gives each row once, and an earlier reader has taken them all")
            reader = _PushCursor(self, live)
            self._readers.add(reader)
            return reader


def _floats(values: Any) -> Array:
    try:
        return np.array(values, np.float64, order="C")
    except TypeError:  # NumPy does not know pandas' NA.
        cells = np.array(values, object)
        return np.where(library("pandas").isna(cells), np.nan, cells).astype(np.float64, order="C")


def _is_many(id: Any) -> bool:
    """A tuple is one id of several parts."""
    return hasattr(id, "__len__") and not isinstance(id, str | bytes | tuple)


class _PushCursor(FeedCursor):
    """The cursor of a `Push`, which takes all queued rows at once."""

    def __init__(self, feed: Push, live: bool) -> None:
        self._feed = feed
        self._live = live
        self._ended = False

    def take(self, deadline: float | None) -> TimedRows | None:
        feed = self._feed
        with feed._changed:
            if self._live and not feed._changed.wait_for(self._has_news, seconds_until(deadline)):
                return None
            if self._ended or not feed._queued:
                raise EndOfStream("the feed has ended")
            blocks, feed._queued, feed._queued_rows = feed._queued, [], 0
            feed._changed.notify_all()
            self._ended = not self._live
        return TimedRows.join(blocks)

    def _has_news(self) -> bool:
        return bool(self._feed._queued) or self._feed._closed or self._ended

    def close(self) -> None:
        with self._feed._changed:
            self._ended = True
            self._feed._readers.discard(self)
            self._feed._changed.notify_all()
