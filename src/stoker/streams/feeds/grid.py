"""Regular moments in time."""

import contextlib
import datetime
import re

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.clock import DAY, Duration, parse_duration, standard_offset
from stoker.streams.extras import library
from stoker.streams.feeds.times import localize

# pandas' names for steps that the calendar places, such as "MS", "2QE-FEB" or "W-MON".
_ON_THE_CALENDAR = re.compile(r"\d* ?([MQY][SE](-[A-Z]{3})?|W-[A-Z]{3})")
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12}
_THURSDAY = datetime.date(1970, 1, 1).weekday()


class TimeGrid:
    """Numbered moments, at which `align` makes rows and `resample` ends bars.

    They count from the zone's midnight on 1 January 1970, so that every reading agrees. Steps of
    whole days or months follow the zone's clocks; shorter steps are elapsed time.
    """

    def __init__(self, every: Duration, offset: Duration, tz: str) -> None:
        zone_offset = standard_offset(tz)
        self._origin = parse_duration(offset, "offset")
        # If the step is in months: the first moment's month, counted from January 1970.
        self._first_month: int | None = None
        self._step = self._calendar_step(every) or _duration(every)
        follows_clocks = self._first_month is not None or self._step % DAY == 0
        self._wall_zone = tz if follows_clocks and tz != "UTC" else None
        if not follows_clocks:
            self._origin -= zone_offset

    def edges(self, steps: Array) -> Array:
        """The moments with these numbers."""
        times: Array = steps * self._step
        if self._first_month is not None:
            times = (times + self._first_month).astype("M8[M]").astype("M8[ns]").view(np.int64)
        times += self._origin
        if not self._wall_zone:
            return times
        # A time that the clocks skip moves to the end of the skip; a doubled one counts once.
        return localize(times, self._wall_zone, summer=True, skipped="shift_forward")

    def steps(self, times: Array) -> Array:
        """For each time, the number of the last moment at or before it."""
        if not len(times) or (self._first_month is None and not self._wall_zone):
            return self._steps_in_utc(times)
        # No zone is a day or more away from UTC.
        first, last = self._steps_in_utc(np.array([times.min(), times.max()]))
        edges = self.edges(np.arange(first - 1, last + 2))
        steps: Array = edges.searchsorted(times, "right") + (first - 2)
        return steps

    def moments(self, start: int, end: int, most: int) -> Array:
        """Up to `most` of the first moments from `start` to `end`, both included."""
        if end < start:
            return np.empty(0, np.int64)
        before, last = (int(self.steps(np.array([time]))[0]) for time in (start - 1, end))
        return np.unique(self.edges(np.arange(before + 1, min(last, before + most) + 1)))

    def _steps_in_utc(self, times: Array) -> Array:
        counts: Array = times - self._origin if self._origin else times
        if self._first_month is not None:
            counts = counts.view("M8[ns]").astype("M8[M]").view(np.int64) - self._first_month
        return counts // self._step

    def _calendar_step(self, every: Duration) -> int | None:
        """The step in months, or that of weeks in nanoseconds. It also places the first moment."""
        step = None
        if isinstance(every, str) and _ON_THE_CALENDAR.fullmatch(every):
            with contextlib.suppress(ValueError):
                step = library("pandas").tseries.frequencies.to_offset(every)
        if step is None or step.n < 1:
            return None
        if step.rule_code.startswith("W"):
            self._origin += (step.weekday - _THURSDAY) * DAY
            return int(step.n) * 7 * DAY
        month = step.kwds.get("startingMonth") or step.kwds.get("month") or 1
        # A month's last day is the one before the next month's first.
        is_end = step.rule_code[1] == "E"
        self._first_month = month - 1 + is_end
        self._origin -= is_end * DAY
        return int(step.n) * _MONTHS_IN[step.rule_code[0]]


def _duration(every: Duration) -> int:
    """As in pandas, "h" is one hour."""
    counted = f"1{every}" if isinstance(every, str) and every.isalpha() else every
    try:
        return parse_duration(counted, "every", 1)
    except ConfigError:
        raise ConfigError(
            'every must be a positive duration such as "90s", "2h" or "1D", or a step of the '
            f'calendar such as "W-MON", "MS", "ME", "QS" or "YS", not {every!r}'
        ) from None
