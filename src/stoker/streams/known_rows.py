"""In serving: the known covariates beyond a window's newest row."""

import collections
import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.fields import Array
from stoker.streams.clock import format_duration, format_time, seconds_until
from stoker.streams.feeds.feed import EndOfStream, Feed, FeedCursor, require_feed
from stoker.streams.feeds.ids import NO_ID, by_series, key_of
from stoker.streams.feeds.start import Start
from stoker.streams.gaps import is_near
from stoker.streams.names import find_columns, find_fields
from stoker.streams.recipe import Recipe
from stoker.streams.window import Window

# While windows wait for their known rows, both feeds are looked at in turns of this many seconds.
_TURN = 0.02
# With so many waiting, no more are made.
_MOST_WAITING = 100_000


class Unfinished(NamedTuple):
    """A window that lacks only `known`."""

    window: Window
    times: Array  # (depth,)
    past: Array  # (fields, depth): those of the known fields that the main feed has.


_MakeNext = Callable[[float | None], Unfinished | None]


class KnownRows:
    """Completes windows from a feed that reaches into the future, or from the calendar alone.

    A window waits until its series has `horizon` known rows after it. Other series' go on.
    """

    def __init__(self, recipe: Recipe, feed: Feed | None) -> None:
        self._recipe, self._feed = recipe, feed
        read = recipe.known.read
        self._in_main = [n for n, name in enumerate(read) if find_columns(recipe.fields, [name])]
        self.main_fields = [read[place] for place in self._in_main]
        if feed is not None:
            self._fields = find_fields(require_feed(feed).fields, read, f"known=, {feed._name},")
        elif recipe.horizon and (read or recipe.step is None):
            what = ", ".join(read) or "times, since they were not evenly spaced in training"
            raise ConfigError(f"the recipe needs known=, a feed that has the horizon's {what}")
        self._cursor: FeedCursor | None = None
        self._may_warn = self._may_warn_of_more_rows = True
        # The windows of many series share a time.
        self._times_after = functools.lru_cache(1)(recipe.known.times_after)

    def open(self, start: Start | None) -> None:
        if self._feed is not None and (self._cursor is None or self._feed._rewinds):
            if self._cursor:
                self._cursor.close()
            self._cursor = self._feed._open(live=True, start=start)
            self._has_ended = False
            # By the key of a series: times (rows,), and values (fields, rows).
            self._rows: dict[str, tuple[Array, Array]] = {}
        self._waiting: dict[str, collections.deque[Unfinished]] = {}
        self._waiting_count = 0
        self._main_has_ended = False
        self._ready: collections.deque[Window] = collections.deque()

    def close(self) -> None:
        self._may_warn = False
        if self._cursor:
            self._cursor.close()

    def step(self, make_next: _MakeNext, deadline: float | None) -> Window | None:
        while not self._ready:
            if self._waiting and self._must_wait():
                if not self._read(deadline):
                    return None
            elif not (self._waiting and self._read(0)):
                is_idle = not self._take_next(make_next, deadline)
                if is_idle and seconds_until(deadline) == 0:
                    return None
        return self._ready.popleft()

    def _must_wait(self) -> bool:
        """A finished feed has its answer already, so there windows keep their order."""
        assert self._feed
        return (
            self._feed._is_finished or self._main_has_ended or self._waiting_count >= _MOST_WAITING
        )

    def _take_next(self, make_next: _MakeNext, deadline: float | None) -> bool:
        """False if the main feed has nothing for now."""
        if self._waiting:
            deadline = min(time.monotonic() + _TURN, math.inf if deadline is None else deadline)
        try:
            unfinished = make_next(deadline)
        except EndOfStream:
            if not self._waiting:
                raise
            self._main_has_ended, unfinished = True, None
        if unfinished:
            self._admit(unfinished)
        return unfinished is not None or self._main_has_ended

    def _admit(self, unfinished: Unfinished) -> None:
        if self._feed is None:
            now, recipe = unfinished.window.time, self._recipe
            ahead = self._times_after(now, recipe.step or 0, recipe.horizon)
            past = unfinished.past
            read = past if len(past) else np.empty((0, past.shape[1] + len(ahead)))
            self._finish(unfinished, ahead, read)
            return
        key = key_of(unfinished.window.id)
        self._waiting.setdefault(key, collections.deque()).append(unfinished)
        self._waiting_count += 1
        self._release(key)
        if self._waiting_count == _MOST_WAITING:
            warn(f"{_MOST_WAITING:,} windows wait for {self._feed._name} to reach their horizons")

    def _read(self, deadline: float | None) -> bool:
        assert self._cursor and self._feed
        try:
            rows = self._cursor.take(deadline)
        except EndOfStream:
            self._has_ended = True
        else:
            if rows is None:
                return False
            values, keys = rows.values.T[self._fields], self._feed._ids.keys
            for number, own in by_series(rows.series).items():
                times, columns = self._rows_of(keys[number])
                self._rows[keys[number]] = (
                    np.append(times, rows.times[own]),
                    np.hstack([columns, values[:, own]]),
                )
        for key in list(self._waiting):
            self._release(key)
        return True

    def _rows_of(self, key: str) -> tuple[Array, Array]:
        return self._rows.get(key) or (np.empty(0, np.int64), np.empty((len(self._fields), 0)))

    def _release(self, key: str) -> None:
        """Finish the series' windows whose known rows have come, or never will."""
        horizon, waiting = self._recipe.horizon, self._waiting[key]
        # A feed without ids serves every series, so none may discard its rows.
        own = NO_ID if NO_ID in self._rows else key
        times, values = self._rows_of(own)
        while waiting:
            now = waiting[0].window.time
            first = int(times.searchsorted(now, "right"))
            has_come = first + horizon <= len(times) and bool((times[-1:] >= now).any())
            if not has_come and not self._has_ended:
                return
            ahead = slice(first, first + horizon)
            steps, max_gap = np.diff(times[ahead], prepend=now), self._recipe.max_gap
            self._check_spacing(waiting[0], times[:first], steps)
            unfinished = waiting.popleft()
            self._waiting_count -= 1
            if not has_come or (max_gap and (steps > max_gap).any()):
                self._leave_out(unfinished.window)
                continue
            past = self._past(unfinished, times, values)
            self._finish(unfinished, times[ahead], np.hstack([past, values[:, ahead]]))
            if own == key:
                needed = times.searchsorted(unfinished.times[0])
                self._rows[own] = times, values = times[needed:], values[:, needed:]
        del self._waiting[key]

    def _check_spacing(self, unfinished: Unfinished, earlier: Array, steps: Array) -> None:
        """The horizon is the feed's next rows, so it may have none that the series will not."""
        assert self._feed
        name, step, own = self._feed._name, self._recipe.step, unfinished.times
        if not len(steps):
            return
        if step and (least := steps.min()) < step and not is_near(least, step):
            found = f"are {format_duration(int(least))} apart" if least else "share a time"
            raise DataError(
                f"known=, {name}: rows after {format_time(own[-1])} {found}, but in training they "
                f"were {format_duration(step)} apart; keep only the series' own times, and read "
                'revised rows with duplicates="last"'
            )
        has_more = len(earlier) - earlier.searchsorted(own[0], "right") >= len(own)
        if has_more and not step and self._may_warn_of_more_rows:
            self._may_warn_of_more_rows = False
            warn(
                f"known=, {name}, has more rows than the window at {format_time(own[-1])} over "
                "the same time, so its next rows may not be those of the horizon"
            )

    def _past(self, unfinished: Unfinished, times: Array, values: Array) -> Array:
        """From the main feed, as in training. A field that it lacks is looked up by time."""
        if len(self._in_main) == len(values):
            return unfinished.past
        rows = times.searchsorted(unfinished.times, "right") - 1
        past = np.where(times[rows] == unfinished.times, values[:, rows], np.nan)
        past[self._in_main] = unfinished.past
        return past

    def _finish(self, unfinished: Unfinished, times_ahead: Array, read: Array) -> None:
        known = self._recipe.known.columns(np.append(unfinished.times, times_ahead), read)
        unfinished.window.known = known.astype(self._recipe.dtype)
        self._ready.append(unfinished.window)

    def _leave_out(self, window: Window) -> None:
        if self._may_warn:
            self._may_warn = False
            series = "" if window.id is None else f" of series {window.id!r}"
            warn(
                f"known= lacks the {self._recipe.horizon} rows{series} that follow "
                f"{format_time(window.time)}, so that window and others like it are left out"
            )
