"""The handling of duplicate, late and backward times, in each series on its own.

The result depends only on the rows, not on when they arrive or how they are cut into blocks.
"""

from dataclasses import dataclass

import numpy as np

from stoker.choices import parse_choice
from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Int64s
from stoker.streams.clock import DAWN, DUSK, Duration, format_time, parse_duration
from stoker.streams.feeds.feed import Counts, TimedRows
from stoker.streams.feeds.ids import SeriesIds, with_room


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


def newest_before(times: Array, series: Array, newest: Array) -> tuple[Array, Array]:
    """For each row the newest time that its series had before it, and each series' newest after.

    `newest` has those from before these rows, and stays as it is.
    """
    before, newest = np.empty(len(times), np.int64), newest.copy()
    rows = np.ascontiguousarray(times), np.ascontiguousarray(series)
    _track_newest(*rows, len(times), newest, before)
    return before, newest


@Kernel
def _track_newest(times: Int64s, series: Int64s, rows: int, newest: Int64s, before: Int64s) -> None:
    row = 0
    while row < rows:
        number = series[row]
        time = newest[number]
        while row < rows and series[row] == number:
            before[row] = time
            time = max(time, times[row])
            row += 1
        newest[number] = time


@Kernel
def _count_ties(times: Int64s, series: Int64s, rows: int, newest: Int64s) -> int:
    """The rows with the time of their series' last, or -1 if any goes back. Moves `newest` on."""
    row = ties = 0
    while row < rows:
        number = series[row]
        time = newest[number]
        while row < rows and series[row] == number:
            if times[row] < time:
                return -1
            ties += times[row] == time
            time = times[row]
            row += 1
        newest[number] = time
    return ties


