"""Where some samples lie, in the rows of a table or of one column."""

from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.sources.model.columns import Column
from stoker.sources.model.composed import limits_through
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.samples import Samples


class Positions(NamedTuple):
    """The row of each sample, from which its offsets count, and the rows that it may use."""

    rows: Array
    limits: Ranges | None = None

    @classmethod
    def of(cls, samples: Samples, ids: Array) -> "Positions":
        return cls(samples.rows(ids), samples.limits(ids) if samples.has_limits else None)

    def between(self, first: int, end: int) -> "Positions":
        """Those of some of the samples."""
        limits = self.limits and Ranges(self.limits.first[first:end], self.limits.end[first:end])
        return Positions(self.rows[first:end], limits)

    def in_column(self, column: Column) -> "Positions":
        """From a table's rows to the column's own."""
        if column.row_map is None:
            return self
        limits = limits_through(column.row_map, self.rows, self.limits)
        return Positions(column.row_map.rows(self.rows), limits)

    def run(self, offset: int, count: int) -> Ranges:
        """The rows that each sample needs, to have `count` of them from `offset` on."""
        first, end = self.rows + offset, self.rows + (offset + count)
        if not self.limits:
            return Ranges(first, end)
        low, high = self.limits
        return Ranges(first.clip(low, high - 1), end.clip(low + 1, high))

    def each(self, offset: int, count: int) -> tuple[Array, Array]:
        """Those rows one by one, and which of them only stand in for a row beyond the limits."""
        wanted = rows = np.add.outer(self.rows, np.arange(offset, offset + count))
        if self.limits:
            rows = wanted.clip(self.limits.first[:, None], self.limits.end[:, None] - 1)
        return rows, rows != wanted
