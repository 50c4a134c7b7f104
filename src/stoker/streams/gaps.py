"""Where a series breaks, so that no window reaches across."""

import numpy as np

from stoker.fields import Array
from stoker.streams.clock import DAWN, Duration, parse_duration
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.feeds.ids import with_room
from stoker.streams.feeds.order import newest_before

# A series is regular if this share of its steps is near the median. Weekday series are not.
_REGULAR_SHARE = 0.9
_NEAR = 0.25
# A live feed is judged once it has made so many steps.
TELLING_STEPS = 100


def parse_max_gap(max_gap: Duration | None) -> int | None:
    return None if max_gap is None else parse_duration(max_gap, "max_gap", minimum=1)


def run_starts(rows: TimedRows, max_gap: int | None) -> Array:
    """The rows that do not continue the one before: it is of another series, or there is a gap."""
    breaks = np.ones(len(rows.times), bool)
    breaks[1:] = rows.series[1:] != rows.series[:-1]
    if max_gap is not None:
        breaks[1:] |= np.diff(rows.times) > max_gap
    return np.flatnonzero(breaks | rows.gap_marks())


def steps_within_series(rows: TimedRows) -> Array:
    """From each row to the next, where both are of one series."""
    steps: Array = np.diff(rows.times)[rows.series[1:] == rows.series[:-1]]
    return steps


def usual_step(steps: Array) -> int | None:
    """The median step, if the series is regular."""
    if not len(steps := steps[steps > 0]):
        return None
    step = int(np.median(steps))
    return step if np.mean(is_near(steps, step)) >= _REGULAR_SHARE else None


def is_near(steps: Array, step: int) -> Array:
    near: Array = np.abs(steps - step) <= _NEAR * step
    return near


def evident_max_gap(step: int | None) -> int | None:
    """One and a half of the `usual_step`. An irregular series has no evident gaps."""
    return None if step is None else step + step // 2


def only_step(steps: Array, max_gap: int | None) -> int | None:
    """The step, if all that are no gaps are the same."""
    steps = steps if max_gap is None else steps[steps <= max_gap]
    return int(steps[0]) if len(steps) and steps.min() == steps.max() > 0 else None


class GapFinder:
    """Finds the evident limit of a feed from its first rows, as they come."""

    def __init__(self) -> None:
        self.has_decided = False
        self._newest = np.full(1, DAWN)
        self._steps = np.empty(0, np.int64)

    def max_gap(self, rows: TimedRows, is_finished: bool) -> int | None:
        """The limit for these rows. A few rows say too little of a feed that goes on."""
        newest = with_room(self._newest, int(rows.series.max(initial=0)) + 1, DAWN)
        before, self._newest = newest_before(rows.times, rows.series, newest)
        moves_on = (before > DAWN) & (rows.times > before)
        self._steps = np.append(self._steps, rows.times[moves_on] - before[moves_on])
        self.has_decided = len(self._steps) >= TELLING_STEPS
        return evident_max_gap(usual_step(self._steps)) if self.has_decided or is_finished else None
