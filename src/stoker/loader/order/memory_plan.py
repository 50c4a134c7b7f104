"""Divides `memory` between batches and data."""

from typing import NamedTuple

from stoker.loader.order import constants
from stoker.loader.order.costs import counted_spans, scratch_bytes
from stoker.loader.order.residency import Residency, plan_residency
from stoker.loader.order.row_groups import RowGroups, plan_row_groups
from stoker.sources.model.view import View
from stoker.sources.reading.reader import ReadPlan


class MemoryPlan(NamedTuple):
    """One division of `memory`. It may be too small to work: see `loader/budget.py`."""

    ring_bytes: int  # For the batches that are under way.
    data_bytes: int
    residency: Residency
    streaming: RowGroups | None  # Set if any column is streamed.
    for_reader: ReadPlan


class MemoryPlanner:
    """Makes the `MemoryPlan` of one loader for any `memory`.

    `batch_bytes` is the size of one batch as it is delivered.
    """

    def __init__(self, view: View, batch_size: int, batch_bytes: int, shuffle: bool) -> None:
        self.view, self.batch_size, self.shuffle = view, batch_size, shuffle
        encoded = (span.column for span in counted_spans(view) if span.column.needs_whole_group)
        chunk = max(map(scratch_bytes, encoded), default=0)
        self._least_ring = constants.FEWEST_BATCHES * batch_bytes + constants.SCRATCH_CHUNKS * chunk

    def divide(self, memory: int) -> MemoryPlan:
        table = self.view.table
        # Local image files are left to the page cache, so the batches get all of `memory`.
        holds_no_data = table.rows_are_files and not counted_spans(self.view)
        ring = max(memory if holds_no_data else memory // constants.BATCH_SHARE, self._least_ring)
        residency, groups = plan_residency(self.view, max(memory - ring, 0)), None
        if residency.streamed:
            groups = plan_row_groups(self.view, residency, self.batch_size, self.shuffle)
        for_reader = ReadPlan(
            kept={column.name: rows for column, rows in residency.kept.items()},
            streamed=frozenset(span.column.name for span in residency.streamed),
            block_bytes=groups.block_bytes if groups else 0,
            held_blocks=groups.held_blocks if groups else 0,
            spare_bytes=0 if groups else residency.free_bytes,
        )
        return MemoryPlan(ring, memory - ring, residency, groups, for_reader)

    def memory_to_hold_all(self) -> int:
        data = plan_residency(self.view, 0).enough_bytes
        return data + max(data // (constants.BATCH_SHARE - 1) + 1, self._least_ring)
