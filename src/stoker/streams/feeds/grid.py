"""Regular moments in time."""

import numpy as np

from stoker.fields import Array
from stoker.streams.clock import Duration, parse_duration, parse_zone
from stoker.streams.feeds.times import localize

_DAY = 86_400 * 10**9


class TimeGrid:
    """Moments at regular steps, at which `align` makes rows.

    They count from the zone's midnight on 1 January 1970, so that every reading agrees. Steps of
    whole days follow the zone's clocks; shorter steps are elapsed time.
    """

    def __init__(self, every: Duration, offset: Duration, tz: str) -> None:
        parse_zone(tz)
        self._step = parse_duration(every, "every", minimum=1)
        self._origin = parse_duration(offset, "offset")
        self._wall_zone = tz if tz != "UTC" and self._step % _DAY == 0 else None
        if tz != "UTC" and not self._wall_zone:
            self._origin += int(_on_clocks(np.zeros(1, np.int64), tz)[0])

    def moments(self, start: int, end: int, most: int) -> Array:
        """Up to `most` of the first moments from `start` to `end`, both included."""
        # No zone is a day or more away from UTC.
        slack = 1 if self._wall_zone else 0
        first = -((self._origin - start) // self._step) - slack
        last = min((end - self._origin) // self._step + slack, first + most + 2 * slack - 1)
        moments = np.arange(first, max(last + 1, first)) * self._step + self._origin
        if self._wall_zone:
            moments = np.unique(_on_clocks(moments, self._wall_zone))
        return moments[(moments >= start) & (moments <= end)][:most]


def _on_clocks(wall_times: Array, tz: str) -> Array:
    """A time that the clocks skip moves to the end of the skip; a doubled one counts once."""
    return localize(wall_times, tz, summer=True, skipped="shift_forward")
