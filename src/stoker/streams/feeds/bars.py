"""`resample`: a feed's rows gathered into bars."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from stoker.choices import parse_choice
from stoker.errors import ConfigError
from stoker.streams.clock import DUSK, Duration
from stoker.streams.feeds.feed import Counts, EndOfStream, Feed, FeedCursor, TimedRows, require_feed
from stoker.streams.feeds.grid import TimeGrid
from stoker.streams.feeds.open_bars import STATISTICS, OpenBars
from stoker.streams.feeds.start import After, Start
from stoker.streams.names import Names, find_fields, parse_names

_OHLC = {"open": "first", "high": "max", "low": "min", "close": "last"}


def resample(
    feed: Feed,
    every: Duration,
    how: Names | Mapping[str, Names],
    *,
    offset: Duration = 0,
    tz: str = "UTC",
) -> Feed:
    """A feed of bars, into which each series' rows are gathered.

    A bar is stamped with its end, holds only rows from before that time, and is given once it is
    closed. Missing values count for nothing. A bar without rows holds NaN, or 0 for a sum or count.

    Args:
        feed: The rows to gather.
        every: A bar's length: a duration such as `"5min"`, or pandas' name for weeks, months,
            quarters or years, such as `"W"`, `"W-MON"`, `"MS"`, `"ME"`, `"QS"` or `"YE"`.
        how: `"first"`, `"last"`, `"mean"`, `"sum"`, `"min"`, `"max"`, `"count"` or `"ohlc"`; a list
            of those; or a dict of them for the fields to keep. Several results of one field are
            named as in `price.open`.
        offset: A duration by which all bars begin later.
        tz: Bars count from this zone's midnight on 1 January 1970. Days and months follow its
            clocks. Shorter bars are elapsed time, from midnight in winter.
    """
    if isinstance(every, str) and re.fullmatch(r"\d*W", every):
        every += "-SUN"  # As in pandas.
    grid = TimeGrid(every, offset, tz)
    wanted = how if isinstance(how, Mapping) else dict.fromkeys(require_feed(feed).fields, how)
    names = parse_names(list(wanted), "the keys of how")
    sources = find_fields(require_feed(feed).fields, names, feed._name)
    outputs = [
        (field, source, statistic)
        for name, source in zip(names, sources, strict=True)
        for field, statistic in _outputs(name, wanted[name])
    ]
    fields = parse_names([field for field, _, _ in outputs], "the fields of the bars")
    return _BarFeed(feed, fields, grid, [(source, statistic) for _, source, statistic in outputs])


def _outputs(field: str, how: Names) -> list[tuple[str, str]]:
    """The name and the statistic of each field that is made from this one."""
    if callable(how):
        raise ConfigError(f"how takes names such as 'mean', not the function {how!r}")
    outputs: list[tuple[str, str]] = []
    for name in parse_names(how, "how"):
        parse_choice(name, (*STATISTICS, "ohlc"), "how")
        outputs += _OHLC.items() if name == "ohlc" else [(name, name)]
    if len(outputs) == 1:
        return [(field, outputs[0][1])]
    return [(f"{field}.{label}", statistic) for label, statistic in outputs]


class _BarFeed(Feed):
    """The feed that `resample` returns."""

    def __init__(
        self, ticks: Feed, fields: tuple[str, ...], grid: TimeGrid, outputs: list[tuple[int, str]]
    ) -> None:
        super().__init__(f"bars of {ticks._name}", fields, ticks._ids)
        self._ticks = ticks
        self._grid = grid
        self._outputs = outputs
        self._rewinds = ticks._rewinds
        self._bars = OpenBars(grid, outputs, self._ids)

    @property
    def _is_finished(self) -> bool:
        return self._ticks._is_finished

    def _latest(self) -> After:
        grid, last_is_closed = self._grid, self._is_finished
        return self._ticks._latest().moved(lambda x: grid.edges(grid.steps(x) + last_is_closed))

    def _open(self, live: bool, start: Start | None = None) -> FeedCursor:
        return self._over(self._ticks._open(live, start and self._start_of_ticks(start)), live)

    def _scan(self, gather: Callable[[FeedCursor], TimedRows]) -> TimedRows:
        return self._ticks._scan(lambda ticks: gather(self._over(ticks, live=False)))

    def _over(self, ticks: FeedCursor, live: bool) -> FeedCursor:
        self.counts = Counts()
        # Rows that cannot be read again stay in their open bars, for the next reading.
        if self._rewinds:
            self._bars = OpenBars(self._grid, self._outputs, self._ids)
        return _BarCursor(ticks, self._bars, self.counts, is_whole=live or self._is_finished)

    def _start_of_ticks(self, start: Start) -> Start | None:
        """One tick before the needed bars shows that the empty ones among them belong."""
        if start.bars:
            return None
        grid = self._grid
        after = start.after.moved(lambda times: grid.edges(grid.steps(times) - start.rows) - 1)
        filled = tuple({self._outputs[field][0] for field in start.filled})
        return replace(start, after=after, rows=1, reach=DUSK, filled=filled, bars=grid)


class _BarCursor(FeedCursor):
    """A cursor that gives bars as they close. If the reading is whole, its end closes the rest."""

    def __init__(self, ticks: FeedCursor, bars: OpenBars, counts: Counts, is_whole: bool) -> None:
        self._ticks = ticks
        self._bars = bars
        self._counts = counts
        self._is_whole = is_whole
        self._ended = self._closed = False

    def take(self, deadline: float | None) -> TimedRows | None:
        while not self._closed:
            if rows := self._bars.take_closed():
                self._counts.rows += len(rows.times)
                return rows
            if self._ended:
                break
            try:
                ticks = self._ticks.take(deadline)
            except EndOfStream:
                self._ended = True
                if self._is_whole and not self._closed:
                    self._bars.close_before(DUSK)
                continue
            if ticks is None:
                return None
            self._bars.add(ticks)
        raise EndOfStream("the feed has ended")

    def close(self) -> None:
        self._closed = True
        self._ticks.close()
