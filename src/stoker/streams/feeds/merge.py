"""`align`: several feeds as one, each field as it stood at each moment."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stoker.choices import parse_choice
from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.streams.clock import DAWN, DUSK, Duration, format_time, parse_duration, seconds_until
from stoker.streams.feeds.feed import (
    BLOCK_VALUES,
    Counts,
    EndOfStream,
    Feed,
    FeedCursor,
    TimedRows,
    drain,
)
from stoker.streams.feeds.grid import TimeGrid
from stoker.streams.feeds.ids import NO_ID, SeriesIds
from stoker.streams.feeds.start import After, Start
from stoker.streams.names import parse_names, repeated


def align(
    feeds: Sequence[Feed] | Mapping[str, Feed],
    *,
    every: Duration | None = None,
    tolerance: Duration | None = None,
    gaps: str = "drop",
    offset: Duration = 0,
    tz: str = "UTC",
) -> Feed:
    """One feed that joins several, each of one series.

    At each moment it holds every feed's last row at or before it. A moment is delivered once no
    feed can still change it, so timing never changes the result, and a quiet feed holds the others
    back.

    Args:
        feeds: A list or a dict. Fields whose names clash get the index or the key as a prefix:
            `0.price`.
        every: Makes the moments a regular grid, as the ends of `resample`'s bars are; but `"1W"` is
            seven days. By default they are the first feed's times.
        tolerance: A moment at which some feed has no row this recent is a gap. By default a feed's
            last row holds for ever, and only the moments before its first are gaps.
        gaps: `"drop"` leaves such a moment out, so that no window reaches across it. `"nan"` keeps
            it, with NaN for that feed, and `"error"` raises.
        offset: A duration by which the grid is later.
        tz: The zone from whose midnight the grid counts.
    """
    listed = isinstance(feeds, Sequence | Mapping)
    keyed = dict(feeds if isinstance(feeds, Mapping) else enumerate(feeds) if listed else ())
    if not keyed or not all(isinstance(feed, Feed) for feed in keyed.values()):
        raise ConfigError(f"align takes a list or a dict of feeds, not {feeds!r}")
    for feed in keyed.values():
        _require_one_series(feed)
    if every is None and (offset != 0 or tz != "UTC"):
        raise ConfigError("offset and tz place the grid, so they need every=")
    clashing = repeated(field for feed in keyed.values() for field in feed.fields)
    fields = [
        f"{key}.{field}" if field in clashing else field
        for key, feed in keyed.items()
        for field in feed.fields
    ]
    rules = _AlignRules(
        None if every is None else TimeGrid(every, offset, tz),
        DUSK if tolerance is None else parse_duration(tolerance, "tolerance"),
        parse_choice(gaps, ("drop", "nan", "error"), "gaps"),
    )
    return _AlignedFeed(list(keyed.values()), parse_names(fields, "the aligned fields"), rules)


def _require_one_series(feed: Feed) -> None:
    if feed._ids.is_panel:
        raise ConfigError(
            f"align takes feeds of one series, but {feed._name} has ids; join the tables first, "
            "or put each series on a grid with resample"
        )


@dataclass(frozen=True)
class _AlignRules:
    """The options of `align`, parsed."""

    grid: TimeGrid | None
    tolerance: int
    gaps: str


class _AlignedFeed(Feed):
    """The feed that `align` returns."""

    def __init__(self, feeds: list[Feed], fields: tuple[str, ...], rules: _AlignRules) -> None:
        name = " and ".join(feed._name for feed in feeds)
        super().__init__(name, fields, SeriesIds(name, is_panel=False))
        self._ids.number(None)
        self._feeds = feeds
        self._rules = rules
        self._rewinds = all(feed._rewinds for feed in feeds)

    @property
    def _is_finished(self) -> bool:
        return all(feed._is_finished for feed in self._feeds)

    def _latest(self) -> After:
        feeds = self._feeds if self._rules.grid else self._feeds[:1]
        times = [feed._latest().of(NO_ID) for feed in feeds]
        return After(others=max(times) if self._is_finished else min(times))

    def _open(self, live: bool, start: Start | None = None) -> FeedCursor:
        start = start and self._start_of_inputs(start)
        self.counts = Counts()
        with contextlib.ExitStack() as opened:
            buffers = []
            for feed in self._feeds:
                cursor = opened.enter_context(contextlib.closing(feed._open(live, start)))
                buffers.append(_FeedBuffer(feed, cursor, self.counts))
            opened.pop_all()
        return _MergeCursor(
            buffers, self._rules, self.counts, max(BLOCK_VALUES // len(self.fields), 1)
        )

    def _start_of_inputs(self, start: Start) -> Start | None:
        """Each is needed from its last row before the oldest moment that is."""
        after, grid = start.after.of(NO_ID), self._rules.grid
        if start.filled or start.bars or after == DAWN or not self._rewinds:
            return None
        if grid:
            oldest = grid.edges(grid.steps(np.array([after])) - start.rows)
        else:
            blocks = drain(self._feeds[0]._open(live=False, start=start))
            oldest = next((rows.times for rows in blocks if len(rows.times)), np.array([after]))
        return Start(After(others=min(int(oldest[0]), after) - 1), rows=1)


class _FeedBuffer:
    """The rows of one input feed that have been read, and that later moments may still need."""

    def __init__(self, feed: Feed, cursor: FeedCursor, counts: Counts) -> None:
        self.feed = feed
        self.cursor = cursor
        self.rows = TimedRows.none(len(feed.fields))
        self.settled = DAWN
        self.reach = DAWN  # How far the feed is known to go.
        self._counts = counts
        self._used = np.empty(0, bool)

    def pull(self, deadline: float | None) -> bool:
        """Read on; False at the deadline."""
        try:
            block = self.cursor.take(deadline)
        except EndOfStream:
            self.settled = DUSK
            return True
        if block is not None:
            _require_one_series(self.feed)  # A `Push` shows it only with its first row.
            self.rows = TimedRows.join([self.rows, block])
            self._used = np.append(self._used, np.zeros(len(block.times), bool))
            self.settled = max(self.settled, block.settled)
            self.reach = max(self.reach, self.settled, *block.times[-1:].tolist())
        return block is not None

    def as_of(self, moments: Array, tolerance: int) -> tuple[Array, Array]:
        """For each moment the number of its row, and whether that row exists and is recent."""
        index = np.searchsorted(self.rows.times, moments, "right") - 1
        found = index >= 0
        found[found] = moments[found] - self.rows.times[index[found]] <= tolerance
        return index, found

    def use(self, index: Array, found: Array) -> Array:
        values = np.full((len(index), self.rows.values.shape[1]), np.nan)
        values[found] = self.rows.values[index[found]]
        self._used[index[found]] = True
        return values

    def forget_before(self, moment: int) -> None:
        """Drop the rows that neither `moment` nor a later one can take."""
        self.forget(max(int(np.searchsorted(self.rows.times, moment, "right")) - 1, 0))

    def forget(self, count: int) -> None:
        self._counts.unused += count - int(self._used[:count].sum())
        self.rows, self._used = self.rows.pick(slice(count, None)), self._used[count:]


class _MergeCursor(FeedCursor):
    """A cursor that merges the input feeds, a moment at a time once all have passed it.

    Without a grid, the first feed is the leader, whose times are the moments. The others follow.
    """

    def __init__(
        self, buffers: list[_FeedBuffer], rules: _AlignRules, counts: Counts, most: int
    ) -> None:
        self._buffers = buffers
        self._rules = rules
        self._counts = counts
        self._most = most
        self._leader = None if rules.grid else buffers[0]
        self._followers = [buffer for buffer in buffers if buffer is not self._leader]
        self._grid_from: int | None = None
        self._in_gap = False
        self._closed = False

    def take(self, deadline: float | None) -> TimedRows | None:
        while not self._closed:
            settled = min((buffer.settled for buffer in self._followers), default=DUSK)
            if len(moments := self._moments(settled)):
                rows = self._merge(moments)
                if len(rows.times):
                    return rows
                if seconds_until(deadline) == 0:
                    return None
            elif not self._buffer_to_wait_for().pull(deadline):
                return None
        raise EndOfStream("the feed has ended")

    def close(self) -> None:
        self._closed = True
        for buffer in self._buffers:
            buffer.cursor.close()

    def _moments(self, settled: int) -> Array:
        """The next moments that no row to come can change."""
        if self._rules.grid is None:
            times = self._buffers[0].rows.times[: self._most]
            return times[times <= settled]
        if self._grid_from is None:
            firsts = [
                int(buffer.rows.times[0]) for buffer in self._buffers if len(buffer.rows.times)
            ]
            if not firsts or min(firsts) > settled:
                return np.empty(0, np.int64)
            self._grid_from = min(firsts)
        end = min(settled, max(buffer.reach for buffer in self._buffers))
        return self._rules.grid.moments(self._grid_from, end, self._most)

    def _buffer_to_wait_for(self) -> _FeedBuffer:
        leader = self._leader
        if leader and not len(leader.rows.times):
            buffer = leader
        else:
            buffer = min(self._followers, key=lambda follower: follower.settled)
            if leader:
                buffer.forget_before(int(leader.rows.times[0]))
            elif self._grid_from is not None:
                # No moment lies between the last one and this time.
                buffer.forget_before(min(buffer.settled, buffer.reach))
        if buffer.settled == DUSK:
            self._finish()
        return buffer

    def _finish(self) -> None:
        for buffer in self._followers:
            # How far a follower was read beyond the leader's end depends on timing.
            end = self._leader.reach if self._leader else DUSK
            buffer.forget(int(np.searchsorted(buffer.rows.times, end, "right")))
        raise EndOfStream("the feed has ended")

    def _merge(self, moments: Array) -> TimedRows:
        count, last = len(moments), int(moments[-1])
        picks = [buffer.as_of(moments, self._rules.tolerance) for buffer in self._followers]
        after_gap = np.zeros(count, bool)
        if self._leader:
            picks.insert(0, (np.arange(count), np.ones(count, bool)))
            after_gap |= self._leader.rows.gap_marks()[:count]
        complete = np.logical_and.reduce([found for _, found in picks])
        if self._rules.gaps == "error" and not complete.all():
            row = int(complete.argmin())
            name = next(
                n.feed._name for n, p in zip(self._buffers, picks, strict=True) if not p[1][row]
            )
            raise DataError(f"{name} has no row within tolerance at {format_time(moments[row])}")

        kept = complete | (self._rules.gaps == "nan")
        after_gap |= np.append(self._in_gap, ~kept[:-1])
        self._in_gap = not kept[-1]
        values = [
            buffer.use(index[kept], found[kept])
            for buffer, (index, found) in zip(self._buffers, picks, strict=True)
        ]
        self._counts.gaps += count - int(complete.sum())
        self._counts.rows += int(kept.sum())
        for buffer in self._followers:
            buffer.forget_before(last)
        settled, self._grid_from = last, last + 1
        if self._leader:
            self._leader.forget(count)
            if len(self._leader.rows.times) or self._leader.settled < last:
                settled = last - 1
        series = np.zeros(len(times := moments[kept]), np.int64)
        return TimedRows(times, np.hstack(values), series, settled, after_gap[kept])
