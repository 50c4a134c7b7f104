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
    """A feed of the rows of a database's table or view, in time order.

    Index the time column. Rows may be inserted, but not changed or deleted. After a lost connection
    the reading goes on with no row lost or repeated.

    Args:
        url: A SQLAlchemy URL, or the path of a SQLite file.
        table: The name of the table or view.
        time: The time column. By default it is found as in `read`.
        fields: The value columns. By default all that hold numbers, except a primary key called
            `id` and the columns that `where` gives one value.
        schema: The table's schema, if it is not the default one.
        follow: Whether to wait for new rows for ever.
        poll: The seconds between two looks for new rows, or two tries to connect.
        retry: For how many seconds a lost connection is tried again.
        tz: The zone of times that carry none.
        unit: That of times which are numbers, as in `read`.
        missing: More numbers or words that stand for a missing value.
        duplicates: What becomes of a series' rows with one time: `"keep"` all, only the `"first"`
            or the `"last"`, or raise an `"error"`.
        lateness: How far behind the newest row of any series a row may be inserted, and still be
            fetched by a live reader. Every row is held back by this duration.
        backward: What becomes of a row that is later still: `"drop"` or `"error"`.
        id: The column, or columns, that tell several series apart.
        where: Keeps only some rows: a dict from columns to a value, a list of values, or `None` for
            NULL.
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
