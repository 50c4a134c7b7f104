"""Notice a table of several series that is read as one."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stoker.streams.extras import library
from stoker.streams.feeds.cells import count_distinct, is_text, matches, row_codes

SAMPLE_ROWS = 4000
_MOST_CANDIDATES = 8
_MANY = 500
_ID_NAME = re.compile(r"(.*[_ .])?(?i:id)|.*[a-z]I[dD]")
_LABEL_NAME = re.compile(r"(?i)symbol|ticker|series|sensor|station|device|meter")


def evident_id(times: Sequence[Any], others: Mapping[str, Any]) -> list[str]:
    """The columns that seem to tell series apart, in a table's first rows."""
    times = [column[:SAMPLE_ROWS] for column in times]
    others = {name: column[:SAMPLE_ROWS] for name, column in others.items()}
    return _by_shared_times(times, others) or _by_name(others)[:1]


def _by_name(others: Mapping[str, Any]) -> list[str]:
    """For series that share no times: columns named as ids are, whose values take turns."""
    found = []
    for name, column in others.items():
        is_label = _LABEL_NAME.fullmatch(name) and is_text(column) and matches(column, r"\pL").all()
        if is_label or (
            _ID_NAME.fullmatch(name) and (is_text(column) or _holds_whole_numbers(column))
        ):
            codes = row_codes([column])
            if np.count_nonzero(np.diff(codes)) >= 4 * (codes.max(initial=0) + 1):
                found.append(name)
    return found


def _by_shared_times(times: Sequence[Any], others: Mapping[str, Any]) -> list[str]:
    """The columns that tell rows of one time apart, and whose values come again at other times."""
    rows, moments = len(times[0]), count_distinct(times)
    if rows < 4 or 4 * moments > 3 * rows:
        return []
    words = [name for name, x in others.items() if is_text(x) and matches(x, r"\pL{2}|^\pL").all()]
    wholes = [name for name, column in others.items() if _holds_whole_numbers(column)]
    candidates = [*words, *wholes][:_MOST_CANDIDATES]
    for names in [*itertools.combinations(candidates, 1), *itertools.combinations(candidates, 2)]:
        columns = [others[name] for name in names]
        if count_distinct([*times, *columns]) < 0.95 * rows:
            continue
        series = count_distinct(columns)
        recurs = 2 * series <= rows or (moments <= 2 and rows >= _MANY)
        # Whole numbers may as well be sizes of trades, unless most come at most times.
        is_label = all(name in words or name.lower().endswith("id") for name in names)
        if recurs and (is_label or 2 * rows >= series * moments):
            return list(names)
    return []


def _holds_whole_numbers(column: Any) -> bool:
    if is_text(column):
        return bool(matches(column, r"^\s*\d+\s*$").all())
    return bool(library("pyarrow").types.is_integer(column.type))
