"""Local times in the hour that clocks show twice."""

import numpy as np

from stoker.errors import warn
from stoker.fields import Array
from stoker.streams.feeds.ids import by_series


class DoubledHours:
    """Gives each such row the pass that better continues the last step of its series."""

    def __init__(self, tz: str) -> None:
        self._tz = tz
        self._last_two: dict[int, list[int]] = {}

    def choose(self, earlier: Array, later: Array, series: Array) -> Array:
        """One of the two readings of each row. They differ only in such an hour."""
        times, is_doubled = earlier.copy(), earlier != later
        in_doubt, is_mixed_up = set(series[is_doubled].tolist()), False
        for number, rows in by_series(series).items():
            last_two = self._last_two.get(number, [])
            if number in in_doubt:
                for place in np.flatnonzero(is_doubled[rows]):
                    row, nearest = rows[place], times[rows[max(place - 2, 0) : place]]
                    if before := [*last_two, *nearest.tolist()][-2:]:
                        expected = 2 * before[-1] - before[0]
                        if abs(later[row] - expected) < abs(earlier[row] - expected):
                            times[row] = later[row]
                doubled = times[rows[is_doubled[rows]]]
                is_mixed_up |= len(np.unique(doubled)) < len(doubled)
            self._last_two[number] = [*last_two, *times[rows[-2:]].tolist()][-2:]
        if is_mixed_up:
            warn(
                f"rows share a time in the hour that clocks in {self._tz} show twice, so its two "
                "passes may be mixed up; store times in UTC or with their zone"
            )
        return times
