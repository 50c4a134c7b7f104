"""After a restart: where in a table to go on, and the earlier rows that each series needs.

Only an index on the time is assumed, so the table is never asked which series it has. A series'
history is fetched when its first row comes.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.streams.clock import DAWN
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.feeds.ids import by_series
from stoker.streams.feeds.sql_search import stored_time_before
from stoker.streams.feeds.sql_table import SqlTable
from stoker.streams.feeds.start import After, Start

# Well within the number of parameters that a query may have.
_SERIES_AT_ONCE = 10_000


class TableHistory:
    """The rows before `origin`, a stored time. If that is None, the reading leaves out nothing."""

    def __init__(self, table: SqlTable, page: int, start: Start | None) -> None:
        self._table = table
        self._page = page
        self._start = start or Start(After(), 0)
        self._times = self._start.after.named_times()
        self.origin: Any = None
        self._fetched: set[int] = set()
        # With one time for all, no series has a row between its time and the origin.
        self._may_have_ended = len(set(self._times)) > 1 or (
            bool(table.ids.is_panel) and self._start.after.others == DAWN
        )

    def find_origin(self, connection: Any, lateness: int) -> Any:
        if self._times:
            self.origin = stored_time_before(connection, self._table, max(self._times) - lateness)
        return self.origin

    def of_new_series(
        self, connection: Any, rows: TimedRows, fetched: Sequence[Any]
    ) -> list[TimedRows]:
        """For the series that come for the first time in `rows`."""
        if self.origin is None:
            return []
        numbers, firsts = np.unique(rows.series, return_index=True)
        pairs = zip(numbers.tolist(), firsts.tolist(), strict=True)
        ids = {n: self._table.id_of(fetched[row]) for n, row in pairs if n not in self._fetched}
        return self._fetch(connection, ids)

    def of_ended(self, connection: Any) -> TimedRows | None:
        """Once, for series that have rows to deal with, but none from the origin on."""
        if self.origin is None or not self._may_have_ended:
            return None
        table, ids = self._table, {}
        earliest = stored_time_before(connection, table, min(self._times))
        for row in connection.execute(table.last_times(*table.between(earliest, self.origin))):
            stored = table.id_of(row)
            number = table.ids.number(stored[0] if len(stored) == 1 else stored or None)
            after = self._start.after.of(table.ids.keys[number])
            if number not in self._fetched and table.time_of(row[0]) > after:
                ids[number] = stored
        blocks = self._fetch(connection, ids)
        self._may_have_ended = False
        return TimedRows.join(blocks) if blocks else None

    def _fetch(self, connection: Any, ids: dict[int, tuple[Any, ...]]) -> list[TimedRows]:
        blocks, items = [], iter(ids.items())
        while some := dict(itertools.islice(items, _SERIES_AT_ONCE)):
            blocks += self._read_backward(connection, some)
        self._fetched.update(ids)
        return blocks

    def _read_backward(self, connection: Any, ids: dict[int, tuple[Any, ...]]) -> list[TimedRows]:
        """In stretches of time that double, for as long as some series lacks rows."""
        table, start, keys = self._table, self._start, self._table.ids.keys
        limit = min(start.limit(keys[number]) for number in ids)
        oldest = None if limit == DAWN else stored_time_before(connection, table, limit)
        blocks: list[TimedRows] = []
        end, each = self.origin, start.rows + 1
        while ids:
            series = table.of_series(list(ids.values()))
            rest = *series, *table.between(oldest, end)
            first = connection.execute(table.row_from_end(*rest, skipping=each * len(ids))).first()
            query = (
                table.rows(*series, *table.between(first[0], end)) if first else table.rows(*rest)
            )
            convert = table.columns.converter(table.ids)
            pages = [
                table.rows_of(x, convert) for x in connection.execute(query).partitions(self._page)
            ]
            blocks[:0] = [page.pick(np.isin(page.series, list(ids))) for page in pages]
            if first is None:
                break
            end, each, reached = first[0], 2 * each, table.time_of(first[0])
            rows = TimedRows.join(blocks)
            found = {n: rows.pick(x) for n, x in by_series(rows.series).items() if n in ids}
            none = rows.pick(slice(0))
            ids = {
                number: stored
                for number, stored in ids.items()
                if start.needed_from(
                    keys[number], (own := found.get(number, none)).times, own.values
                )
                < reached
            }
        return blocks
