"""Which columns of a table hold its time, and how several of them make one."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from stoker.streams.extras import library
from stoker.streams.feeds.cells import (
    blank_out,
    count_distinct,
    holds_instants,
    is_text,
    matches,
    replace,
    require,
)
from stoker.streams.names import Names, find_columns, parse_names

_USUAL_NAMES = [["timestamp"], ["datetime"], ["date", "time"], ["date"], ["time"], ["ts"]]
_PARTS = [
    ("year", "yr", "yyyy"),
    ("month", "mo", "mm"),
    ("day", "dy", "dd"),
    ("hour", "hr", "hh"),
    ("minute",),
    ("second",),
]
_NAMED = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun"
# The start of a date, or a count since 1970.
LIKE_A_DATE = re.compile(
    rf"(?i)\s*q[1-4][ /-]?\d{{4}}|\s*(({_NAMED})[a-z]*[.,]?[ -]){{0,2}}"
    rf"(\d+[/.-]\d+[/.-]\d|\d{{4}}-\d\d|\d+,? \d{{4}}|\d+[ /-]?({_NAMED})|(19|20)\d{{6}}$|1\d{{9}})"
)
_CLOCK = r"(?i)^\s*\d\d?(:\d\d(:\d\d(\.\d+)?)?|\.\d\d\.\d\d)( ?[ap]m)?\s*$"
# What spreadsheets, pandas and databases put before a time of day that has no date.
_NO_DATE = r"^(1899-12-3[01]|19[07]0-01-01)[ T]"
_TIME_NAME = re.compile(r"(?i)(.*_)?(time|ts|timestamp|datetime)")
_ROWS_CHECKED = 2000


def find_time(header: Sequence[str], time: Names | None) -> list[int] | None:
    choices = _USUAL_NAMES if time is None else [list(parse_names(time, "time"))]
    return next(filter(None, (find_columns(header, names) for names in choices)), None)


def guess_time(header: Sequence[str], sample: Sequence[Any], ids: list[int]) -> list[int]:
    """By a usual name, by type, by the look of the first row, or else the first column."""
    others = [index for index in range(len(header)) if index not in ids] or [0]
    typed = [index for index in others if holds_instants(sample[index])]
    dated = [index for index in others if _starts_with_a_date(sample[index])]
    found = ([n for name in names for n in find_columns(header, [name]) or ()] for names in _PARTS)
    parts = [columns[0] for columns in itertools.takewhile(bool, found)]
    in_parts = parts if len(parts) > 1 else []
    if named := find_time(header, None):
        return _whole_time(header, sample, named, ids) or named
    return typed[:1] or dated[:1] or in_parts or others[:1]


def _whole_time(
    header: Sequence[str], sample: Sequence[Any], named: list[int], ids: list[int]
) -> list[int]:
    """The column of whole times, if the one called "date" only repeats their days."""
    if len(named) > 1:
        time = sample[named[1]]
        is_clock = any(re.match(pattern, _first(time)) for pattern in (_CLOCK, _NO_DATE))
        return (
            named[1:]
            if not is_clock and (holds_instants(time) or _starts_with_a_date(time))
            else []
        )
    date = sample[named[0]]
    if named != find_columns(header, ["date"]) or not _holds_days(date):
        return []
    day, known = _first(date)[:10], [sample[index] for index in (*named, *ids)]
    for index, column in enumerate(sample):
        is_of_that_day = _TIME_NAME.fullmatch(header[index]) and _first(column)[:10] == day
        if is_of_that_day and count_distinct([*known, column]) > count_distinct(known):
            return [index]
    return []


def find_clock(sample: Sequence[Any], date: int, ids: list[int]) -> list[int]:
    """A column with the time of day, if rows of one date differ by it."""
    rows = [column[:_ROWS_CHECKED] for column in sample]
    if not len(rows[date]) or (is_text(rows[date]) and matches(rows[date], r"\d:\d").any()):
        return []
    known = [rows[index] for index in (date, *ids)]
    for index, column in enumerate(rows):
        is_clock = library("pyarrow").types.is_time(column.type)
        is_clock = is_clock or (is_text(column) and matches(column, _CLOCK).all())
        if is_clock and count_distinct([*known, column]) > count_distinct(known):
            return [index]
    return []


def day_comes_first(name: str) -> bool | None:
    """What a column's name says, as "Date (MM/DD/YYYY)" does."""
    found = re.search(r"(?i)\b(dd?[/.-]mm?|mm?[/.-]dd?)[/.-]yy", name)
    return None if found is None else found[1][0] in "dD"


def join_time(parts: list[Any], as_written: bool) -> Any:
    """One column from one or more: a date or its parts, then a time of day or its parts."""
    if len(parts) == 1:
        return blank_out(parts[0], [""]) if is_text(parts[0]) else parts[0]
    join = library("pyarrow.compute").binary_join_element_wise
    if holds_instants(parts[0]):
        parts = [parts[0].cast("date32"), *parts[1:]]
    texts = [blank_out(part, [""]) for part in parts]
    if not as_written:
        texts[1] = replace(texts[1], _NO_DATE, "")
        is_dated = matches(texts[1], r"^\d+[/.-]\d+[/.-]\d+[ T]\d")
        require(~is_dated, texts[1], "has a date of its own; name only that column in time=")
    if as_written or not all(_all_match(text, r"^\d\d?$") for text in texts[1:]):
        return join(*texts, " ")
    date, *clock = texts
    if _all_match(date, r"^\d{4}$"):
        date, clock = join(*[*texts, "1"][:3], "-"), texts[3:]
    if not clock:
        return date
    padded = [library("pyarrow.compute").utf8_lpad(text, 2, "0") for text in clock]
    return join(date, join(*padded, *["00"] * (len(clock) == 1), ":"), " ")


def _all_match(text: Any, pattern: str) -> bool:
    return bool(matches(text.drop_null(), pattern).all())


def _starts_with_a_date(column: Any) -> bool:
    return is_text(column) and bool(LIKE_A_DATE.match(_first(column)))


def _holds_days(column: Any) -> bool:
    if not len(column) or not (is_text(column) or holds_instants(column)):
        return False
    return _all_match(column.cast("string"), r"^\d{4}-\d\d-\d\d( 00:00:00(\.0+)?)?$")


def _first(column: Any) -> str:
    return str(column[0]) if len(column) else ""
