"""Time columns, however they are spelled, as int64 nanoseconds since 1970 in UTC."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.choices import parse_choice
from stoker.fields import Array
from stoker.streams.clock import DAWN, DAY, parse_zone, standard_offset
from stoker.streams.extras import library
from stoker.streams.feeds.cells import (
    BadCell,
    first,
    holds_instants,
    matches,
    replace,
    require,
)
from stoker.streams.feeds.doubled_hours import DoubledHours
from stoker.streams.feeds.time_text import plainly, with_a_weekday
from stoker.streams.feeds.time_units import (
    FIRST_YEAR,
    LAST_YEAR,
    NUMBER,
    OUTSIDE_THE_YEARS,
    UNITS,
    evident_unit,
    read_counts,
)

_HOUR = 3600 * 10**9
_YEARS = np.array([str(FIRST_YEAR), str(LAST_YEAR)], "M8[Y]")
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d$"
_YEAR_LAST = r"^(?P<a>\d\d?)[/.-] ?(?P<b>\d\d?)[/.-] ?(?P<year>\d{4}|\d\d)\b,?"
_END_OF_DAY = r"([ T])24(:00(:00(\.0+)?)?)($|[ Z+-])"
_HAS_YEAR = r"\d{4}|\d[ /-]?[A-Za-z]{3,}[ /-]?\d\d|[A-Za-z]{3} \d\d?, \d\d"
_HAS_ZONE = r"UTC|GMT|\d[ T]+\d.*(Z|[+-]\d\d(:?\d\d)?)$|:\d\d ?[+-]\d\d(:?\d\d)? \d{4}$"
# The month is named, or follows the year.
_EVIDENT_MONTH = (
    r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
    r"|(^|\s)\d{4}([/.-] ?| )(0?[1-9]|1[0-2])([/. -]|$)|^\d{4}(0[1-9]|1[0-2])\d\d"
)


@dataclass(frozen=True)
class TimeSpelling:
    """The user's description of how a time column is written."""

    tz: str = "UTC"
    unit: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        parse_zone(self.tz)
        if self.unit is not None:
            parse_choice(self.unit, list(UNITS), "unit")


class _SkippedTime(BadCell):
    """An error for a time that the zone's clocks never show."""


class TimeReader:
    """A parser of a time column, for one reading of a table.

    What it learns from early blocks, such as the unit, must also hold in later ones.
    """

    def __init__(self, spelling: TimeSpelling) -> None:
        self._spelling = spelling
        self._unit = spelling.unit
        self._dayfirst = spelling.dayfirst
        self._doubled = DoubledHours(spelling.tz)

    def read(self, column: Any, series: Array | None = None) -> Array:
        """The instants in an Arrow array, whose rows may be of several `series`."""
        if column.null_count:
            require(column.is_valid(), column, "is no time; fill it in, or delete the row")
        if not len(column):
            return np.empty(0, np.int64)
        times, zoned = self._read_as_shown(column)
        tz = self._spelling.tz
        if tz == "UTC" or np.all(zoned):
            return times
        earlier, later = (
            np.where(zoned, times, localize(times, tz, summer=summer, skipped="NaT"))
            for summer in (True, False)
        )
        fixed = _fixed_zone(tz)
        advice = f"if the clock keeps no summer time, pass tz={fixed!r}" if fixed else "check tz="
        problem = f"does not exist in {tz}, whose clocks skip it; {advice}"
        require(earlier != DAWN, column, problem, _SkippedTime)
        series = np.zeros(len(times), np.int64) if series is None else series
        return self._doubled.choose(earlier, later, series)

    def _read_as_shown(self, column: Any) -> tuple[Array, Array | bool]:
        """The times, and which carry a zone and so are in UTC. The others are as clocks show."""
        types = library("pyarrow").types
        if holds_instants(column):
            times = to_nanoseconds(column.to_numpy(zero_copy_only=False), column)
            return times, getattr(column.type, "tz", None) is not None
        if types.is_duration(column.type):
            return column.cast("duration[ns]").cast("int64").to_numpy(), True
        if self._spelling.time_format:
            return _read_in_format(column.cast("string"), self._spelling.time_format)
        start = column[:1].cast("string")
        if self._unit or (matches(start, NUMBER)[0] and not matches(start, _COMPACT_DATE)[0]):
            self._unit = self._unit or evident_unit(start[0].as_py())
            return read_counts(column, self._unit), self._unit != "excel"
        return self._read_text(column.cast("string"))

    def _read_text(self, text: Any) -> tuple[Array, Array]:
        spelled = self._year_first(plainly(text, self._spelling.tz))
        # Without this, the parser would complete a time of day with today's date.
        advice = "check the line or time=, or describe it with time_format="
        require(matches(spelled, _HAS_YEAR), text, f"is no date; {advice}")
        zoned, days = matches(spelled, _HAS_ZONE), np.zeros(1, np.int64)
        stamps = _parse_zoned_last(spelled, "ISO8601", zoned)
        if stamps.hasnans:
            # This parser guesses, row by row, which number is the month.
            advice = "has no evident month; describe it with time_format="
            require(stamps.notna() | matches(spelled, _EVIDENT_MONTH), text, advice)
            spelled, days = _without_hour_24(spelled)
            stamps = _parse_zoned_last(spelled, "ISO8601", zoned) if days.any() else stamps
        if stamps.hasnans:
            stamps = _parse_zoned_last(spelled, "mixed", zoned)
        if stamps.hasnans:
            require(stamps.notna(), text, _why_no_time(spelled[first(stamps.isna())].as_py()))
        return to_nanoseconds(stamps.to_numpy(), text) + days, zoned

    def _year_first(self, text: Any) -> Any:
        """Rewrite 31/12/2024 and 12/31/2024 as 2024-12-31."""
        year_last = matches(text, _YEAR_LAST)
        if not year_last.any():
            return text
        require(year_last, text, "is spelled unlike the other dates")
        parts = library("pyarrow.compute").extract_regex(text, _YEAR_LAST)
        a, b, year = (parts.field(name).cast("int64").to_numpy() for name in ("a", "b", "year"))
        if self._dayfirst is None:
            # With a short year, 24/03/10 could also start with the year.
            day_first, month_first = (a > 12) & (year > 99), b > 12
            if (day_first | month_first).any():
                self._dayfirst = bool(day_first[first(day_first | month_first)])
            else:
                advice = "pass dayfirst=True or dayfirst=False, or a time_format"
                require(a == b, text, f"could have the day or the month first; {advice}")
        order = "day" if self._dayfirst else "month"
        require((b if self._dayfirst else a) <= 12, text, f"cannot have the {order} first")
        text = replace(text, _YEAR_LAST, r"\3-\2-\1" if self._dayfirst else r"\3-\1-\2")
        # POSIX's rule for short years.
        return replace(replace(text, r"^(69|[7-9]\d)-", r"19\1-"), r"^(\d\d)-", r"20\1-")


