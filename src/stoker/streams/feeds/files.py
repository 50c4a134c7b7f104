"""`read`: a feed from a CSV or Parquet file."""

import os
from collections.abc import Iterable
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.streams.clock import Duration
from stoker.streams.feeds.ahead import StoredFeed
from stoker.streams.feeds.columns import TableOptions
from stoker.streams.feeds.csv_file import CsvFile
from stoker.streams.feeds.feed import Feed
from stoker.streams.feeds.numbers import parse_missing
from stoker.streams.feeds.order import OrderPolicy
from stoker.streams.feeds.parquet_file import ParquetFile
from stoker.streams.feeds.times import TimeSpelling
from stoker.streams.names import Names, parse_choice

_SQLITE_START = b"SQLite format 3\0"


def read(
    path: str | os.PathLike[str],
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
    lateness: Duration = 0,
    backward: str = "drop",
) -> Feed:
    """The rows of a CSV or Parquet file. With `follow`, a CSV file's new lines too, for ever.

    `time` names the time column, or a date column and a time-of-day column. `fields` names the
    value columns; by default they are all that hold numbers. docs/streams.md has the rest.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"read needs a path, not a {type(path).__name__}; Push takes rows")
    if "://" in str(path):  # It is not repeated, since it may hold a password.
        raise ConfigError("read takes a local file, not a URL; sql reads a database")
    path = Path(path).expanduser().absolute()
    policy = OrderPolicy.parse(duplicates, lateness, backward)
    if decimal is not None:
        parse_choice(decimal, (".", ","), "decimal")
    spelling = TimeSpelling(tz, unit, dayfirst, time_format)
    options = TableOptions(time, fields, spelling, parse_missing(missing), decimal)
    file: CsvFile | ParquetFile
    if not _is_parquet(path):
        file = CsvFile(path, options, separator, encoding, follow)
    elif follow:
        raise ConfigError(f"{path} is a Parquet file, which cannot grow; follow=True needs CSV")
    else:
        file = ParquetFile(path, options)
    return StoredFeed(str(path), file.columns.fields, file.blocks, policy, poll)


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        raise DataError(f"{path} is no file" if path.exists() else f"{path} does not exist")
    try:
        with path.open("rb") as file:
            start = file.read(len(_SQLITE_START))
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    if start == _SQLITE_START:
        raise ConfigError(f"{path} is a SQLite database; name its table, with sql or --table")
    return start.startswith(b"PAR1") or path.suffix.lower() == ".parquet"
