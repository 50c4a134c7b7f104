"""Find the separator and the header of a CSV file, below any title lines."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stoker.errors import ConfigError, DataError
from stoker.streams.feeds.columns import find_time
from stoker.streams.names import Names

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 200
_ROWS_CHECKED = 5
_LIKE_A_TIME = re.compile(r"\s*([A-Za-z]{3,9}[.,]? ){0,2}-?\d")


@dataclass(frozen=True)
class CsvLayout:
    """The separator and the header of a CSV file."""

    separator: str
    header: list[str]
    header_lines: int  # Up to and including the header.


def records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither blank nor a comment, after the number of its last line."""
    reader = csv.reader(io.StringIO(text), delimiter=separator)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and not _is_comment(cells):
                yield reader.line_num, cells
    except csv.Error:  # With the wrong separator, a quote can open a cell that never ends.
        return


def _is_comment(cells: list[str]) -> bool:
    return len(cells) == 1 and cells[0].startswith("#")


def find_layout(name: str, text: str, separator: str | None, time: Names | None) -> CsvLayout:
    if separator is not None and (len(separator) != 1 or not separator.isascii()):
        raise ConfigError(f"separator must be one ASCII character, not {separator!r}")
    candidates = [
        candidate
        for mark in separator or _SEPARATORS
        for candidate in _candidates(text, mark, time)
    ]
    if not candidates:
        raise DataError(
            f"{name} has no header line that names a time column and value columns; "
            "if it has, pass separator= and time="
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _candidates(
    text: str, separator: str, time: Names | None
) -> Iterator[tuple[tuple[int, ...], CsvLayout]]:
    """Rows that may be the header, each with a rank.

    A row ranks higher if it names the time column and has times below it.
    """
    rows = list(itertools.islice(records(text, separator), _ROWS_SEARCHED))
    for index, (line, cells) in enumerate(rows):
        named = find_time(cells, time)
        column = named[0] if named else 0
        if len(cells) < 2 or _LIKE_A_TIME.match(cells[column]):
            continue
        below = rows[index + 1 : index + 1 + _ROWS_CHECKED]
        has_units = len(below) > 1 and not any(map(_LIKE_A_TIME.match, below[0][1]))
        if has_units:
            line = below.pop(0)[0]
        has_times = bool(below) and all(_is_data(row, column) for _, row in below)
        if named or has_times or index == 0:
            header = _as_wide_as(cells, below[0][1] if below else cells)
            rank = bool(named) and has_times, bool(named), has_times, not has_units, len(header)
            yield rank, CsvLayout(separator, header, line)


def _as_wide_as(header: list[str], row: list[str]) -> list[str]:
    """The header, with as many empty cells at its end as `row` has."""
    while header and not header[-1].strip():
        header = header[:-1]
    return header if any(row[len(header) :]) else header + [""] * (len(row) - len(header))


def _is_data(cells: list[str], time_column: int) -> bool:
    return len(cells) > max(time_column, 1) and bool(_LIKE_A_TIME.match(cells[time_column]))
