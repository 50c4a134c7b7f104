"""Reads a table page by page, and goes on after a lost connection."""

import bisect
import collections
import operator
from time import monotonic
from typing import Any

from stoker.errors import DataError
from stoker.fields import Array
from stoker.streams.clock import DAWN
from stoker.streams.feeds.ahead import Blocks
from stoker.streams.feeds.connection import Unreachable
from stoker.streams.feeds.feed import TimedRows
from stoker.streams.feeds.sql_history import TableHistory
from stoker.streams.feeds.sql_table import SqlTable
from stoker.streams.feeds.start import Start

# Counting the rows behind the position may take this share of the time.
_AUDIT_SHARE = 0.01


class TablePosition:
    """A position in a table, which needs no unique key and survives a lost connection.

    Each query starts again at the newest time that no late row may precede, and skips the rows that
    were already delivered from there on. That time is kept as the database gave it, so that it
    compares as the column does.
    """

    def __init__(self, table: SqlTable, page: int, lateness: int, start: Start | None) -> None:
        self._table = table
        self._page = page
        self._lateness = lateness
        self._convert = table.columns.converter(table.ids)
        self._history = TableHistory(table, page, start)
        self._recent: list[tuple[int, Any]] = []  # (time, row), oldest first
        self._start: Any = None
        self._settled = DAWN
        self._rows_before = 0
        self._next_audit = 0.0

    def blocks(self, follow: bool, retry: float) -> Blocks:
        give_up_at = None
        while True:
            try:
                with self._table.database.connect() as connection:
                    if not self._recent:
                        self._start = self._history.find_origin(connection, self._lateness)
                    while True:
                        rows = self._next_page(connection) or self._history.of_ended(connection)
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
        table = self._table
        query = table.rows(*table.between(self._start)).limit(self._page + len(self._recent))
        fresh = self._unseen(connection.execute(query).all())
        if not fresh:
            return None
        rows = table.rows_of(fresh, self._convert)
        # This may lose the connection, so it comes before the position moves.
        earlier = self._history.of_new_series(connection, rows, fresh)
        self._remember(rows.times, fresh)
        rows.settled = self._settled
        return TimedRows.join([*earlier, rows])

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
            self._settled, self._start = recent[behind][0] - 1, recent[behind][1][0]
            self._rows_before += behind
            del recent[:behind]
        self._recent = recent

    def _audit(self, connection: Any) -> TimedRows | None:
        """Notice rows that were inserted behind the position, where no query fetches them."""
        if self._start is None or (began := monotonic()) < self._next_audit:
            return None
        query = self._table.count(self._history.origin, self._start)
        count = connection.execute(query).scalar_one()
        self._next_audit = began + (monotonic() - began) / _AUDIT_SHARE
        report = TimedRows.none(len(self._table.columns.fields))
        report.missed, self._rows_before = count - self._rows_before, count
        return report if report.missed > 0 else None
