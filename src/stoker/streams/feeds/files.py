"""`read`: a feed from CSV or Parquet files, or from a DataFrame."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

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
from stoker.streams.names import DefaultChoice, DefaultNumber, Names, parse_choice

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
    """The rows of a CSV or Parquet file, a glob or folder of them, or a DataFrame.

    With `follow`, a CSV file's new lines too, for ever. `time` names the time column, or those that
    make it. `fields` names the value columns; by default they are all that hold numbers. `id` names
    the columns that tell several series apart. docs/streams.md has the rest.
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
