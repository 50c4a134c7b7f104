"""Find a time in a table, whatever type, unit and zone its column has."""

import contextlib
import datetime
from typing import Any

from stoker.streams.feeds.sql_table import SqlTable, untyped

_MOST_GUESSES = 30


def stored_time_before(connection: Any, table: SqlTable, time: int) -> Any:
    """A row's time as it is stored, at or shortly before `time`; or None if all are later.

    Guesses are interpolated between two rows, and the rows that they find are read as any other.
    A poor guess therefore costs time, and never rows.
    """
    low = connection.execute(table.rows(*table.between(None)).limit(1)).first()
    if low is None or (low_time := table.time_of(low[0])) > time:
        return None
    low, high = low[0], connection.execute(table.row_from_end()).one()[0]
    if (high_time := table.time_of(high)) <= time:
        return high
    for _ in range(_MOST_GUESSES):
        guess = _between(low, high, (time - low_time) / (high_time - low_time))
        row = connection.execute(table.row_from_end(table.time <= untyped(guess))).first()
        if row is None or not low_time < (found := table.time_of(row[0])) < high_time:
            break
        if found <= time:
            low, low_time = row[0], found
        else:
            high, high_time = row[0], found
    return low


def _between(low: Any, high: Any, share: float) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(low, str):
            start, end = (datetime.datetime.fromisoformat(text[:19]) for text in (low, high))
            return _between(start, end, share).isoformat("T" if "T" in low else " ")
        if isinstance(low, datetime.date):
            return low + (high - low) * share
        return low + type(low)(float(high - low) * share)
    return low
