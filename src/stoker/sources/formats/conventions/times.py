"""CF's units of time, such as "hours since 1900-01-01", in exact arithmetic."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

_DAY = 86400
UNIX_EPOCH = 719_530 * _DAY  # The start of 1970, as the origin of a `TimeScale`.
_MONTH_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_SPELLINGS = {
    "nanosecond nanosec nsec ns": Fraction(1, 10**9),
    "microsecond microsec usec us": Fraction(1, 10**6),
    "millisecond millisec msec ms": Fraction(1, 10**3),
    "second sec s": Fraction(1),
    "minute min": Fraction(60),
    "hour hr h": Fraction(3600),
    "day d": Fraction(_DAY),
    "week": Fraction(7 * _DAY),
}
_SECONDS = {word: seconds for words, seconds in _SPELLINGS.items() for word in words.split()}
_SECONDS |= {f"{word}s": seconds for word, seconds in _SECONDS.items() if word[-1] != "s"}
_ORIGIN = re.compile(
    r"(?P<year>[-+]?\d+)(?:-(?P<month>\d\d?)(?:-(?P<day>\d\d?))?)?"
    r"(?:(?:t|\s+)(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?P<sign>[-+]?)(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
_SYNONYMS = {"": "standard", "gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
# These three give names to the same real days.
_REAL = ("standard", "proleptic_gregorian", "julian")
_FIRST_GREGORIAN_DATE = (1582, 10, 15)


class TimeScale(NamedTuple):
    """What a stored time means: `origin + stored * unit`, in seconds on one `clock`."""

    unit: Fraction
    origin: Fraction
    clock: str  # "real", a model's calendar, or "duration" if there is no origin.

    def rescale_to(self, other: "TimeScale") -> tuple[int, int, int]:
        """(a, b, c) such that `(stored * a + b) / c` is the same time on the scale `other`."""
        factor, shift = self.unit / other.unit, (self.origin - other.origin) / other.unit
        divisor = math.lcm(factor.denominator, shift.denominator)
        return int(factor * divisor), int(shift * divisor), divisor


def calendar_name(text: str) -> str:
    return _SYNONYMS.get(text.lower(), text.lower())


def parse_time_scale(units: str, calendar_text: str) -> TimeScale | None:
    """None for other units than those of time, and for months and years of unequal length."""
    word, since, date = units.partition(" since ")
    if not since:  # Case matters here: "S" is siemens and "H" is henry.
        unit = _SECONDS.get(word.lower() if len(word) > 2 else word)
        return TimeScale(unit, Fraction(0), "duration") if unit else None
    name, word = calendar_name(calendar_text), word.strip().lower()
    unit = _SECONDS.get(word)
    if name == "360_day" and word in ("month", "months"):
        unit = Fraction(30 * _DAY)
    found = _ORIGIN.fullmatch(date.strip().lower())
    if unit is None or found is None:
        return None
    day = _day_number(int(found["year"]), int(found["month"] or 1), int(found["day"] or 1), name)
    if day is None:
        return None
    zone = 60 * int(found["hours"] or 0) + int(found["minutes"] or 0)
    minutes = 60 * int(found["hour"] or 0) + int(found["minute"] or 0)
    minutes += zone if found["sign"] == "-" else -zone
    origin = day * _DAY + 60 * minutes + Fraction(found["second"] or 0)
    return TimeScale(unit, origin, "real" if name in _REAL else name)


def _day_number(year: int, month: int, day: int, name: str) -> int | None:
    if not 1 <= month <= 12:
        return None
    if name == "360_day":
        return 360 * year + 30 * (month - 1) + day
    in_year = sum(_MONTH_DAYS[: month - 1]) + day
    if name == "noleap":
        return 365 * year + in_year
    if name == "all_leap":
        return 366 * year + in_year + (month > 2)
    if name not in _REAL:
        return None
    if year < 0 and name != "proleptic_gregorian":  # The other two have no year 0.
        year += 1
    # The last year whose leap day, if it has one, lies before this date.
    passed = year if month > 2 else year - 1
    days = 365 * year + passed // 4 + in_year
    if name == "julian" or (name == "standard" and (year, month, day) < _FIRST_GREGORIAN_DATE):
        return days
    return days - passed // 100 + passed // 400 + 2  # The two agree in the third century.
