"""The handling of duplicate, late and backward times.

The result depends only on the rows, not on when they arrive or how they are cut into blocks.
"""

from dataclasses import dataclass

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.streams.clock import DAWN, DUSK, Duration, format_time, parse_duration
from stoker.streams.feeds.feed import Counts, TimedRows
from stoker.streams.names import parse_choice


@dataclass(frozen=True)
class OrderPolicy:
    """The user's choice of what happens to duplicate, late and backward rows."""

    duplicates: str
    lateness: int
    backward: str

    @staticmethod
    def parse(duplicates: str, lateness: Duration, backward: str) -> "OrderPolicy":
        return OrderPolicy(
            parse_choice(duplicates, ("keep", "first", "last", "error"), "duplicates"),
            parse_duration(lateness, "lateness"),
            parse_choice(backward, ("drop", "error"), "backward"),
        )


class Sorter:
    """A buffer that takes rows as they arrive, and releases them in time order.

    A block that it refuses leaves it unchanged.
    """

    def __init__(self, name: str, fields: int, policy: OrderPolicy, counts: Counts) -> None:
        self._name = name
        self._policy = policy
        self._counts = counts
        self._held = TimedRows.none(fields)
        self._newest = DAWN
        self._released = DAWN
        self._promised = DAWN
        self._holds_rows = policy.lateness > 0 or policy.duplicates == "last"
        self._allows_ties = policy.duplicates in ("keep", "last")

    def admit(self, rows: TimedRows) -> TimedRows:
        """Take in `rows`, and return those whose place is now certain."""
        times = rows.times
        if self._holds_rows or rows.missed or not self._advances(times):
            return self._sort(rows, self._promised)
        self._newest = self._released = newest = int(times[-1])
        self._counts.rows += len(times)
        rows.settled = newest - self._allows_ties
        return rows

    def advance(self, time: int) -> TimedRows:
        """Note that no row at or before `time` will come, and return the rows that this settles."""
        return self._sort(self._held.pick(slice(0)), max(time, self._promised))

    def finish(self) -> TimedRows:
        rows = self.advance(DUSK)
        rows.settled = DAWN
        return rows

    def _advances(self, times: Array) -> bool:
        if not len(times) or times[0] <= max(self._newest, self._promised):
            return False
        return len(times) == 1 or bool((times[1:] > times[:-1]).all())

    def _sort(self, rows: TimedRows, promised: int) -> TimedRows:
        times, policy = rows.times, self._policy
        newest_so_far = np.maximum(np.maximum.accumulate(times), self._newest)
        backward = (newest_so_far - times > policy.lateness) | (times <= self._promised)
        lost = int(backward.sum()) + rows.missed
        complaint = self._describe(times[backward]) if lost else ""
        if lost and policy.backward == "error":
            raise DataError(f'{complaint}; allow for it with lateness=, or pass backward="drop"')

        waiting = TimedRows.join([self._held, rows.pick(~backward)])
        waiting = waiting.pick(np.argsort(waiting.times, kind="stable"))
        if policy.duplicates == "error":
            self._refuse_ties(waiting.times)

        self._newest = int(newest_so_far[-1]) if len(times) else self._newest
        self._promised = promised
        first_loss = lost and not self._counts.backward
        self._counts.backward += lost
        self._counts.late += int(((times < newest_so_far) & ~backward).sum())
        ready = self._release(waiting)
        if first_loss:
            warn(f"{complaint}. Such rows are left out and counted; lateness= allows for them")
        return ready

    def _release(self, waiting: TimedRows) -> TimedRows:
        # A row at exactly this time may still come.
        edge = max(self._newest - self._policy.lateness, DAWN + 1)
        limit = max(edge - (self._policy.duplicates == "last"), self._promised)
        count = int(np.searchsorted(waiting.times, limit, "right"))
        ready, self._held = waiting.pick(slice(count)), waiting.pick(slice(count, None))
        if count:
            repeats = self._repeats(ready.times)
            self._counts.duplicate += int(repeats.sum())
            self._released = int(ready.times[-1])
            if self._policy.duplicates == "first":
                ready = ready.pick(~repeats)
            elif self._policy.duplicates == "last":
                ready = ready.pick(~np.append(repeats[1:], False))
        self._counts.rows += len(ready.times)
        ready.settled = max(edge - 1, self._promised, DAWN if self._allows_ties else self._released)
        return ready

    def _repeats(self, times: Array) -> Array:
        repeats: Array = times == np.append(self._released, times)[:-1]
        return repeats

    def _refuse_ties(self, times: Array) -> None:
        if len(tied := times[self._repeats(times)]):
            raise DataError(
                f"{self._name}: two rows have the time {format_time(tied[0])}; "
                'pass duplicates="keep", "first" or "last"'
            )

    def _describe(self, backward_times: Array) -> str:
        if not len(backward_times):
            return f"{self._name}: a row was inserted behind those already read"
        complaint = f"{self._name}: time goes backward, to {format_time(backward_times[0])}"
        if len(backward_times) > 2 and (np.diff(backward_times) < 0).all():
            return f"{complaint}, and on: rows must come oldest first, not newest first"
        return complaint
