"""Find the separator and the header of a CSV file, and where its data ends."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stoker.errors import ConfigError, DataError
from stoker.streams.feeds.time_columns import LIKE_A_DATE, find_time
from stoker.streams.names import Names, repeated

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 200
_ROWS_CHECKED = 5
_LIKE_A_TIME = re.compile(r"\s*([A-Za-z]{3,9}[.,]? |Q[1-4][ /-]){0,2}-?\d")
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?[.,]?\d")

_Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class CsvLayout:
    """The separator and the header of a CSV file."""

    separator: str
    header: list[str]
    header_lines: int  # Up to and including the header.
    # A column that holds a date or a number in every row of data, if one is evident.
    time_column: int | None

    def split_footer(self, text: str) -> tuple[str, str]:
        """Whole lines, parted before the last ones that are no data: a legend, or totals."""
        end = start = len(text)
        while start and self.time_column is not None:
            line = text[(before := text.rfind("\n", 0, start - 1) + 1) : start]
            start = before
            # With an odd number of quotes it may end a cell of several lines.
            if line.count('"') % 2:
                break
            for _, cells in records(line, self.separator):
                if not _is_note(cells, self.time_column):
                    return text[:end], text[end:]
                end = start
        return text[:end], text[end:]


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


def _is_note(cells: list[str], time_column: int) -> bool:
    if len(cells) == 1:
        return not LIKE_A_DATE.match(cells[0]) and not cells[0].strip().isdigit()
    has_time = any(map(_is_time, cells[time_column : time_column + 1]))
    return not has_time and not _LIKE_A_NUMBER.match(next(filter(str.strip, cells)))


def _is_time(cell: str) -> bool:
    return bool(_LIKE_A_NUMBER.match(cell) or LIKE_A_DATE.match(cell))


def find_layout(name: str, text: str, separator: str | None, time: Names | None) -> CsvLayout:
    if separator is not None and (len(separator) != 1 or not separator.isascii()):
        raise ConfigError(f"separator must be one ASCII character, not {separator!r}")
    candidates = []
    for mark in separator or _SEPARATORS:
        rows = list(itertools.islice(records(text, mark), _ROWS_SEARCHED))
        candidates += [*_candidates(rows, mark, time), *_without_header(rows, mark)]
    if not candidates:
        raise DataError(
            f"{name} has no header line that names a time column and value columns; "
            "if it has, pass separator= and time="
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _candidates(
    rows: _Rows, separator: str, time: Names | None
) -> Iterator[tuple[tuple[int, ...], CsvLayout]]:
    """Rows that may be the header, each with a rank.

    A row ranks higher if it names the time column and has times below it.
    """
    for index, (line, cells) in enumerate(rows):
        below = [row for row in rows[index + 1 :] if row[1] != cells][:_ROWS_CHECKED]
        named = find_time(cells, time)
        column = named[0] if named else _date_column(below[-1:])
        if len(cells) < max(2, column + 1) or _LIKE_A_TIME.match(cells[column]):
            continue
        if has_units := _begins_with_words(below):
            line, units = below.pop(0)
            cells = _told_apart([cells, units])
            if named and _begins_with_words(below):  # Loggers also say how each value was made.
                line, _ = below.pop(0)
        elif not column and not any(cells[1:]) and below:
            cells = _with_levels(cells, rows[:index], len(below[0][1]))
        data = list(itertools.takewhile(lambda row: _is_data(row[1], column), below))  # noqa: B023
        has_times = bool(data) and all(_is_note(row, column) for _, row in below[len(data) :])
        if named or has_times or index == 0:
            header = _as_wide_as(cells, below[0][1] if below else cells)
            is_whole = has_times and len(data) == len(below) and len(header) == len(data[0][1])
            is_alone = not has_units and not any(repeated(header))
            rank = bool(named) and has_times, bool(named), has_times, is_whole, is_alone
            time_column = column if data and _is_time(data[0][1][column]) else None
            yield (*rank, len(header)), CsvLayout(separator, header, line, time_column)


def _without_header(rows: _Rows, separator: str) -> Iterator[tuple[tuple[int, ...], CsvLayout]]:
    """If the first row is data like the next, the columns are numbered from 0, as in pandas."""
    if not rows or len(cells := rows[0][1]) < 2:
        return
    column = _date_column(rows[:1])
    alike = all(len(row) == len(cells) and _is_time(row[column]) for _, row in rows[:2])
    if alike and any(map(_LIKE_A_NUMBER.match, cells[:column] + cells[column + 1 :])):
        header = _as_wide_as([str(n) for n in range(len(_as_wide_as(cells, [])))], cells)
        # Where commas are decimal marks, they seem to part cells too.
        rank = False, False, True, True, True, len(header) * (separator != ",")
        yield rank, CsvLayout(separator, header, rows[0][0] - 1, column)


def _begins_with_words(rows: _Rows) -> bool:
    return len(rows) > 1 and not any(map(_LIKE_A_TIME.match, rows[0][1]))


def _date_column(rows: _Rows) -> int:
    """The first with a date in these rows, or else 0."""
    return next((n for _, row in rows for n, x in enumerate(row) if LIKE_A_DATE.match(x)), 0)


def _with_levels(cells: list[str], above: _Rows, width: int) -> list[str]:
    """pandas writes columns of several levels as a line for each, then one that names the index."""
    levels = [row for _, row in above if len(row) == width and all(row[1:])]
    return [cells[0], *_told_apart(levels)[1:]] if levels else cells


def _told_apart(levels: list[list[str]]) -> list[str]:
    """The first line's names, or if those repeat, each joined with those below it."""
    if not any(repeated(levels[0])):
        return levels[0]
    below = itertools.zip_longest(*(level[1:] for level in levels), fillvalue="")
    return [levels[0][0], *(".".join(filter(None, names)) for names in below)]


def _as_wide_as(header: list[str], row: list[str]) -> list[str]:
    """The header, with as many empty cells at its end as `row` has."""
    while header and not header[-1].strip():
        header = header[:-1]
    return header if any(row[len(header) :]) else header + [""] * (len(row) - len(header))


def _is_data(cells: list[str], time_column: int) -> bool:
    return len(cells) > max(time_column, 1) and bool(_LIKE_A_TIME.match(cells[time_column]))
