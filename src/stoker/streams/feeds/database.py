"""`sql`: a feed from a table or view, which outlives its connections."""

import bisect
import collections
import operator
import os
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.streams.clock import Duration, parse_seconds
from stoker.streams.extras import library
from stoker.streams.feeds.ahead import Blocks, StoredFeed
from stoker.streams.feeds.columns import TableColumns, TableOptions
from stoker.streams.feeds.connection import Database, Unreachable
from stoker.streams.feeds.feed import BLOCK_VALUES, Feed, TimedRows
from stoker.streams.feeds.numbers import parse_missing
from stoker.streams.feeds.order import OrderPolicy
from stoker.streams.feeds.times import TimeSpelling
from stoker.streams.names import Names

_SAMPLE_ROWS = 1000
_ROW_ADDRESS = {"sqlite": "_rowid_", "postgresql": "ctid"}
# Counting the rows behind the position may take this share of the time.
_AUDIT_SHARE = 0.01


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
) -> Feed:
    """The rows of a table or view by time. With `follow`, its new rows too, for ever.

    `url` is a SQLAlchemy URL or a SQLite file. A lost connection is retried for `retry` seconds,
    and no row is lost or repeated. docs/streams.md has the rest.
    """
    policy = OrderPolicy.parse(duplicates, lateness, backward)
    options = TableOptions(time, fields, TimeSpelling(tz, unit), parse_missing(missing))
    stored = _SqlTable(Database(url), schema, table, options)
    retry = parse_seconds(retry, "retry")

    def blocks(live: bool) -> Blocks:
        return _TablePosition(stored, policy.lateness).blocks(live and follow, retry)

    return StoredFeed(stored.name, stored.columns.fields, blocks, policy, poll)


class _SqlTable:
    """A table or view, and the queries that read it.

    Every name in a query comes from the database's own catalogue, and is quoted.
    """

    def __init__(self, database: Database, schema: str | None, table: str, options: TableOptions):
        sa = library("sqlalchemy")
        self.database = database
        self.name = f"table {table!r} of {database.name}"
        with database.connect() as connection:
            catalogue = sa.inspect(connection)
            tables, views = catalogue.get_table_names(schema), catalogue.get_view_names(schema)
            if not catalogue.has_table(table, schema):
                known = ", ".join(tables + views) or "none"
                raise ConfigError(f"{database.name} has no table {table!r}; it has {known}")
            declared = {x["name"]: x["type"] for x in catalogue.get_columns(table, schema)}
            header = list(declared)
            key = catalogue.get_pk_constraint(table, schema)["constrained_columns"]
            # Without types, values come as the driver gives them and compare the same on return.
            columns = [sa.column(sa.quoted_name(name, True)) for name in header]
            self._table = sa.table(sa.quoted_name(table, True), *columns, schema=schema)
            sample = connection.execute(sa.select(*columns).limit(_SAMPLE_ROWS)).all()

            # A key called "id" only numbers the rows, so it is no field by default.
            counter = key[0] if len(key) == 1 and key[0].lower() == "id" else None
            arrays = list(map(_as_declared, _to_arrow(sample, len(header)), declared.values()))
            self.columns = TableColumns(self.name, header, arrays, options, counter=counter)
            if len(self.columns.time) > 1:
                raise ConfigError(f"{self.name} has to sort by one column; name it with time=")
            self.selected = self.columns.time + self.columns.values
            self._columns = [columns[index] for index in self.selected]
            self._time = self._columns[0]
            if connection.execute(sa.select(self._time).where(self._time.is_(None)).limit(1)).all():
                raise DataError(f"{self.name} has rows whose {self._time.name!r} is NULL")

        # Equal times come in the order of the key, or else of insertion, or else of their values.
        self._tie_breakers = [self._table.c[name] for name in key] or self._columns[1:]
        if not key and table in tables and database.dialect in _ROW_ADDRESS:
            self._tie_breakers = [sa.literal_column(_ROW_ADDRESS[database.dialect])]

    def rows_from(self, start: Any, limit: int) -> Any:
        wanted = self._time.is_not(None) if start is None else self._time >= _untyped(start)
        query = library("sqlalchemy").select(*self._columns).where(wanted)
        return query.order_by(self._time, *self._tie_breakers).limit(limit)

    def count_before(self, start: Any) -> Any:
        sa = library("sqlalchemy")
        behind = sa.or_(self._time < _untyped(start), self._time.is_(None))
        return sa.select(sa.func.count()).select_from(self._table).where(behind)


