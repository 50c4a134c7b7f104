"""Time columns, however they are spelled, as int64 nanoseconds since 1970 in UTC."""

import contextlib
import datetime
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.streams.clock import DAWN, DUSK, parse_zone
from stoker.streams.extras import library
from stoker.streams.feeds.cells import (
    BadCell,
    first,
    holds_instants,
    matches,
    replace,
    require,
)
from stoker.streams.names import parse_choice

_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# From 1990 to 2100 in seconds. A count since 1970 falls in this range in one unit at most.
_PLAUSIBLE_SECONDS = (631_152_000, 4_102_444_800)
_FIRST_YEAR, _LAST_YEAR = 1678, 2261
_OUTSIDE_THE_YEARS = f"is outside the years {_FIRST_YEAR} to {_LAST_YEAR}"

_NUMBER = r"(?i)^-?\d+(\.\d*)?(e[-+]?\d\d?)?$"
_COMPACT_HOUR = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d"
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d$"
_YEAR_LAST = r"^(?P<a>\d\d?)[/.-] ?(?P<b>\d\d?)[/.-] ?(?P<year>\d{4}|\d\d)\b,?"
_DOTTED_CLOCK = r"([ T]\d\d?)\.(\d\d)\.(\d\d)"
_HAS_YEAR = r"\d{4}|\d[ -][A-Za-z]{3,}[ -]\d\d"
_HAS_ZONE = r"UTC|GMT|\d[ T]+\d.*(Z|[+-]\d\d(:?\d\d)?)$"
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
            parse_choice(self.unit, list(_UNITS), "unit")


class TimeReader:
    """A parser of a time column, for one reading of a table.

    What it learns from early blocks, such as the unit, must also hold in later ones.
    """

    def __init__(self, spelling: TimeSpelling) -> None:
        self._spelling = spelling
        self._unit = spelling.unit
        self._dayfirst = spelling.dayfirst
        self._last_two: list[int] = []

    def read(self, column: Any) -> Array:
        """The instants in an Arrow array."""
        require(column.is_valid(), column, "is no time")
        if not len(column):
            return np.empty(0, np.int64)
        if holds_instants(column):
            stamps = library("pandas").DatetimeIndex(column.to_numpy(zero_copy_only=False))
            zoned = np.full(len(column), getattr(column.type, "tz", None) is not None)
            return self._in_utc(_nanoseconds(stamps, column), zoned, column)
        # By way of text a float is the time that it would be in a CSV file.
        return self._read_text(column.cast("string"))

    def _read_text(self, text: Any) -> Array:
        if form := self._spelling.time_format:
            zoned = np.full(len(text), "%z" in form or "%Z" in form)
            stamps = _to_datetime(text, form)
            require(stamps.notna(), text, f"does not match time_format={form!r}")
            return self._in_utc(_nanoseconds(stamps, text), zoned, text)
        is_number = matches(text[:1], _NUMBER)[0]
        if self._unit or (is_number and not matches(text[:1], _COMPACT_DATE)[0]):
            return self._read_counts(text)

        spelled = self._year_first(replace(text, _DOTTED_CLOCK, r"\1:\2:\3"))
        # The parser would take GMT+1 for an hour behind, as POSIX does.
        spelled = replace(spelled, r"(GMT|UTC) ?([+-])(\d)\b", r"\20\3")
        spelled = replace(spelled, r"(GMT|UTC) ?([+-]\d)", r"\2")
        # Without this, the parser would complete a time of day with today's date.
        require(matches(spelled, _HAS_YEAR), text, "is no date; check the line, or time=")
        zoned = matches(spelled, _HAS_ZONE)
        stamps = _parse_zoned_last(spelled, "ISO8601", zoned)
        if stamps.hasnans:
            # This parser guesses, row by row, which number is the month.
            advice = "has no evident month; describe it with time_format="
            require(stamps.notna() | matches(spelled, _EVIDENT_MONTH), text, advice)
            stamps = _parse_zoned_last(spelled, "mixed", zoned)
        if stamps.hasnans:
            require(stamps.notna(), text, _why_no_time(spelled[first(stamps.isna())].as_py()))
        return self._in_utc(_nanoseconds(stamps, text), zoned, text)

    def _read_counts(self, text: Any) -> Array:
        """Whole part and fraction are read apart, since a float64 cannot hold nanoseconds."""
        compute = library("pyarrow.compute")
        require(matches(text, _NUMBER), text, "is no number, unlike the times before it")
        if matches(text, "[eE]").any():
            text = library("pyarrow").array([f"{Decimal(x):f}" for x in text.to_pylist()])
        self._unit = self._unit or _only_plausible_unit(text[0].as_py())
        factor = _UNITS[self._unit]
        size = np.abs(text.cast("float64").to_numpy()) * factor
        require(size < DUSK, text, f"{_OUTSIDE_THE_YEARS}, in unit={self._unit!r}")
        parts = compute.extract_regex(text, r"(?P<whole>\d+)\.?(?P<fraction>\d{0,9})")
        whole = parts.field("whole").cast("int64").to_numpy()
        billionths = compute.utf8_rpad(parts.field("fraction"), 9, "0").cast("int64").to_numpy()
        times: Array = whole * factor + billionths * factor // 10**9
        return np.where(matches(text, "^-"), -times, times)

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

    def _in_utc(self, times: Array, zoned: Array, column: Any) -> Array:
        """Move the times that carry no zone of their own from the user's zone to UTC."""
        tz = self._spelling.tz
        if tz == "UTC" or zoned.all():
            return times
        earlier, later = (
            np.where(zoned, times, localize(times, tz, summer=summer, skipped="NaT"))
            for summer in (True, False)
        )
        require(earlier != DAWN, column, f"does not exist in {tz}, whose clocks skip it; check tz=")
        known = len(self._last_two)
        times = np.concatenate([np.array(self._last_two, np.int64), earlier])
        # The clocks show one hour twice. Take the pass that better continues the last step.
        for row in np.flatnonzero(earlier != later):
            if before := times[max(known + row - 2, 0) : known + row].tolist():
                expected = 2 * before[-1] - before[0]
                if abs(later[row] - expected) < abs(earlier[row] - expected):
                    times[known + row] = later[row]
        doubled = times[known:][earlier != later]
        if len(np.unique(doubled)) < len(doubled):
            warn(
                f"rows share a time in the hour that clocks in {tz} show twice, so its two passes "
                "may be mixed up; store times in UTC or with their zone"
            )
        self._last_two = times[-2:].tolist()
        return times[known:]