def zone_without_summer(spelling: TimeSpelling, column: Any) -> str | None:
    """The zone's winter time as a zone, if evenly spaced rows pass a time that its clocks skip."""
    if spelling.tz == "UTC":
        return None
    try:
        TimeReader(spelling).read(column)
    except _SkippedTime as skipped:
        shown = TimeReader(dataclasses.replace(spelling, tz="UTC")).read(column)
        steps = np.diff(shown[max(skipped.row - 1, 0) : skipped.row + 2])
        if len(steps) == 2 and 0 < steps[0] == steps[1] <= _HOUR:
            return _fixed_zone(spelling.tz)
    except (BadCell, ValueError):  # The reading itself reports it, with its line.
        pass
    return None


def _fixed_zone(tz: str) -> str | None:
    hours, rest = divmod(standard_offset(tz), _HOUR)
    return None if rest else f"Etc/GMT{-hours:+}"  # These names count hours westward.


def localize(wall_times: Array, tz: str, *, summer: bool, skipped: str) -> Array:
    wall = library("pandas").DatetimeIndex(wall_times.view("M8[ns]"))
    zoned = wall.tz_localize(parse_zone(tz), np.full(len(wall), summer), skipped)
    times: Array = zoned.asi8
    return times


def _read_in_format(text: Any, form: str) -> tuple[Array, bool]:
    stamps, days = _to_datetime(text, form), np.zeros(1, np.int64)
    if stamps.hasnans:
        spelled, days = _without_hour_24(text)
        stamps = _to_datetime(spelled, form)
    require(stamps.notna(), text, f"does not match time_format={form!r}")
    return to_nanoseconds(stamps.to_numpy(), text) + days, "%z" in form or "%Z" in form


def _without_hour_24(text: Any) -> tuple[Any, Array]:
    """The text with 24:00 as 00:00, and the day to add to each such time."""
    return replace(text, _END_OF_DAY, r"\100\2\5"), matches(text, _END_OF_DAY) * DAY


def _to_datetime(text: Any, form: str) -> Any:
    """In UTC, without a zone."""
    text, form = with_a_weekday(text, form)
    strings = text.to_numpy(zero_copy_only=False)
    stamps = library("pandas").to_datetime(strings, format=form, utc=True, errors="coerce")
    return stamps.tz_localize(None)


def _parse_zoned_last(text: Any, form: str, zoned: Array) -> Any:
    """pandas 2 gives a time without a zone the offset of the last one that had a zone."""
    if zoned.all() or not zoned.any():
        return _to_datetime(text, form)
    order = np.argsort(zoned, kind="stable")
    return _to_datetime(text.take(order), form)[np.argsort(order)]


def _why_no_time(spelled: str) -> str:
    """pandas 2 parses no year that nanoseconds cannot hold, and does not say so."""
    year = re.match(r"(\d{4})-\d", spelled)
    if year and not FIRST_YEAR <= int(year[1]) <= LAST_YEAR:
        return OUTSIDE_THE_YEARS
    return "is no time; describe it with time_format="


def to_nanoseconds(stamps: Array, column: Any) -> Array:
    """From datetime64 of any unit."""
    counts = stamps.view(np.int64)
    years = np.array([counts.min(), counts.max()]).view(stamps.dtype).astype("M8[Y]")
    if years[0] < _YEARS[0] or years[1] > _YEARS[1]:
        years = stamps.astype("M8[Y]")
        require((years >= _YEARS[0]) & (years <= _YEARS[1]), column, OUTSIDE_THE_YEARS)
    unit = np.datetime_data(stamps.dtype)
    if unit[0] in UNITS and unit[1] == 1:  # NumPy's own conversion takes several times as long.
        return counts if unit[0] == "ns" else counts * UNITS[unit[0]]
    return stamps.astype("M8[ns]").view(np.int64)
