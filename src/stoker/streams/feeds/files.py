"""`read`: a feed from CSV or Parquet files, or from a DataFrame."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from stoker.choices import parse_choice
from stoker.errors import ConfigError, DataError
from stoker.streams.clock import Duration
from stoker.streams.feeds import disorder, frame
from stoker.streams.feeds.ahead import Blocks, StoredFeed
from stoker.streams.feeds.columns import TableOptions
from stoker.streams.feeds.csv_file import CsvFile
from stoker.streams.feeds.feed import Feed, FeedCursor, TimedRows
from stoker.streams.feeds.file_kinds import find_files, is_parquet
from stoker.streams.feeds.ids import SeriesIds
from stoker.streams.feeds.numbers import parse_missing
from stoker.streams.feeds.order import OrderPolicy
from stoker.streams.feeds.parquet_file import ParquetFile
from stoker.streams.feeds.start import Start
from stoker.streams.feeds.times import TimeSpelling
from stoker.streams.names import DefaultChoice, DefaultNumber, Names

_Table: TypeAlias = CsvFile | ParquetFile | frame.Frame

_ON_TIME, _DROP = DefaultNumber(0), DefaultChoice("drop")
_SURVEYED_AT_ONCE = 16


def read(
    path: str | os.PathLike[str] | Any,
    time: Names | None = None,
    fields: Names | None = None,
    *,
    follow: bool = False,
    poll: float = 0.1,
    tz: str = "UTC",
    unit: str | None = None,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    missing: float | str | Iterable[float | str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    duplicates: str = "keep",
    lateness: Duration = _ON_TIME,
    backward: str = _DROP,
    id: Names | None = None,
) -> Feed:
    """A feed of the rows of CSV or Parquet files, or of a table in memory.

    Unless `follow`, `lateness` or `backward` is given, a table that is far out of order is sorted,
    in memory.

    Args:
        path: A local file, a glob or a folder of them, a DataFrame, or an Arrow table. Files are
            read in the natural order of their names.
        time: The time column; or a date and a time of day or an hour; or a year, a month and so on.
            By default a column called `timestamp`, `datetime`, `date`, `time` or `ts`; then the
            first that holds dates; then `year`, `month`, `day` and `hour`; then the first column. A
            date that repeats is joined by a time-of-day column, or gives way to whole times in one
            such as `event_time`.
        fields: The value columns. By default all that hold numbers, in their stored order, with a
            warning that names the others.
        follow: Whether to wait for new lines for ever. It needs one CSV file.
        poll: The seconds between two looks for new lines.
        tz: The zone of times that carry none, or only a short name such as CST.
        unit: That of times which are numbers: `"s"`, `"ms"`, `"us"` or `"ns"` since 1970, or
            `"excel"` for a spreadsheet's days. Counts from 1990 to 2100 need none.
        dayfirst: Whether 01/02/2024 is in February. It is needed unless the column's name, or other
            dates in the first megabyte, settle it.
        time_format: How times are spelled, in the codes of `strptime`.
        missing: More numbers or words that stand for a missing value, beside empty cells, all that
            pandas knows, and spreadsheets' errors such as `#DIV/0!`.
        separator: The character between a CSV file's cells. By default it is found from the file.
        decimal: The decimal mark, `"."` or `","`. It is needed if numbers such as 1,234 leave it
            open.
        encoding: That of a CSV file.
        duplicates: What becomes of a series' rows with one time: `"keep"` all, only the `"first"`
            or the `"last"`, or raise an `"error"`.
        lateness: How far behind its series' newest a row may come, and still be put in its place.
            Every row is held back by this duration.
        backward: What becomes of a row that is later still: `"drop"` or `"error"`.
        id: The column, or columns, that tell several series apart.
    """
    policy = OrderPolicy.parse(duplicates, lateness, backward)
    if decimal is not None:
        parse_choice(decimal, (".", ","), "decimal")
    spelling = TimeSpelling(tz, unit, dayfirst, time_format)
    options = TableOptions(time, fields, id, spelling, parse_missing(missing), decimal)

    first: _Table
    others: list[Callable[[], _Table]] = []
    if frame.is_frame(path):
        name, first = frame.NAME, frame.Frame(path, options)
    else:
        root, files = find_files(path)
        opening = functools.partial(_open_file, root, separator, encoding, follow)
        name, first = str(root), opening(files[0], options)
        alike = replace(options, fields=first.columns.fields)
        others = [functools.partial(opening, file, alike) for file in files[1:]]
    if follow and (others or not isinstance(first, CsvFile)):
        raise ConfigError(f"{name} cannot be followed; follow=True needs CSV, in one file")
    first.columns.warn_if_several_series(first.sample)
    may_sort = not follow and lateness is _ON_TIME and backward is _DROP
    return _TableFeed(name, first, others, policy, follow, poll, may_sort)


def _open_file(
    root: Path,
    separator: str | None,
    encoding: str,
    follow: bool,
    file: Path,
    options: TableOptions,
) -> _Table:
    if is_parquet(file):
        return ParquetFile(file, root, options)
    return CsvFile(file, options, separator, encoding, follow)


class _TableFeed(StoredFeed):
    """The feed that `read` returns: one table after another, sorted if they need it."""

    def __init__(
        self,
        name: str,
        first: _Table,
        others: list[Callable[[], _Table]],
        policy: OrderPolicy,
        follow: bool,
        poll: float,
        may_sort: bool,
    ) -> None:
        ids = SeriesIds(name, is_panel=bool(first.columns.id))
        super().__init__(name, first.columns.fields, ids, policy, follow, poll)
        self._first = first
        self._others = others
        # None until a first reading has looked.
        self._needs_sorting = None if may_sort else False

    def _blocks(self, follow: bool, start: Start | None) -> Blocks:
        if self._needs_sorting is None:
            survey = disorder.OrderSurvey(self._ids)
            # The reading itself reports a bad line, after the rows before it.
            with contextlib.suppress(DataError):
                for count, block in enumerate(filter(None, self._stored(with_values=False)), 1):
                    survey.add(block)
                    if count % _SURVEYED_AT_ONCE == 0:  # The reader may want to stop.
                        yield TimedRows.none(len(self.fields))
            self._needs_sorting = survey.needs_sorting
        yield from self._sorted() if self._needs_sorting else self._stored(follow)

    def _scan(self, gather: Callable[[FeedCursor], TimedRows]) -> TimedRows:
        if self._needs_sorting is None:
            # Most tables are in order, and need no survey. Any other failure comes again below.
            with contextlib.suppress(DataError):
                rows = gather(self._cursor(self._stored(), replace(self._policy, backward="error")))
                self._needs_sorting = False
                return rows
        return super()._scan(gather)

    def _stored(self, follow: bool = False, with_values: bool = True) -> Blocks:
        yield from self._first.blocks(self._ids, follow, with_values)
        for open_table in self._others:
            yield from open_table().blocks(self._ids, follow, with_values)

    def _sorted(self) -> Iterator[TimedRows]:
        rows = TimedRows.join([TimedRows.none(len(self.fields)), *filter(None, self._stored())])
        disorder.warn_of_causes(rows, self._ids)
        return disorder.in_time_order(rows)
