"""Which rows of each column a view needs, counted from a sample's first row."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stoker.sources.model.columns import Column
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.view import View

_SPREAD_FACTOR = 4


class RowSpan(NamedTuple):
    """Consecutive rows of one column that every sample needs, or the same patch of each."""

    column: Column
    offset: int  # From the sample's row.
    row_count: int
    patch: tuple[int, ...]

    def stored_rows(self, positions: Positions) -> Ranges:
        """Those that each sample needs, given its position in the table. None is empty."""
        column = self.column
        rows = positions.in_column(column).run(self.offset, self.row_count)
        if column.offsets is None:
            return rows
        first, end = column.stored_rows(rows.first).first, column.stored_rows(rows.end - 1).end
        # An empty ragged row gets a neighbour's value, so that every sample has a region.
        part_ends = column.starts[column.row_starts.searchsorted(rows.first, side="right")]
        first = np.minimum(first, part_ends - 1)
        return Ranges(first, np.maximum(end, first + 1))

    @property
    def usual_row_bytes(self) -> int:
        """What one row takes as it is stored: ragged ones on average, and others at most."""
        column = self.column
        values = 1 if column.offsets is None else -(-column.starts[-1] // column.row_starts[-1])
        return int(values) * stored_row_bytes(self)


def row_spans(view: View, widest_gap: Callable[[Column], int]) -> list[RowSpan]:
    """The spans of a view. A row is in one span only, however many fields use it.

    Rows that lie more than `widest_gap(column)` apart are in different spans.
    """
    needs: dict[tuple[Column, bool], list[tuple[int, int]]] = {}
    for layout in view.layouts.values():
        for copy in layout.copies():
            for column in copy.member.columns:
                ranges = needs.setdefault((column, layout.patched), [])
                ranges.append((copy.offset, copy.offset + copy.rows))
    spans = []
    for (column, patched), ranges in needs.items():
        gap, joined = 0 if column.offsets else widest_gap(column), [list(min(ranges))]
        for first, end in sorted(ranges):
            if first > joined[-1][1] + gap:
                joined.append([first, end])
            joined[-1][1] = max(joined[-1][1], end)
        patch = view.patch if patched else ()
        spans += [RowSpan(column, first, end - first, patch) for first, end in joined]
    return spans


def stored_row_bytes(span: RowSpan) -> int:
    """The most that one fixed-size row of a span, or its patch, takes as it is stored."""
    column = span.column
    if not span.patch:
        return int(column.row_bytes.max())
    elements = column.shapes[:, -len(span.patch) :].prod(axis=1)
    return int((column.row_bytes // elements).max()) * math.prod(span.patch)


def spread_bytes(span: RowSpan) -> int:
    """The most that one request takes where the rows, or a patch, are a small part of it; else 0.

    A box of an uncompressed remote chunk is fetched from its first byte to its last.
    """
    widest = 0
    for part in span.column.parts if span.column.is_remote else ():
        if (index := part.index) and not index.codecs and not part.is_local:
            whole = part.shape[1 : len(part.shape) - len(span.patch)]
            box = (span.row_count if span.patch else part.group_rows, *whole, *span.patch)
            sides = [min(x) for x in zip(box, index.chunk_shape, part.shape, strict=True)]
            scattered = index.scattered or [None] * len(sides)
            steps = [x.reach if x else n - 1 for n, x in zip(sides, scattered, strict=True)]
            reach = sum(n * stride for n, stride in zip(steps, index.strides, strict=True))
            if reach > _SPREAD_FACTOR * math.prod(sides) * part.dtype.itemsize:
                widest = max(widest, reach + part.dtype.itemsize)
    return widest
