"""The ways in which a column's rows reach memory."""

import enum

from stoker.io.open_files import MAX_MAPPED_FILES
from stoker.sources.model.columns import Column
from stoker.sources.model.table import Table
from stoker.sources.reading.reader import ReadPlan


class Route(enum.Enum):
    """Where a column's rows are held between the file and the batch."""

    MEMORY = "gathered from memory"
    KEPT = "read once, then kept in memory"
    STREAMED = "streamed through the shuffle window"
    MAPPED = "gathered from the mapped file"
    DIRECT = "read from the file for each batch"


def route_of(column: Column, table: Table, plan: ReadPlan | None) -> Route:
    if column.in_memory:
        return Route.MEMORY
    if plan is None:
        return Route.DIRECT
    if column.name in plan.kept:
        return Route.KEPT
    if column.name in plan.streamed:
        return Route.STREAMED
    may_map = table.may_map and len(table.objects) <= MAX_MAPPED_FILES
    return Route.MAPPED if may_map and column.can_map else Route.DIRECT
