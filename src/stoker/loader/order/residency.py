"""Decides, from the layout and the budget alone, which columns are kept and which are streamed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stoker.loader.order import constants
from stoker.loader.order.costs import cost_of_keeping, counted_spans, gap_rows
from stoker.sources.model.columns import Column
from stoker.sources.model.positions import Positions
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.spans import RowSpan
from stoker.sources.model.view import View


class Residency(NamedTuple):
    """Where a view's columns are held. One that is neither kept nor streamed is read in place."""

    kept: Mapping[Column, Ranges]  # The rows that stay in memory once they have been read.
    streamed: tuple[RowSpan, ...]
    free_bytes: int  # What the kept columns leave. If any column is streamed, this is the window.
    enough_bytes: int  # The budget with which nothing would be streamed.


def plan_residency(view: View, budget: int) -> Residency:
    spans = counted_spans(view)
    ranges = {x.column: Ranges(x.column.starts[:1], x.column.starts[-1:]) for x in spans}
    costs = {column: cost_of_keeping(column, rows) for column, rows in ranges.items()}
    if sum(costs.values()) > budget:
        for column in (x for x in ranges if view.samples.is_subset or x.row_map is not None):
            rows = _rows_used(view, [span for span in spans if span.column is column])
            if (cost := cost_of_keeping(column, rows)) < costs[column]:
                ranges[column], costs[column] = rows, cost

    enough = sum(cost for column, cost in costs.items() if column.needs_whole_group)
    room = budget // constants.SMALL_COLUMNS_SHARE if enough > budget else budget
    # Keeping an archive's captions without its images would take a request for each caption.
    archived = [column for column in costs if column.in_archive]
    alone = archived if sum(costs[column] for column in archived) > room else []
    kept = {}
    for column in sorted(costs, key=lambda column: (not column.needs_whole_group, costs[column])):
        if costs[column] <= room and column not in alone:
            kept[column] = ranges[column]
            room -= costs[column]
    streamed = tuple(x for x in spans if x.column.needs_whole_group and x.column not in kept)
    return Residency(kept, streamed, budget - sum(costs[column] for column in kept), enough)


def _rows_used(view: View, spans: list[RowSpan]) -> Ranges:
    gap = gap_rows(spans[0].column)
    pieces = [
        span.stored_rows(Positions.of(view.samples, ids)).merged(gap)
        for ids in view.samples.scan_ids()
        for span in spans
    ]
    return Ranges(*map(np.concatenate, zip(*pieces, strict=True))).merged(gap)