class Sorter:
    """A buffer that takes rows as they arrive, and releases each series' in time order.

    A block that it refuses leaves it unchanged.
    """

    def __init__(
        self, name: str, fields: int, ids: SeriesIds, policy: OrderPolicy, counts: Counts
    ) -> None:
        self._name = name
        self._ids = ids
        self._policy = policy
        self._counts = counts
        self._held = TimedRows.none(fields)
        # For each series, the newest time that came, and the newest that was released.
        self.newest = np.full(1, DAWN)
        self._released = np.full(1, DAWN)
        self._promised = DAWN
        self._holds_rows = policy.lateness > 0 or policy.duplicates == "last"
        self._allows_ties = policy.duplicates in ("keep", "last")

    def admit(self, rows: TimedRows) -> TimedRows:
        """Take in `rows`, and return those whose place is now certain."""
        if len(self.newest) < (count := len(self._ids.keys)):
            self.newest = with_room(self.newest, count, DAWN)
            self._released = with_room(self._released, count, DAWN)
        if self._holds_rows or rows.missed:
            return self._sort(rows, self._promised)
        if len(rows.times) == 1:  # A live row is worth sparing the work on arrays.
            time, number = rows.times.item(0), rows.series.item(0)
            if time > self.newest.item(number) and time > self._promised:
                self.newest[number] = self._released[number] = time
                self._counts.rows += 1
                if not self._ids.is_panel:
                    rows.settled = time - self._allows_ties
                return rows
        if not self._pass_in_order(rows):
            return self._sort(rows, self._promised)
        self._counts.rows += len(rows.times)
        rows.settled = self._settled(rows.settled)
        return rows

    def advance(self, time: int) -> TimedRows:
        """Note that no row at or before `time` will come, and return the rows that this settles."""
        return self._sort(TimedRows.none(self._held.values.shape[1]), max(time, self._promised))

    def finish(self) -> TimedRows:
        rows = self.advance(DUSK)
        rows.settled = DAWN
        return rows

    def _pass_in_order(self, rows: TimedRows) -> bool:
        """Note `rows` as released, if none of them has to be moved or left out."""
        times, series = np.ascontiguousarray(rows.times), np.ascontiguousarray(rows.series)
        ties = _count_ties(times, series, len(times), newest := self.newest.copy())
        if ties < 0 or (self._promised > DAWN and (times <= self._promised).any()):
            return False
        if ties and not self._allows_ties:
            return False
        self._counts.duplicate += ties
        self.newest, self._released = newest, newest.copy()
        return True

    def _sort(self, rows: TimedRows, promised: int) -> TimedRows:
        times, policy = rows.times, self._policy
        before, newest = newest_before(times, rows.series, self.newest)
        behind = np.maximum(before, times) - times
        backward = (behind > policy.lateness) | (times <= self._promised)
        lost = int(backward.sum()) + rows.missed
        complaint = self._describe(rows.pick(backward), before[backward]) if lost else ""
        if lost and policy.backward == "error":
            raise DataError(f'{complaint}; allow for it with lateness=, or pass backward="drop"')

        waiting = TimedRows.join([self._held, rows.pick(~backward)])
        if self._holds_rows:
            waiting = waiting.pick(np.argsort(waiting.times, kind="stable"))
        if policy.duplicates == "error":
            self._refuse_ties(waiting)

        self.newest, self._promised = newest, promised
        first_loss = lost and not self._counts.backward
        self._counts.backward += lost
        self._counts.late += int(((behind > 0) & ~backward).sum())
        ready = self._release(waiting, max(promised, rows.settled))
        if first_loss:
            warn(f"{complaint}. Such rows are left out and counted; lateness= allows for them")
        return ready

    def _release(self, waiting: TimedRows, settled: int) -> TimedRows:
        policy = self._policy
        # A row exactly `lateness` behind may still come, and would replace one of its time.
        behind = self.newest[waiting.series] - waiting.times
        is_ready = behind >= policy.lateness + (policy.duplicates == "last")
        is_ready |= waiting.times <= settled
        ready, self._held = waiting.pick(is_ready), waiting.pick(~is_ready)
        before, self._released = newest_before(ready.times, ready.series, self._released)
        repeats = ready.times == before
        self._counts.duplicate += int(repeats.sum())
        if policy.duplicates == "first":
            ready = ready.pick(~repeats)
        elif policy.duplicates == "last" and repeats.any():
            nothing = np.full_like(self._released, DAWN)
            after, _ = newest_before(-ready.times[::-1], ready.series[::-1], nothing)
            ready = ready.pick(-ready.times != after[::-1])
        self._counts.rows += len(ready.times)
        ready.settled = self._settled(settled)
        return ready

    def _settled(self, promised: int) -> int:
        promised = max(promised, self._promised)
        if self._ids.is_panel:  # One series says nothing of another, or of one that is yet to come.
            return promised
        edge = self.newest.item(0) - self._policy.lateness - 1
        return max(edge, promised, DAWN if self._allows_ties else self._released.item(0))

    def _refuse_ties(self, rows: TimedRows) -> None:
        before, _ = newest_before(rows.times, rows.series, self._released)
        if len((tied := rows.pick(rows.times == before)).times):
            raise DataError(
                f"{self._name_series(tied)}: two rows have the time {format_time(tied.times[0])}; "
                'pass duplicates="keep", "first" or "last", or id= if they are of different series'
            )

    def _describe(self, backward: TimedRows, before: Array) -> str:
        times = backward.times
        if not len(times):
            newest = format_time(self.newest.max())
            return f"{self._name}: a row was inserted behind those already read, up to {newest}"
        complaint = f"{self._name_series(backward)}: time goes backward, to {format_time(times[0])}"
        if len(times) > 2 and (np.diff(times) < 0).all():
            return f"{complaint}, and on: rows must come oldest first, not newest first"
        if before[0] > times[0]:
            return f"{complaint}, after a row at {format_time(before[0])}"
        return complaint

    def _name_series(self, rows: TimedRows) -> str:
        return self._ids.name(rows.series[0])
