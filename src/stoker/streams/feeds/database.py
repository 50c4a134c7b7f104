"""`sql`: a feed from a table or view, which outlives its connections."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from stoker.streams.clock import Duration, parse_seconds
from stoker.streams.feeds.ahead import Blocks, StoredFeed
from stoker.streams.feeds.columns import TableOptions
from stoker.streams.feeds.connection import Database
from stoker.streams.feeds.feed import BLOCK_VALUES, Feed
from stoker.streams.feeds.numbers import parse_missing
from stoker.streams.feeds.order import OrderPolicy
from stoker.streams.feeds.sql_position import TablePosition
from stoker.streams.feeds.sql_table import SqlTable
from stoker.streams.feeds.start import After, Start
from stoker.streams.feeds.times import TimeSpelling
from stoker.streams.names import Names


def sql(
    url: str | os.PathLike[str],
    table: str,
    time: Names | None = None,
    fields: Names | None = None,
    *,
    schema: str | None = None,
    follow: bool = False,
    poll: float = 0.1,
    retry: float = 60,
    tz: str = "UTC",
    unit: str | None = None,
    missing: float | str | Iterable[float | str] = (),
    duplicates: str = "keep",
    lateness: Duration = 0,
    backward: str = "drop",
    id: Names | None = None,
    where: Mapping[str, Any] | None = None,
) -> Feed:
    """The rows of a table or view by time. With `follow`, its new rows too, for ever.

    `url` is a SQLAlchemy URL or a SQLite file. A lost connection is retried for `retry` seconds,
    and no row is lost or repeated. `id` names the columns that tell several series apart. `where`
    keeps the rows whose columns have a value, or one of a list. docs/streams.md has the rest.
    """
    policy = OrderPolicy.parse(duplicates, lateness, backward)
    options = TableOptions(time, fields, id, TimeSpelling(tz, unit), parse_missing(missing))
    stored = SqlTable(Database(url), schema, table, options, where)
    return _SqlFeed(stored, policy, follow, poll, parse_seconds(retry, "retry"))


class _SqlFeed(StoredFeed):
    """The feed that `sql` returns."""

    def __init__(
        self, table: SqlTable, policy: OrderPolicy, follow: bool, poll: float, retry: float
    ) -> None:
        super().__init__(table.name, table.columns.fields, table.ids, policy, follow, poll)
        self._table = table
        self._retry = retry

    def _blocks(self, follow: bool, start: Start | None) -> Blocks:
        page = max(BLOCK_VALUES // len(self._table.columns.selected()), 1)
        position = TablePosition(self._table, page, self._policy.lateness, start)
        return position.blocks(follow, self._retry)

    def _latest(self) -> After:
        with self._table.database.connect() as connection:
            rows = self._table.rows_of(connection.execute(self._table.newest_rows()).all())
        if not len(rows.times):
            return After()
        # A series that has no row at the newest time may yet get one.
        newest, keys = int(rows.times.max()), self._ids.keys
        return After({keys[number]: newest for number in rows.series.tolist()}, newest - 1)
