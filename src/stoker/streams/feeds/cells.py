"""Small operations on Arrow columns, and the error that points at one cell."""

from collections.abc import Sequence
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


def require(good: Any, column: Any, problem: str, error: type[BadCell] = BadCell) -> None:
    """Raise for the first cell of `column` that is not `good`."""
    good = np.asarray(good)
    if not good.all():
        row = first(~good)
        raise error(row, f"{_shown(column[row])} {problem}")


def _shown(value: Any) -> str:
    try:
        return repr(str(value)[:80]) if getattr(value, "is_valid", True) else "an empty cell"
    except (OverflowError, ValueError):  # Python's dates end with the year 9999.
        return f"a value of the type {value.type}"


def first(mask: Array) -> int:
    return int(mask.argmax())


def is_text(column: Any) -> bool:
    types = library("pyarrow").types
    kinds = (types.is_string, types.is_large_string, types.is_string_view)
    return any(is_kind(column.type) for is_kind in kinds)


def holds_instants(column: Any) -> bool:
    types = library("pyarrow").types
    return bool(types.is_timestamp(column.type) or types.is_date(column.type))


def decoded(column: Any) -> Any:
    """One plain array, from chunks or from the codes of a dictionary."""
    arrow = library("pyarrow")
    if isinstance(column, arrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if arrow.types.is_dictionary(column.type) else column


def to_arrow(values: Sequence[Any]) -> Any:
    """Python's values as an array. If their types are mixed, or unknown to Arrow, it is of text."""
    arrow = library("pyarrow")
    try:
        array = arrow.array(values)
    except (arrow.ArrowException, OverflowError, TypeError):
        array = None
    if array is None or isinstance(array, arrow.ExtensionArray):
        return arrow.array([None if value is None else str(value) for value in values])
    return array


def row_codes(columns: Sequence[Any]) -> Array:
    """A number for each row, equal for equal rows. They count up in order of appearance."""
    codes: Array = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if column.null_count < len(column):
            encoded = column.dictionary_encode(null_encoding="encode")
            own = encoded.indices.to_numpy()
            codes = library("pandas").factorize(codes * len(encoded.dictionary) + own)[0]
    return codes


def count_distinct(columns: Sequence[Any]) -> int:
    return int(row_codes(columns).max(initial=-1)) + 1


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
