"""A table or view of a database, and the queries that read it."""

import contextlib
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.streams.extras import library
from stoker.streams.feeds.cells import holds_instants, to_arrow
from stoker.streams.feeds.columns import Converter, TableColumns, TableOptions
from stoker.streams.feeds.connection import Database
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.feeds.ids import SeriesIds
from stoker.streams.names import find_fields, parse_names

_SAMPLE_ROWS = 1000
_ROW_ADDRESS = {"sqlite": "_rowid_", "postgresql": "ctid"}


class SqlTable:
    """Every name in its queries comes from the database's own catalogue, and is quoted.

    A fetched row has its time first, and then its id. Both go back into queries as they came.
    """

    def __init__(
        self,
        database: Database,
        schema: str | None,
        table: str,
        options: TableOptions,
        where: Mapping[str, Any] | None,
    ) -> None:
        sa = library("sqlalchemy")
        self.database = database
        self.name = f"table {table!r} of {database.name}"
        self.ids = SeriesIds(self.name, is_panel=options.id is not None)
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
            wanted = self._parse_where(where, header)
            self._filter = [_equals(self._table.c[name], value) for name, value in wanted.items()]
            sample = self._select(*columns).limit(_SAMPLE_ROWS)

            # A key called "id" only numbers the rows, and a column with one value says nothing.
            unused = [name for name in key if len(key) == 1 and name.lower() == "id"]
            unused += [name for name, value in wanted.items() if not _is_list(value)]
            arrays = _to_arrow(connection.execute(sample).all(), len(header))
            arrays = list(map(_as_declared, arrays, declared.values()))
            self.columns = TableColumns(
                self.name, header, arrays, options, unused=unused, joins_clock=False
            )
            if len(self.columns.time) > 1:
                raise ConfigError(f"{self.name} has to sort by one column; name it with time=")
            self._columns = [columns[index] for index in self.columns.selected()]
            self.time, *self._id = self._columns[: 1 + len(self.columns.id)]
            self._require_times(connection)
            if not self._id:
                oldest = connection.execute(sample.order_by(self.time)).all()
                self.columns.warn_if_several_series(_to_arrow(oldest, len(header)))

        # Equal times come in the order of the key, or else of insertion, or else of their values.
        self._tie_breakers = [self._table.c[name] for name in key] or self._columns[1:]
        if not key and table in tables and database.dialect in _ROW_ADDRESS:
            self._tie_breakers = [sa.literal_column(_ROW_ADDRESS[database.dialect])]

    def rows_of(self, fetched: Sequence[Any], convert: Converter | None = None) -> TimedRows:
        """Fetched rows, oldest first. `convert` is that of a reading which they continue."""
        selected = self.columns.selected()
        arrays = dict(zip(selected, _to_arrow(fetched, len(selected)), strict=True))
        convert = convert or self.columns.converter(self.ids)
        rows = convert(arrays, lambda row: f"at {fetched[row][0]}")
        if fetched and isinstance(fetched[0][0], str) and (np.diff(rows.times) < 0).any():
            raise DataError(
                f"{self.name}: its times are text that does not sort by time; store them as "
                "2024-01-31 18:00:00 in UTC, or pass read the DataFrame from pandas.read_sql"
            )
        return rows

    def time_of(self, stored: Any) -> int:
        return self.columns.read_time(to_arrow([stored]))

    def id_of(self, row: Any) -> tuple[Any, ...]:
        return tuple(row[1 : 1 + len(self._id)])

    def between(self, start: Any, end: Any = None) -> list[Any]:
        """Conditions for times from `start` and before `end`. None leaves a side open."""
        lower = self.time.is_not(None) if start is None else self.time >= untyped(start)
        return [lower] if end is None else [lower, self.time < untyped(end)]

    def of_series(self, ids: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Conditions for these series. With an id of several columns, others may meet them too."""
        parts = zip(self._id, zip(*ids, strict=True), strict=True)
        return [_equals(column, list(dict.fromkeys(values))) for column, values in parts]

    def rows(self, *conditions: Any) -> Any:
        query = self._select(*self._columns).where(*conditions)
        return query.order_by(self.time, *self._tie_breakers)

    def row_from_end(self, *conditions: Any, skipping: int = 0) -> Any:
        query = self._select(*self._columns).where(self.time.is_not(None), *conditions)
        return query.order_by(self.time.desc()).offset(skipping).limit(1)

    def newest_rows(self) -> Any:
        newest = self.row_from_end().with_only_columns(self.time).correlate(None)
        return self.rows(self.time == newest.scalar_subquery())

    def last_times(self, *conditions: Any) -> Any:
        """Each series' newest time and its id."""
        newest = library("sqlalchemy").func.max(self.time)
        return self._select(newest, *self._id).where(*conditions).group_by(*self._id)

    def count(self, start: Any, end: Any) -> Any:
        """The rows between these times, and any without a time."""
        sa = library("sqlalchemy")
        wanted = sa.or_(sa.and_(*self.between(start, end)), self.time.is_(None))
        return self._select(sa.func.count()).where(wanted)

    def _select(self, *columns: Any) -> Any:
        return library("sqlalchemy").select(*columns).select_from(self._table).where(*self._filter)

    def _parse_where(self, where: Mapping[str, Any] | None, header: list[str]) -> dict[str, Any]:
        if where is not None and not isinstance(where, Mapping):
            raise ConfigError(f'where must be a dict such as {{"site": "north"}}, not {where!r}')
        if not where:
            return {}
        found = find_fields(header, parse_names(list(where), "the keys of where"), self.name)
        return {header[index]: value for index, value in zip(found, where.values(), strict=True)}

    def _require_times(self, connection: Any) -> None:
        # The order makes PostgreSQL ask the index, even before it has statistics of the table.
        query = self._select(self.time).where(self.time.is_(None)).order_by(self.time).limit(1)
        if connection.execute(query).all():
            raise DataError(
                f"{self.name} has rows whose {self.time.name!r} is NULL; "
                "delete them, or read a view that leaves them out"
            )


def untyped(value: Any) -> Any:
    sa = library("sqlalchemy")
    return sa.bindparam(None, _plain(value), type_=sa.types.NullType())


def _equals(column: Any, value: Any) -> Any:
    if _is_list(value):
        sa, values = library("sqlalchemy"), list(map(_plain, value))
        if not values:
            return sa.false()
        return column.in_(sa.bindparam(None, values, sa.types.NullType(), expanding=True))
    return column.is_(None) if value is None else column == untyped(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | Set) or np.ndim(value) > 0


def _plain(value: Any) -> Any:
    """SQLite would store a NumPy integer as bytes, which equal nothing."""
    return value.item() if isinstance(value, np.generic) else value


def _as_declared(sample: Any, declared: Any) -> Any:
    """A sample to choose columns by. SQLite gives dates as text, and an empty column shows none."""
    sa, arrow = library("sqlalchemy"), library("pyarrow")
    if isinstance(declared, sa.Date | sa.DateTime):
        with contextlib.suppress(arrow.ArrowException):
            return sample if holds_instants(sample) else sample.cast("string").cast("timestamp[us]")
        return arrow.array([], arrow.date32())
    numeric = sa.Integer, sa.Numeric, sa.Float, sa.Boolean, sa.types.NullType
    if sample.null_count == len(sample) and not isinstance(declared, numeric):
        return arrow.array([], arrow.binary())
    return sample


def _to_arrow(rows: Sequence[Any], width: int) -> list[Any]:
    return [to_arrow(column) for column in (zip(*rows, strict=True) if rows else [()] * width)]
