"""Finished tables that are so far out of order that they are sorted, not thinned out."""

from collections.abc import Iterator

import numpy as np

from stoker.errors import warn
from stoker.fields import Array
from stoker.streams.clock import DAWN, format_time
from stoker.streams.feeds.feed import BLOCK_VALUES, TimedRows
from stoker.streams.feeds.ids import SeriesIds, with_room
from stoker.streams.feeds.order import newest_before

# More backward rows than this share, and more than a few, are no mere strays.
_STRAY_SHARE = 0.1
_FEW = 2
# Shorter runs of rows in order come from shuffling, and are no series.
_LONG_RUN = 20


class OrderSurvey:
    """Counts the rows that reading a table in its stored order would leave out."""

    def __init__(self, ids: SeriesIds) -> None:
        self._ids = ids
        self._newest = np.full(1, DAWN)
        self._rows = self._lost = self._lost_at_end = 0

    def add(self, block: TimedRows) -> None:
        newest = with_room(self._newest, len(self._ids), DAWN)
        before, self._newest = newest_before(block.times, block.series, newest)
        backward = block.times < before
        count = int(np.count_nonzero(backward))
        self._rows += len(backward)
        self._lost += count
        if count == len(backward):
            self._lost_at_end += count
        else:
            self._lost_at_end = count and int(backward[::-1].argmin())

    @property
    def needs_sorting(self) -> bool:
        """Whether that would be much of the table, or all of its end."""
        rows, lost = self._rows, self._lost
        is_much = 2 * lost >= rows > 0 or lost > max(_STRAY_SHARE * rows, _FEW)
        return is_much or self._lost_at_end > _FEW


def in_time_order(rows: TimedRows) -> Iterator[TimedRows]:
    """In blocks. Rows of one time keep their stored order."""
    order = np.argsort(rows.times, kind="stable")
    size = max(BLOCK_VALUES // rows.values.shape[1], 1)
    for first in range(0, len(order), size):
        yield rows.pick(order[first : first + size])


def warn_of_causes(rows: TimedRows, ids: SeriesIds) -> None:
    """Name what may be wrong with a table that needs sorting, if its order suggests anything."""
    if not ids.is_panel and _goes_over_again(rows.times):
        warn(
            f"{ids.name(0)} looks like several series, since it goes over the same times again; "
            "they are mixed into one unless id= names the column that tells them apart"
        )
        return
    order = np.argsort(rows.series, kind="stable")
    times, series = rows.times[order], rows.series[order]
    continues = series[1:] == series[:-1]
    falls = np.flatnonzero((times[1:] < times[:-1]) & continues)
    for row in falls if len(falls) <= max(_FEW, len(ids)) else ():
        is_first = not row or not continues[row - 1]
        goes_on = row + 2 < len(times) and times[row + 2] >= times[row + 1]
        if goes_on and (is_first or times[row - 1] <= times[row + 1]):
            warn(
                f"{ids.name(series[row])}: data row {order[row] + 1} has the time "
                f"{format_time(times[row])}, far ahead of the next, {format_time(times[row + 1])}; "
                "it is sorted into that place, so correct it if it is mistyped"
            )
            return


def _goes_over_again(times: Array) -> bool:
    """Whether the same times come again, or long runs in order fall between one another's rows."""
    steps, order = np.diff(times), np.argsort(times, kind="stable")
    # Neighbours may share a time in one series too, as ticks do.
    moments, distinct = (1 + np.count_nonzero(x) for x in (steps, np.diff(times[order])))
    if 4 * distinct <= 3 * moments:
        return True
    runs = np.append(0, np.cumsum(min(steps < 0, steps > 0, key=np.count_nonzero)))
    turns = np.count_nonzero(np.diff(runs[order]))
    return bool(_LONG_RUN * (runs[-1] + 1) <= len(times) <= 4 * turns)