def localize(wall_times: Array, tz: str, *, summer: bool, skipped: str) -> Array:
    wall = library("pandas").DatetimeIndex(wall_times.view("M8[ns]"))
    zoned = wall.tz_localize(parse_zone(tz), np.full(len(wall), summer), skipped)
    times: Array = zoned.asi8
    return times


def parse_instants(time: Any, name: str) -> Array:
    """One time or many that a program gave, as a new one-dimensional array."""
    if type(time) is int and DAWN < time < DUSK:
        return np.array((time,), np.int64)
    if isinstance(time, datetime.datetime | np.datetime64):
        with contextlib.suppress(ValueError, OverflowError):  # The general way explains it.
            if (instant := library("pandas").Timestamp(time).value) != DAWN:
                return np.array((instant,), np.int64)
    try:
        given = np.atleast_1d(time)
    except ValueError:
        raise DataError(f"{name}: times must be one time or a flat list, not {time!r}") from None
    if given.ndim == 1 and (given.dtype.kind == "i" or not len(given)):
        return given.astype(np.int64)
    try:
        if given.ndim == 1 and given.dtype.kind == "M":
            require(~np.isnat(given), given, "is no time")
            return _nanoseconds(library("pandas").DatetimeIndex(given), given).copy()
        if given.ndim == 1 and given.dtype.kind in "OU":
            text = library("pyarrow").array([str(item) for item in given])
            return np.array(TimeReader(TimeSpelling()).read(text))
    except BadCell as bad:
        raise DataError(f"{name}: {bad}") from None
    raise DataError(f"{name}: a time is an int of nanoseconds, a datetime or text, not {time!r}")


def _to_datetime(text: Any, form: str) -> Any:
    strings = text.to_numpy(zero_copy_only=False)
    return library("pandas").to_datetime(strings, format=form, utc=True, errors="coerce")


def _parse_zoned_last(text: Any, form: str, zoned: Array) -> Any:
    """pandas 2 gives a time without a zone the offset of the last one that had a zone."""
    if zoned.all() or not zoned.any():
        return _to_datetime(text, form)
    order = np.argsort(zoned, kind="stable")
    return _to_datetime(text.take(order), form)[np.argsort(order)]


def _why_no_time(spelled: str) -> str:
    """pandas 2 parses no year that nanoseconds cannot hold, and does not say so."""
    year = re.match(r"(\d{4})-\d", spelled)
    if year and not _FIRST_YEAR <= int(year[1]) <= _LAST_YEAR:
        return _OUTSIDE_THE_YEARS
    return "is no time; describe it with time_format="


def _nanoseconds(stamps: Any, column: Any) -> Array:
    in_range = (stamps.year >= _FIRST_YEAR) & (stamps.year <= _LAST_YEAR)
    require(in_range, column, _OUTSIDE_THE_YEARS)
    times: Array = stamps.as_unit("ns").asi8
    return times


def _only_plausible_unit(count: str) -> str:
    low, high = _PLAUSIBLE_SECONDS
    for unit, factor in _UNITS.items():
        # 2024010100 is more likely an hour of 2024 than a second of 2034.
        if low <= float(count) * factor / 10**9 <= high and not re.fullmatch(_COMPACT_HOUR, count):
            return unit
    advice = 'pass unit="s", "ms", "us" or "ns" for a count since 1970, or a time_format'
    raise BadCell(0, f"{count!r} is a number, and its unit is not evident; {advice}")
