"""The running totals of each series' newest bar, and the bars that have closed."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, Float64s, Int64s, address_of, pointer, record
from stoker.native.records import Record, struct
from stoker.streams.clock import DAWN
from stoker.streams.feeds.feed import BLOCK_VALUES, TimedRows
from stoker.streams.feeds.grid import TimeGrid
from stoker.streams.feeds.ids import SeriesIds, with_room

STATISTICS = ("first", "last", "min", "max", "sum", "count", "mean")
# A bar's totals for one field. The last is what rounding has cost its sum so far.
_FIRST, _LAST, _MIN, _MAX, _SUM, _COUNT, _ERROR = range(7)
_EMPTY = np.array([math.nan, math.nan, math.inf, -math.inf, 0, 0, 0])
_TOTALS = len(_EMPTY)
_SIZES = struct("rows", "fields")


class OpenBars:
    """Bars are numbered by the grid's moment at which they begin."""

    def __init__(self, grid: TimeGrid, outputs: list[tuple[int, str]], ids: SeriesIds) -> None:
        self._grid = grid
        self._ids = ids
        sources, self._places = np.unique([source for source, _ in outputs], return_inverse=True)
        self._statistics = np.array([STATISTICS.index(statistic) for _, statistic in outputs])
        # For each field that is read: its column, whether its range is wanted, and whether its sum.
        self._sources = np.zeros((len(sources), 3), np.int64)
        self._sources[:, 0] = sources
        self._sources[self._places, 1 + (self._statistics >= _SUM)] = 1
        # For each series: its open bar, whether that has had a row, and its totals.
        self._open = np.empty((0, 2), np.int64)
        self._totals = np.empty((0, len(sources), _TOTALS))
        # For the spans and totals that one block closes. Fresh memory would have to be mapped.
        self._room = np.empty((0, 3), np.int64), self._totals
        self._empty = self._finish(np.tile(_EMPTY, (1, len(sources), 1)))
        self._closed: collections.deque[Iterator[TimedRows]] = collections.deque()

    def add(self, ticks: TimedRows) -> None:
        self._open = with_room(self._open, len(self._ids), (DAWN, 0))
        self._totals = with_room(self._totals, len(self._ids), _EMPTY)
        rows, fields = len(ticks.times), len(self._sources)
        if len(self._room[0]) < rows:
            self._room = np.empty((rows, 3), np.int64), np.empty((rows, fields, _TOTALS))
        spans, totals = self._room
        count = _gather.without_gil(
            self._grid.steps(ticks.times),
            np.ascontiguousarray(ticks.series),
            np.ascontiguousarray(ticks.values.T),
            self._sources,
            Record(_SIZES, rows=rows, fields=fields),
            self._open,
            self._totals,
            spans,
            totals,
        )
        self._closed.append(self._rows(spans[:count].copy(), totals[:count].copy()))
        # In one series, only a time beyond its newest row can close more.
        if ticks.settled > DAWN and (
            self._ids.is_panel or not rows or ticks.settled >= ticks.times[-1]
        ):
            self.close_before(int(self._grid.steps(np.array([ticks.settled + 1]))[0]))

    def close_before(self, bar: int) -> None:
        """Close those that have had a row. An empty bar comes only with its series' next row."""
        series = np.flatnonzero((self._open[:, 0] < bar) & (self._open[:, 1] > 0))
        series = series[np.argsort(self._open[series, 0], kind="stable")]
        bars = self._open[series, 0]
        self._closed.append(self._rows(np.stack([series, bars, bars + 1], 1), self._totals[series]))
        self._open[series] += 1, -1
        self._totals[series] = _EMPTY

    def take_closed(self) -> TimedRows | None:
        while self._closed:
            if rows := next(self._closed[0], None):
                return rows
            self._closed.popleft()
        return None

    def _rows(self, spans: Array, totals: Array) -> Iterator[TimedRows]:
        """A span is a series, a bar with `totals`, and the end of the empty bars that follow it.

        A long pause has many of those, so they are made a block at a time.
        """
        if not len(spans):
            return
        series, firsts, ends = spans.T
        stops, finished = np.cumsum(ends - firsts), self._finish(totals)
        size = max(BLOCK_VALUES // len(self._places), 1)
        for done in range(0, stops[-1], size):
            places = np.arange(done, min(done + size, stops[-1]))
            span = stops.searchsorted(places, "right")
            bars = ends[span] - (stops[span] - places)
            values = np.where((bars == firsts[span])[:, None], finished[span], self._empty)
            times = self._grid.edges(bars + 1)
            yield TimedRows(
                times, values, series[span], DAWN if self._ids.is_panel else int(times[-1])
            )

    def _finish(self, totals: Array) -> Array:
        """(bars, output fields)."""
        results = totals.copy()
        counts = np.where(totals[..., _COUNT] > 0, totals[..., _COUNT], np.nan)
        results[..., STATISTICS.index("mean")] = totals[..., _SUM] / counts
        results[..., _MIN : _MAX + 1][np.isnan(totals[..., _FIRST])] = np.nan
        return results[:, self._places, self._statistics]


@Kernel
def _gather(
    bars: Int64s,
    series: Int64s,
    values: Float64s,
    sources: Int64s,
    sizes_at: Address,
    open_bars: Int64s,
    open_totals: Float64s,
    spans: Int64s,
    closed_totals: Float64s,
) -> int:
    """Add rows to their bars. Returns the number of spans that this closed."""
    sizes = record(sizes_at, _SIZES)
    rows, width = sizes.rows, sizes.fields * _TOTALS
    row = closed = 0
    while row < rows:
        number, bar, end = series[row], bars[row], row + 1
        while end < rows and bars[end] == bar and series[end] == number:
            end += 1
        if DAWN < open_bars[2 * number] < bar:
            spans[3 * closed], spans[3 * closed + 2] = number, bar
            spans[3 * closed + 1] = open_bars[2 * number]
            for place in range(width):
                closed_totals[closed * width + place] = open_totals[number * width + place]
                open_totals[number * width + place] = _EMPTY[place % _TOTALS]
            closed += 1
        open_bars[2 * number], open_bars[2 * number + 1] = bar, 1
        for field in range(sizes.fields):
            at = address_of(open_totals) + 8 * (number * width + field * _TOTALS)
            first = sources[3 * field] * rows
            if sources[3 * field + 1]:
                _track_range(values, first + row, first + end, pointer(at, np.float64))
            if sources[3 * field + 2]:
                _add_up(values, first + row, first + end, pointer(at, np.float64))
        row = end
    return closed


@helper
def _track_range(values: Float64s, start: int, end: int, totals: Float64s) -> None:
    low, high = totals[_MIN], totals[_MAX]
    for index in range(start, end):
        # A comparison with NaN is false.
        low = values[index] if values[index] < low else low
        high = values[index] if values[index] > high else high
    totals[_MIN], totals[_MAX] = low, high
    for index in range(start, end):
        if not math.isnan(totals[_FIRST]):
            break
        totals[_FIRST] = values[index]
    for index in range(end - 1, start - 1, -1):
        if not math.isnan(values[index]):
            totals[_LAST] = values[index]
            break


@helper
def _add_up(values: Float64s, start: int, end: int, totals: Float64s) -> None:
    """Kahan's summation, as in pandas."""
    total, error, count = totals[_SUM], totals[_ERROR], 0
    # While sums are exact, as those of whole numbers are, no step has to wait for the last's error.
    for index in range(start, start if error else end):
        if (total + values[index]) - total != values[index]:
            break
        total, count = total + values[index], count + 1
    for index in range(start + count, end):
        if not math.isnan(values[index]):
            corrected = values[index] - error
            following = total + corrected
            error, total, count = (following - total) - corrected, following, count + 1
            if not math.isfinite(total):  # It has no error to carry.
                error = 0.0
    totals[_SUM], totals[_ERROR] = total, error
    totals[_COUNT] += count
