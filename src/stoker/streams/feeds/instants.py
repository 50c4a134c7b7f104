"""Times that a program passes, as int64 nanoseconds since 1970 in UTC."""

import contextlib
import datetime
from typing import Any

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.streams.clock import DAWN, DUSK, format_time
from stoker.streams.extras import library
from stoker.streams.feeds.cells import (
    BadCell,
    require,
)
from stoker.streams.feeds.time_units import (
    UNITS,
    read_counts,
)
from stoker.streams.feeds.times import TimeReader, TimeSpelling, to_nanoseconds

_RECENT_SECONDS = (1_100_000_000, 2_000_000_000)  # From 2004 to 2033.


def parse_instants(time: Any, name: str, unit: str | None = None) -> Array:
    """One time or many that a program gave, as a new one-dimensional array."""
    if (
        type(time) is int
        and unit != "excel"
        and DAWN < (count := time * UNITS[unit or "ns"]) < DUSK
    ):
        return np.array((count,), np.int64)
    if isinstance(time, datetime.datetime | np.datetime64):
        with contextlib.suppress(ValueError, OverflowError):  # The general way explains it.
            if (instant := library("pandas").Timestamp(time).value) != DAWN:
                return np.array((instant,), np.int64)
    try:
        given = np.atleast_1d(time)
    except ValueError:
        raise DataError(f"{name}: times must be one time or a flat list, not {time!r}") from None
    if given.ndim == 1 and ((given.dtype.kind == "i" and not unit) or not len(given)):
        return given.astype(np.int64)
    try:
        if given.ndim == 1 and given.dtype.kind in "iuf" and unit:
            return np.array(read_counts(library("pyarrow").array(given), unit))
        if given.ndim == 1 and given.dtype.kind == "M":
            require(~np.isnat(given), given, "is no time")
            return to_nanoseconds(given, given).copy()
        if given.ndim == 1 and given.dtype.kind in "OU":
            text = library("pyarrow").array([str(item) for item in given])
            return np.array(TimeReader(TimeSpelling()).read(text))
    except BadCell as bad:
        raise DataError(f"{name}: {bad}") from None
    raise DataError(
        f"{name}: a time is an int of nanoseconds, a datetime or text, not {time!r}; "
        "a Push takes other numbers with unit="
    )


def parse_instant(time: Any, name: str, unit: str | None = None) -> int:
    times = parse_instants(time, name, unit)
    if len(times) != 1:
        raise DataError(f"{name} takes one time, not {time!r}")
    return int(times[0])


def warn_if_no_nanoseconds(times: Array, name: str, advice: str) -> None:
    """A recent time in a coarser unit, taken for nanoseconds, is a moment of January 1970.

    `advice` is formatted with the likely `unit` and its `factor`.
    """
    for unit in ("s", "ms", "us") if len(times) else ():
        if _RECENT_SECONDS[0] < (meant := times.item(0) * UNITS[unit]) / 10**9 < _RECENT_SECONDS[1]:
            warn(
                f"{name}: an int counts nanoseconds, so {times[0]} is in 1970; "
                f"for {format_time(meant)} {advice.format(unit=unit, factor=UNITS[unit])}"
            )
