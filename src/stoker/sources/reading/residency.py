"""Decides, from the layout and the budget alone, where each column's rows are held."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stoker.sources.model.storage import Column, FilePart
from stoker.sources.model.view import View
from stoker.sources.reading.shelves import REGION_OVERHEAD, TASK_OVERHEAD, Ranges, gap_rows
from stoker.sources.reading.strands import Strand, strands_of

# When data is streamed, small columns such as labels may keep up to this share of the budget.
_SMALL_COLUMNS_SHARE = 8


@dataclass(frozen=True)
class Residency:
    """A column is kept once read, or streamed through the window, or else read in place."""

    kept: Mapping[Column, Ranges] = field(default_factory=dict)
    streamed: tuple[Strand, ...] = ()
    window_bytes: int = 0
    # The budget with which nothing would be streamed.
    enough_bytes: int = 0


def plan_residency(view: View, budget: int) -> Residency:
    strands = [strand for strand in strands_of(view) if not strand.column.in_memory]
    ranges = {s.column: Ranges(s.column.starts[:1], s.column.starts[-1:]) for s in strands}
    costs = {column: _cost(column, rows) for column, rows in ranges.items()}
    if sum(costs.values()) > budget and view.samples.is_subset:
        for column in ranges:
            rows = _rows_used(view, [strand for strand in strands if strand.column is column])
            if (cost := _cost(column, rows)) < costs[column]:
                ranges[column], costs[column] = rows, cost

    enough = sum(cost for column, cost in costs.items() if column.is_costly)
    streaming = enough > budget
    room = budget // _SMALL_COLUMNS_SHARE if streaming else budget
    kept = {}
    for column in sorted(costs, key=lambda column: (not column.is_costly, costs[column])):
        if costs[column] <= room:
            kept[column] = ranges[column]
            room -= costs[column]
    streamed = tuple(s for s in strands if s.column.is_costly and s.column not in kept)
    return Residency(kept, streamed, budget - sum(costs[column] for column in kept), enough)


def tasks_per_group(column: Column) -> int:
    return max(
        -(-len(part.chunks) * part.group_rows // part.shape[0]) if isinstance(part, FilePart) else 0
        for part in column.parts
    )


def _rows_used(view: View, strands: list[Strand]) -> Ranges:
    gap = gap_rows(strands[0].column)
    blocks = [
        Ranges(rows + strand.offset, rows + strand.offset + strand.span).merged(gap)
        for _, rows in view.samples.scan()
        for strand in strands
    ]
    return Ranges(*map(np.concatenate, zip(*blocks, strict=True))).merged(gap)


def _cost(column: Column, ranges: Ranges) -> int:
    pieces, _ = ranges.cut_at(column.group_starts)
    data = (pieces.end - pieces.first) @ column.row_bytes[column.part_of(pieces.first)]
    overhead = REGION_OVERHEAD + TASK_OVERHEAD * tasks_per_group(column)
    return int(data) + len(pieces.first) * overhead
