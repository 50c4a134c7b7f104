"""Times that are numbers: counts since 1970, and a spreadsheet's days."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.streams.clock import DAY, DUSK
from stoker.streams.extras import library
from stoker.streams.feeds.cells import BadCell, matches, require

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "excel": DAY}
NUMBER = r"(?i)^-?\d+(\.\d*)?(e[-+]?\d\d?)?$"
FIRST_YEAR, LAST_YEAR = 1678, 2261
OUTSIDE_THE_YEARS = f"is outside the years {FIRST_YEAR} to {LAST_YEAR}"

# From 1990 to 2100 in seconds. A count since 1970 falls in this range in one unit at most.
_PLAUSIBLE_SECONDS = (631_152_000, 4_102_444_800)
_SERIAL_DAY_OF_1970 = 25_569
# The formats that a number may be in, if it begins with a year: for each, its shape.
_YEAR, _MONTH, _DAY, _HOUR = r"(1[6-9]|20)\d\d", "(0[1-9]|1[0-2])", r"[0-3]\d", r"[0-2]\d"
_COMPACT = {
    "%Y": _YEAR,
    "%Y%m": _YEAR + _MONTH,
    "%Y%m%d%H": rf"(19|20)\d\d{_MONTH}{_DAY}{_HOUR}",
    "%Y%m%d%H%M": rf"(19|20)\d\d{_MONTH}{_DAY}{_HOUR}[0-5]\d",
    "%Y%m%d%H%M%S": rf"(19|20)\d\d{_MONTH}{_DAY}{_HOUR}([0-5]\d){{2}}",
}


def evident_unit(count: str) -> str:
    """The only unit in which `count` is a plausible time."""
    low, high = _PLAUSIBLE_SECONDS
    # 2024010100 is more likely an hour of 2024 than a second of 2034.
    form = next((form for form, shape in _COMPACT.items() if re.fullmatch(shape, count)), None)
    for unit in () if form else ("s", "ms", "us", "ns"):
        if low <= float(count) * UNITS[unit] / 10**9 <= high:
            return unit
    advice = 'pass unit="s", "ms", "us" or "ns" for a count since 1970, or a time_format'
    if form:
        advice = f"pass time_format={form!r} if it is a date, or else a unit"
    elif 10_000 < float(count) < 80_000:
        advice = f'for a spreadsheet\'s days pass unit="excel"; otherwise {advice}'
    raise BadCell(0, f"{count!r} is a number, and its unit is not evident; {advice}")


def read_counts(column: Any, unit: str) -> Array:
    """Nanoseconds, from an Arrow array of numbers or of their text."""
    if not library("pyarrow").types.is_integer(column.type):
        # By way of text a float is the time that it would be in a CSV file.
        column = column.cast("string")
        if unit == "excel":  # Its exports may have a decimal comma.
            column = library("pyarrow.compute").replace_substring(column, ",", ".")
        require(matches(column, NUMBER), column, f"is no number, as unit={unit!r} needs")
    factor, origin = UNITS[unit], _SERIAL_DAY_OF_1970 * (unit == "excel")
    counts = column.cast("float64", safe=False).to_numpy() - origin
    require(np.abs(counts) < DUSK / factor, column, f"{OUTSIDE_THE_YEARS}, in unit={unit!r}")
    times: Array
    if unit == "excel":  # A spreadsheet keeps milliseconds. Further digits come from rounding.
        times = np.rint(counts * (DAY // 10**6)).astype(np.int64) * 10**6
    elif column.type == "string":
        times = _read_digits(column, factor)
    else:
        times = column.cast("int64").to_numpy() * factor
    return times


def _read_digits(text: Any, factor: int) -> Array:
    """Whole part and fraction are read apart, since a float64 cannot hold nanoseconds."""
    compute = library("pyarrow.compute")
    if matches(text, "[eE]").any():
        text = library("pyarrow").array([f"{Decimal(x):f}" for x in text.to_pylist()])
    parts = compute.extract_regex(text, r"(?P<whole>\d+)\.?(?P<fraction>\d{0,9})")
    whole = parts.field("whole").cast("int64").to_numpy()
    billionths = compute.utf8_rpad(parts.field("fraction"), 9, "0").cast("int64").to_numpy()
    times: Array = whole * factor + billionths * factor // 10**9
    return np.where(matches(text, "^-"), -times, times)
