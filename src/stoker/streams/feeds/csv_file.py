"""CSV files, read in runs of whole lines, also while they grow."""

import codecs
import contextlib
import functools
import io
import itertools
import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, warn
from stoker.streams.extras import library
from stoker.streams.feeds.ahead import Blocks
from stoker.streams.feeds.cells import blank_out
from stoker.streams.feeds.columns import TableColumns, TableOptions
from stoker.streams.feeds.csv_layout import find_layout, records
from stoker.streams.feeds.ids import SeriesIds

_READ_BYTES = 1 << 20
_LONGEST_LINE = 1 << 24
_SUMMARY = re.compile(r"(?i)\W*(grand |sub)?(total|sum|mean|av|min|max|count)")


class CsvFile:
    """A CSV file, which gives its rows in blocks."""

    def __init__(
        self, path: Path, options: TableOptions, separator: str | None, encoding: str, follow: bool
    ) -> None:
        self._path = path
        self._follow = follow
        try:
            self._make_decoder = codecs.getincrementaldecoder(encoding)
        except LookupError:
            raise ConfigError(f"encoding={encoding!r} is unknown") from None
        with contextlib.closing(self._runs(live=False)) as runs:
            head = next(runs, "")
        self._layout = layout = find_layout(str(path), head, separator, options.time)
        # Files that were joined, and loggers that started again, repeat their header.
        self._header_line = ["", *head.split("\n", layout.header_lines)][-2]
        body, _ = layout.split_footer(self._without_headers(head, layout.header_lines))
        self.sample = sample = self._parse(body, layout.header_lines)
        # Where cells are parted by semicolons, 1.234 may well be a thousand and more.
        point_is_usual = layout.separator != ";"
        self.columns = columns = TableColumns(
            str(path), layout.header, sample, options, text=True, point_is_usual=point_is_usual
        )
        columns.allow_for_a_fixed_clock(sample)
        convert = columns.converter(SeriesIds(str(path), bool(columns.id)))
        convert(sample, self._row_namer(body, layout.header_lines))

    def blocks(self, ids: SeriesIds, follow: bool, with_values: bool) -> Blocks:
        convert = self.columns.converter(ids, with_values)
        lines_before = header_lines = self._layout.header_lines
        footer = ""
        for text in self._runs(follow):
            if not text:
                yield None
                continue
            # Lines are a footer only if no data follows them.
            lines = footer + self._without_headers(text, header_lines)
            body, footer = self._layout.split_footer(lines)
            if len(footer) > _LONGEST_LINE:
                body, footer = body + footer, ""
            yield convert(self._parse(body, lines_before), self._row_namer(body, lines_before))
            lines_before, header_lines = lines_before + body.count("\n"), 0
        if with_values:
            self._warn_of_numbers_in(footer, lines_before)

    def _without_headers(self, text: str, leading: int) -> str:
        """Later copies of the header become blank lines, so that the others keep their numbers."""
        text = text.split("\n", leading)[-1]
        if self._header_line and self._header_line in text:
            return re.sub(rf"(?m)^\ufeff?{re.escape(self._header_line)}$", "", text)
        return text

    def _warn_of_numbers_in(self, footer: str, lines_before: int) -> None:
        for line, cells in records(footer, self._layout.separator):
            is_whole = len(cells) == len(self._layout.header) and not _SUMMARY.match("".join(cells))
            if is_whole and any(re.fullmatch(r"[-+ ]*[\d.,]+ *", cell) for cell in cells):
                warn(f"{self._path}, line {lines_before + line} has no time, and is left out")
                return

    def _runs(self, live: bool) -> Generator[str, None, None]:
        """Whole lines, and while `live`, "" whenever there are no more for now."""
        decoder = io.IncrementalNewlineDecoder(self._make_decoder(), translate=True)
        rest = ""
        try:
            for data in self._bytes(live):
                text = rest + decoder.decode(data)
                end = _end_of_whole_lines(text)
                text, rest = text[:end], text[end:]
                if len(rest) > _LONGEST_LINE:
                    raise DataError(f"{self._path} has a line of over {_LONGEST_LINE} characters")
                # The last line needs no newline, unless a writer may be in the middle of it.
                if len(data) < _READ_BYTES and not self._follow:
                    yield text + rest + decoder.decode(b"", final=True) + "\n"
                    return
                if text or (live and not data):
                    yield text
        except UnicodeError as error:
            advice = 'name its encoding with encoding=, such as "cp1252" for Excel\'s plain CSV'
            raise DataError(f"{self._path}: {error}; {advice}") from None
        except OSError as error:
            raise DataError(f"{self._path} cannot be read: {error}") from None

    def _bytes(self, live: bool) -> Iterator[bytes]:
        if not self._follow:
            with library("pyarrow").input_stream(self._path, compression="detect") as stream:
                yield from iter(functools.partial(stream.read, _READ_BYTES), None)
        with self._path.open("rb", buffering=0) as file:
            while (data := file.read(_READ_BYTES)) or live:
                if not data:
                    self._require_same_file(file)
                yield data

    def _require_same_file(self, file: io.FileIO) -> None:
        now = self._path.stat()
        if now.st_size < file.tell() or not os.path.samestat(now, os.fstat(file.fileno())):
            raise DataError(f"{self._path} was truncated or replaced while it was followed")

    def _parse(self, text: str, lines_before: int) -> list[Any]:
        """Columns of text, without the blank rows."""
        arrow, arrow_csv = library("pyarrow"), library("pyarrow.csv")
        separator = self._layout.separator
        names = [str(index) for index in range(len(self._layout.header))]
        data = (text or "\n").encode()

        def judge_ragged(row: Any) -> str:
            return "error" if any(records(row.text, separator)) else "skip"

        try:
            table = arrow_csv.read_csv(
                arrow.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
                arrow_csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=judge_ragged
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, arrow.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except arrow.ArrowInvalid as error:
            raise self._explain(text, lines_before, error) from None
        return _without_blank_rows([column.combine_chunks() for column in table.columns])

    def _explain(self, text: str, lines_before: int, error: Exception) -> DataError:
        width = len(self._layout.header)
        for line, cells in records(text, self._layout.separator):
            if len(cells) != width:
                where = f"{self._path}, line {lines_before + line}"
                return DataError(f"{where} has {len(cells)} cells instead of {width}")
        return DataError(f"{self._path}, after line {lines_before}: {error}")

    def _row_namer(self, text: str, lines_before: int) -> Any:
        def name_row(row: int) -> str:
            lines = (n for n, _ in records(text, self._layout.separator))
            return f"line {lines_before + next(itertools.islice(lines, row, None), 0)}"

        return name_row


def _end_of_whole_lines(text: str) -> int:
    end = text.rfind("\n") + 1
    quote = text.rfind('"', 0, end)
    opens_a_cell = quote == 0 or text[quote - 1 : quote] in tuple("\n,;\t|")
    if opens_a_cell and text.count('"', 0, end) % 2:  # That newline is inside a quoted cell.
        return text.rfind("\n", 0, quote) + 1
    return end


def _without_blank_rows(columns: list[Any]) -> list[Any]:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        blank &= np.asarray(blank_out(column, [""]).is_null())
        if not blank.any():
            return columns
    return [column.filter(~blank) for column in columns]
