"""Moves each series' window along a feed's rows."""

import collections
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stoker.errors import warn
from stoker.streams.clock import format_duration
from stoker.streams.feeds.feed import EndOfStream, Feed, TimedRows
from stoker.streams.feeds.start import After, Start
from stoker.streams.gaps import GapFinder, run_starts
from stoker.streams.live_series import LivePanel, LiveSeries
from stoker.streams.stages.chain import StageChain

# After so many, a series is unlikely ever to give a window.
_MANY_SHORT_RUNS = 20


class Stepper:
    """Takes a feed's rows in runs of one series, and says when a series is due for a window.

    The stages take the feed's fields `inputs`. Those in `raw` are kept as they are.
    """

    def __init__(
        self,
        feed: Feed,
        inputs: list[int],
        raw: list[int],
        chain: StageChain,
        panel: LivePanel,
        block: int,
        max_gap: int | GapFinder | None,
    ) -> None:
        self._feed = feed
        self._inputs = None if inputs == list(range(len(feed.fields))) else inputs
        self._raw = raw
        self._chain = chain
        self._panel = panel
        self._block = block
        self._gap_finder = max_gap if isinstance(max_gap, GapFinder) else None
        self._max_gap = None if isinstance(max_gap, GapFinder) else max_gap
        self._to_skip = 0
        self._has_warned = False
        self.closed = False

    def open(self, start: Start | None) -> None:
        self._cursor = self._feed._open(live=True, start=start)
        self._after = start.after if start else After()
        self._last_old_time = max(self._after.named_times(), default=None)
        self._panel.start_over(self._after)
        self._chain.start_over()
        # The block in hand. Its rows from `_at` to `_run_end` are the rest of a run of `_series`.
        self._rows = TimedRows.none(0)
        self._at = self._run_end = 0
        self._run_ends: collections.deque[int] = collections.deque()
        # Once the feed has ended, the series that may still have a shorter step to make.
        self._leftovers: Iterator[LiveSeries] | None = None

    def reset(self, offset: int) -> None:
        if self._feed._rewinds:
            self._cursor.close()
            self.open(None)
            self._chain.clear()
        for series in self._panel.series.values():
            self._panel.empty(series)
        self._to_skip = offset

    def close(self) -> None:
        self.closed = True
        self._cursor.close()

    def next_due(self, deadline: float | None) -> LiveSeries | None:
        """None at the deadline, with no row lost; `EndOfStream` at the end."""
        while not self.closed:
            if self._at < self._run_end:
                if self._add():
                    return self._series
            elif self._run_ends:
                if not self._begin_run():
                    return self._series
            elif self._leftovers is not None:
                if series := next(filter(self._has_leftovers, self._leftovers), None):
                    return series
                break
            elif not self._read(deadline):
                return None
        raise EndOfStream("the preprocessor is closed" if self.closed else "the feed has ended")

    def _read(self, deadline: float | None) -> bool:
        try:
            rows = self._cursor.take(deadline)
        except EndOfStream:
            self._leftovers = iter(self._panel.series.values())
            return True
        if rows is None:
            return False
        if self._gap_finder:
            self._max_gap = self._gap_finder.max_gap(rows, self._feed._is_finished)
            self._gap_finder = None if self._gap_finder.has_decided else self._gap_finder
        if (count := len(rows.times)) > 1:
            rows = self._old_rows_first(rows)
        if self._raw:
            self._raw_columns = rows.values.T[self._raw]
        if self._inputs:
            rows = replace(rows, values=rows.values[:, self._inputs])
        self._columns = self._chain.columns(rows, self._feed._ids.keys)
        self._rows, self._at, self._run_end = rows, 0, 0
        if count > 1:
            self._run_ends.extend(run_starts(rows, self._max_gap)[1:].tolist())
        if count:
            self._run_ends.append(count)
        return True

    def _old_rows_first(self, rows: TimedRows) -> TimedRows:
        """Rows that give no window are taken series by series, which makes long runs of them."""
        if self._last_old_time is None or rows.times.min() > self._last_old_time:
            return rows
        numbers, which = np.unique(rows.series, return_inverse=True)
        afters = np.array([self._after.of(self._feed._ids.keys[n]) for n in numbers.tolist()])
        places = np.where(rows.times <= afters[which], which, len(numbers))
        return rows.pick(np.argsort(places, kind="stable"))

    def _begin_run(self) -> bool:
        """False if the run follows a gap, and its series first has a shorter step to make."""
        rows, at = self._rows, self._at
        number = rows.series.item(at)
        self._series = series = self._panel.series.get(number) or self._panel.add(number)
        is_far = self._max_gap is not None and rows.times.item(at) - series.time > self._max_gap
        if series.filled and (is_far or (rows.after_gap is not None and rows.after_gap[at])):
            if self._has_leftovers(series):
                return False
            series.short_runs = series.short_runs + 1 if series.filled < self._chain.span else 0
            self._panel.empty(series)
            if is_far and series.short_runs >= _MANY_SHORT_RUNS and not self._has_warned:
                self._warn_of_short_runs(number)
        self._run_end = self._run_ends.popleft()
        return True

    def _warn_of_short_runs(self, number: int) -> None:
        assert self._max_gap
        self._has_warned = True
        warn(
            f"{self._feed._ids.name(number)} gives no window, since it never has "
            f"{self._chain.span} rows without a step of over {format_duration(self._max_gap)}; "
            "pass a longer max_gap=, or None"
        )

    def _add(self) -> bool:
        """Take rows of the run in hand. Returns whether that makes their series due."""
        series, times, start, span = self._series, self._rows.times, self._at, self._chain.span
        if self._to_skip:
            self._at = min(start + self._to_skip, self._run_end)
            self._to_skip -= self._at - start
            return False
        room = span - series.filled
        if is_old := times.item(start) <= series.after:
            end = start + int(times[start : self._run_end].searchsorted(series.after, "right"))
            start = max(start, end - span)
        elif (end := start + (room or self._block - series.fresh)) > self._run_end:
            end = self._run_end
        series.rows.add(times[start:end], self._columns[:, start:end])
        if series.raw is not None:
            series.raw.add(times[start:end], self._raw_columns[:, start:end])
        self._at, series.time, count = end, times.item(end - 1), end - start
        series.unseen += count
        if room:
            series.filled += min(count, room)
        if is_old:
            return False
        series.fresh += count
        return count == room if room else series.fresh >= self._block

    def _has_leftovers(self, series: LiveSeries) -> bool:
        return series.fresh > 0 and series.filled == self._chain.span