class _TablePosition:
    """A position in a table, which needs no unique key and survives a lost connection.

    Each query starts again at the newest time that no late row may precede, and skips the rows that
    were already delivered from there on. That time is kept as the database gave it, so that it
    compares as the column does.
    """

    def __init__(self, table: _SqlTable, lateness: int) -> None:
        self._table = table
        self._lateness = lateness
        self._convert = table.columns.converter()
        self._page = max(BLOCK_VALUES // len(table.selected), 1)
        self._recent: list[tuple[int, Any]] = []  # (time, row), oldest first
        self._start: Any = None
        self._rows_before = 0
        self._next_audit = 0.0

    def blocks(self, follow: bool, retry: float) -> Blocks:
        give_up_at = None
        while True:
            try:
                with self._table.database.connect() as connection:
                    while True:
                        rows = self._next_page(connection)
                        give_up_at = None
                        if rows is None and not follow:
                            return
                        yield rows or self._audit(connection)
            except Unreachable as error:
                give_up_at = give_up_at or monotonic() + retry
                if monotonic() >= give_up_at:
                    raise DataError(f"{error} (still so after retry={retry} s)") from None
            yield None

    def _next_page(self, connection: Any) -> TimedRows | None:
        query = self._table.rows_from(self._start, self._page + len(self._recent))
        fresh = self._unseen(connection.execute(query).all())
        if not fresh:
            return None
        selected = self._table.selected
        arrays = dict(zip(selected, _to_arrow(fresh, len(selected)), strict=True))
        rows = self._convert(arrays, lambda row: f"at {fresh[row][0]}")
        if isinstance(fresh[0][0], str) and (np.diff(rows.times) < 0).any():
            raise DataError(f"{self._table.name}: its times are text that does not sort by time")
        self._remember(rows.times, fresh)
        return rows

    def _unseen(self, fetched: list[Any]) -> list[Any]:
        # Rows are compared as text, where NaN equals itself and a clock change's two hours differ.
        seen = collections.Counter(repr(row) for _, row in self._recent)
        left = len(self._recent)
        fresh: list[Any] = []
        for index, row in enumerate(fetched):
            if not left:
                return fresh + fetched[index:]
            if seen[text := repr(row)]:
                seen[text] -= 1
                left -= 1
            else:
                fresh.append(row)
        return fresh

    def _remember(self, times: Array, fresh: list[Any]) -> None:
        time_of = operator.itemgetter(0)
        recent = sorted([*self._recent, *zip(times.tolist(), fresh, strict=True)], key=time_of)
        if settled := bisect.bisect_right(recent, recent[-1][0] - self._lateness, key=time_of):
            behind = bisect.bisect_left(recent, recent[settled - 1][0], key=time_of)
            self._start = recent[behind][1][0]
            self._rows_before += behind
            del recent[:behind]
        self._recent = recent

    def _audit(self, connection: Any) -> TimedRows | None:
        """Notice rows that were inserted behind the position, where no query fetches them."""
        if self._start is None or (began := monotonic()) < self._next_audit:
            return None
        count = connection.execute(self._table.count_before(self._start)).scalar_one()
        self._next_audit = began + (monotonic() - began) / _AUDIT_SHARE
        report = TimedRows.none(len(self._table.columns.fields))
        report.missed, self._rows_before = count - self._rows_before, count
        return report if report.missed > 0 else None


def _untyped(value: Any) -> Any:
    sa = library("sqlalchemy")
    return sa.bindparam(None, value, type_=sa.types.NullType())


def _as_declared(sample: Any, declared: Any) -> Any:
    """A sample to choose columns by. SQLite gives dates as text, and an empty column shows none."""
    sa, arrow = library("sqlalchemy"), library("pyarrow")
    if isinstance(declared, sa.Date | sa.DateTime):
        return arrow.array([], arrow.date32())
    numeric = sa.Integer, sa.Numeric, sa.Float, sa.Boolean, sa.types.NullType
    if sample.null_count == len(sample) and not isinstance(declared, numeric):
        return arrow.array([], arrow.binary())
    return sample


def _to_arrow(rows: Sequence[Any], width: int) -> list[Any]:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [_column_to_arrow(column) for column in columns]


def _column_to_arrow(values: Sequence[Any]) -> Any:
    arrow = library("pyarrow")
    try:
        return arrow.array(values)
    except (arrow.ArrowException, OverflowError, TypeError):  # SQLite mixes types in a column.
        return arrow.array([None if value is None else str(value) for value in values])
