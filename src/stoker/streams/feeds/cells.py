"""Small operations on Arrow columns, and the error that points at one cell."""

from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.streams.extras import library


class BadCell(DataError):
    """An error for a value that cannot be read. The caller adds its file, line and column."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def require(good: Any, column: Any, problem: str) -> None:
    """Raise for the first cell of `column` that is not `good`."""
    good = np.asarray(good)
    if not good.all():
        row = first(~good)
        value = column[row]
        shown = repr(str(value)[:80]) if getattr(value, "is_valid", True) else "an empty cell"
        raise BadCell(row, f"{shown} {problem}")


def first(mask: Array) -> int:
    return int(mask.argmax())


def is_text(column: Any) -> bool:
    types = library("pyarrow").types
    kinds = (types.is_string, types.is_large_string, types.is_string_view)
    return any(is_kind(column.type) for is_kind in kinds)


def holds_instants(column: Any) -> bool:
    types = library("pyarrow").types
    return bool(types.is_timestamp(column.type) or types.is_date(column.type))


def matches(text: Any, pattern: str) -> Array:
    """False for a missing cell."""
    found = library("pyarrow.compute").match_substring_regex(text, pattern)
    return np.asarray(found.fill_null(False))


def replace(text: Any, pattern: str, replacement: str) -> Any:
    return library("pyarrow.compute").replace_substring_regex(text, pattern, replacement)


def blank_out(text: Any, blanks: list[str]) -> Any:
    """Trimmed text, in which each of `blanks`, in any letter case, is a missing cell."""
    arrow, compute = library("pyarrow"), library("pyarrow.compute")
    text = compute.utf8_trim_whitespace(text.cast(arrow.string()))
    is_blank = compute.is_in(compute.utf8_lower(text), arrow.array([b.lower() for b in blanks]))
    return compute.if_else(is_blank, None, text)
