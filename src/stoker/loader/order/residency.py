"""Decides, from the layout and the budget alone, which columns are kept and which are streamed."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from stoker.loader.order import constants
from stoker.loader.order.costs import cost_of_keeping, counted_spans
from stoker.loader.order.rows_used import rows_used
from stoker.sources.model.columns import Column
from stoker.sources.model.memo import once_for_a_view
from stoker.sources.model.ranges import Ranges
from stoker.sources.model.spans import RowSpan
from stoker.sources.model.view import View

# For each column, the rows that would be kept, and what that would cost.
_Keeping: TypeAlias = tuple[Mapping[Column, Ranges], Mapping[Column, int]]


class Residency(NamedTuple):
    """Where a view's columns are held. One that is neither kept nor streamed is read in place."""

    kept: Mapping[Column, Ranges]  # The rows that stay in memory once they have been read.
    streamed: tuple[RowSpan, ...]
    free_bytes: int  # What the kept columns leave. If any column is streamed, this is the window.
    enough_bytes: int  # The budget with which nothing would be streamed.


def plan_residency(view: View, budget: int) -> Residency:
    spans = counted_spans(view)
    ranges, costs = _whole_columns(view)
    if sum(costs.values()) > budget:
        ranges, costs = _used_columns(view)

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


@once_for_a_view
def _whole_columns(view: View) -> _Keeping:
    columns = dict.fromkeys(span.column for span in counted_spans(view))
    ranges = {x: Ranges(x.starts[:1], x.starts[-1:]) for x in columns}
    return ranges, {column: cost_of_keeping(column, rows) for column, rows in ranges.items()}


@once_for_a_view
def _used_columns(view: View) -> _Keeping:
    """Only the rows that samples use, of each column where that is cheaper."""
    whole = _whole_columns(view)
    ranges, costs = dict(whole[0]), dict(whole[1])
    is_subset = view.samples.is_subset
    spans = [x for x in counted_spans(view) if is_subset or x.column.row_map is not None]
    for column, rows in rows_used(view.samples, spans).items():
        if (cost := cost_of_keeping(column, rows)) < costs[column]:
            ranges[column], costs[column] = rows, cost
    return ranges, costs
