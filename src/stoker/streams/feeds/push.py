"""A feed that a program writes to."""

import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import Array
from stoker.streams.clock import Duration, Instant, deadline_after, seconds_until
from stoker.streams.feeds.feed import EndOfStream, Feed, FeedCursor, TimedRows
from stoker.streams.feeds.order import OrderPolicy, Sorter
from stoker.streams.feeds.times import parse_instants
from stoker.streams.names import Names, parse_names
from stoker.units import parse_count


class Push(Feed):
    """A feed that a program writes rows to, from any threads.

    It holds up to `capacity` rows, until its one reader takes them.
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
    ) -> None:
        super().__init__("Push", parse_names(fields, "fields"))
        policy = OrderPolicy.parse(duplicates, lateness, backward)
        self._capacity = parse_count(capacity, "capacity")
        self._sorter = Sorter(self._name, len(self.fields), policy, self.counts)
        self._queued: list[TimedRows] = []
        self._queued_rows = 0
        self._closed = False
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._readers: weakref.WeakSet[FeedCursor] = weakref.WeakSet()

    def push(
        self,
        time: Instant | ArrayLike,
        values: ArrayLike | Mapping[str, Any],
        timeout: float | None = 60,
    ) -> None:
        """Add one row, or many: times (rows,) and values (rows, fields). Both are copied.

        A dict, Series or DataFrame that names the fields is read by name.
        An int counts nanoseconds, and a time without a zone is in UTC. While the feed is full
        this waits for the reader, and raises after `timeout` seconds, having added nothing.
        """
        times = parse_instants(time, "Push")
        rows = TimedRows(times, self._parse_values(values, len(times)))
        with self._lock:
            if not self._has_room(len(times)):
                self._await_room(len(times), timeout)
            self._require_open()
            self._enqueue(self._sorter.admit(rows))

    def advance(self, time: Instant) -> None:
        """Promise that no row at or before `time` will come, so that `align` need not wait."""
        moment = int(parse_instants([time], "Push")[0])
        with self._lock:
            self._require_open()
            self._enqueue(self._sorter.advance(moment))

    def close(self) -> None:
        """End the feed. Its reader still gets every row."""
        with self._lock:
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
            array = np.array(values, np.float64, order="C")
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

    def _open(self, live: bool) -> FeedCursor:
        with self._lock:
            if self._readers:
                raise ConfigError("a Push has one reader at a time; close the other one first")
            reader = _PushCursor(self, live)
            self._readers.add(reader)
            return reader


class _PushCursor(FeedCursor):
    """The cursor of a `Push`, which takes all queued rows at once."""

    def __init__(self, feed: Push, live: bool) -> None:
        self._feed = feed
        self._live = live
        self._ended = False

    def take(self, deadline: float | None) -> TimedRows | None:
        feed = self._feed
        with feed._lock:
            while self._live and not (feed._queued or feed._closed or self._ended):
                if not feed._changed.wait(seconds_until(deadline)):
                    return None
            if self._ended or not feed._queued:
                raise EndOfStream("the feed has ended")
            blocks, feed._queued, feed._queued_rows = feed._queued, [], 0
            feed._changed.notify_all()
            self._ended = not self._live
        return TimedRows.join(blocks)

    def close(self) -> None:
        with self._feed._lock:
            self._ended = True
            self._feed._readers.discard(self)
            self._feed._changed.notify_all()
