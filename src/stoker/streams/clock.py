"""Instants and durations as int64 nanoseconds, zones, and deadlines."""

import datetime
import math
import numbers
import threading
import time
import zoneinfo
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.streams.extras import library

Duration: TypeAlias = str | int | datetime.timedelta | np.timedelta64
Instant: TypeAlias = str | int | datetime.date | np.datetime64

# Before and after every real time.
DAWN = -(2**63)
DUSK = 2**63 - 1
DAY = 86_400 * 10**9
_UNITS = {"D": DAY, "h": DAY // 24, "min": 60 * 10**9, "s": 10**9, "ms": 10**6, "ns": 1}


def parse_duration(duration: Duration, name: str, minimum: int = 0) -> int:
    """Nanoseconds, from text with a unit, a timedelta, or an int that counts them already."""
    nanoseconds = None
    if isinstance(duration, datetime.timedelta | np.timedelta64) or _has_unit(duration):
        try:
            nanoseconds = int(library("pandas").Timedelta(duration).as_unit("ns").value)
        except (ValueError, OverflowError, AttributeError):
            nanoseconds = None
    elif isinstance(duration, numbers.Integral) and not isinstance(duration, bool):
        nanoseconds = int(duration)
    if nanoseconds is None or not minimum <= nanoseconds <= DUSK:
        kind = "a positive duration" if minimum else "a duration"
        raise ConfigError(f'{name} must be {kind} such as "90s", "2h" or "1D", not {duration!r}')
    return nanoseconds


def _has_unit(duration: object) -> bool:
    # "MS" is how pandas names a month's start, yet as a duration it reads it as milliseconds.
    return isinstance(duration, str) and any(map(str.isalpha, duration)) and "MS" not in duration


def parse_zone(tz: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(tz)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ConfigError(f'tz must be a zone such as "Europe/Rome", not {tz!r}') from None


def both_seasons(tz: str) -> list[datetime.datetime]:
    """A day of the zone's winter and one of its summer, in either order, under today's rules."""
    return [datetime.datetime(2025, month, 1, tzinfo=parse_zone(tz)) for month in (1, 7)]


def standard_offset(tz: str) -> int:
    """How far the zone's winter time is ahead of UTC nowadays, in nanoseconds."""
    offset = min(date.utcoffset() or datetime.timedelta() for date in both_seasons(tz))
    return int(offset.total_seconds()) * 10**9


def format_time(nanoseconds: int) -> str:
    """ISO 8601 in UTC, with a fraction of a second only where there is one."""
    return str(np.datetime64(int(nanoseconds), "ns")).rstrip("0").rstrip(".") + "Z"


def format_duration(nanoseconds: int) -> str:
    """As `parse_duration` reads it, in the largest unit that it is a whole number of."""
    unit = next(unit for unit, size in _UNITS.items() if nanoseconds % size == 0)
    return f"{nanoseconds // _UNITS[unit]}{unit}"


def deadline_after(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, int | float | np.integer | np.floating) or not timeout >= 0:
        raise ConfigError(f"timeout must be None or a number of seconds, not {timeout!r}")
    return time.monotonic() + float(timeout) if timeout < threading.TIMEOUT_MAX else None


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def parse_seconds(seconds: float, name: str) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ConfigError(f"{name} must be a positive number of seconds, not {seconds!r}")
    return seconds
