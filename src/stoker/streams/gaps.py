"""Where a run of rows breaks, so that no window reaches across."""

import numpy as np

from stoker.fields import Array
from stoker.streams.clock import DAWN, Duration, parse_duration
from stoker.streams.feeds.feed import TimedRows

# A series is regular if this share of its steps is near the median. Weekday series are not.
_REGULAR_SHARE = 0.9
_NEAR = 0.25


def parse_max_gap(max_gap: Duration | None) -> int | None:
    return None if max_gap is None else parse_duration(max_gap, "max_gap", minimum=1)


def rows_after_gaps(rows: TimedRows, previous_time: int, max_gap: int | None) -> list[int]:
    """The indices of the rows that follow a gap: a marked one, or a step over `max_gap`."""
    if max_gap is None and rows.after_gap is None:
        return []
    marks = rows.gap_marks()
    if max_gap is not None and len(marks):
        before = rows.times[0] if previous_time == DAWN else previous_time
        marks = marks | (np.diff(rows.times, prepend=before) > max_gap)
    return np.flatnonzero(marks).tolist()


def evident_max_gap(times: Array) -> int | None:
    """One and a half steps of a regular series. An irregular one has no evident gaps."""
    steps = np.diff(times)
    if not len(steps := steps[steps > 0]):
        return None
    step = int(np.median(steps))
    is_regular = np.mean(np.abs(steps - step) <= _NEAR * step) >= _REGULAR_SHARE
    return step + step // 2 if is_regular else None
