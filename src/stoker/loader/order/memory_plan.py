"""Divides `memory` between batches and data."""

from typing import NamedTuple

from stoker.io.sharing.ledger import Sharing
from stoker.loader.order import constants
from stoker.loader.order.costs import cost_of_unstreamed, counted_spans, scratch_bytes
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

    @property
    def fetch_bytes(self) -> int:
        return self.for_reader.fetch_bytes

    def shared_through(self, sharing: Sharing | None) -> "MemoryPlan":
        """With what is kept in the same memory as other ranks'. The order is the same."""
        return self._replace(for_reader=self.for_reader._replace(sharing=sharing))

    def lending(self, nbytes: int) -> "MemoryPlan":
        """With so much less for bytes under way, and more for batches. The order is the same."""
        for_reader = self.for_reader._replace(fetch_bytes=self.fetch_bytes - nbytes)
        return self._replace(ring_bytes=self.ring_bytes + nbytes, for_reader=for_reader)


class MemoryPlanner:
    """Makes the `MemoryPlan` of one loader for any `memory`.

    `batch_bytes` is the size of one batch as it is delivered.
    """

    def __init__(self, view: View, batch_size: int, batch_bytes: int, shuffle: bool) -> None:
        self.view, self.batch_size, self.shuffle = view, batch_size, shuffle
        encoded = (span.column for span in counted_spans(view) if span.column.needs_whole_group)
        chunk = max(map(scratch_bytes, encoded), default=0)
        self._least_ring = constants.FEWEST_BATCHES * batch_bytes + constants.SCRATCH_CHUNKS * chunk
        self._remote = [column for column in view.columns if column.is_remote]
        self._least_fetch = chunk
        self.inflated_bytes = sum(objects.inflated_bytes for objects in view.table.objects)

    def divide(self, memory: int) -> MemoryPlan:
        memory = max(memory - self.inflated_bytes, 0)
        ring, fetch, aside = self._remote_shares(memory) if self._remote else self._shares(memory)
        data = memory - ring - fetch - aside
        residency, groups = plan_residency(self.view, max(data, 0)), None
        if residency.streamed:
            groups = plan_row_groups(self.view, residency, self.batch_size, self.shuffle)
        for_reader = ReadPlan(
            kept={column.name: rows for column, rows in residency.kept.items()},
            streamed=frozenset(span.column.name for span in residency.streamed),
            block_bytes=groups.block_bytes if groups else 0,
            held_blocks=groups.held_blocks if groups else 0,
            spare_bytes=aside + (0 if groups else residency.free_bytes),
            fetch_bytes=fetch,
        )
        return MemoryPlan(ring, data, residency, groups, for_reader)

    def memory_to_hold_all(self) -> int:
        data = plan_residency(self.view, 0).enough_bytes
        enough = data + max(data // (constants.BATCH_SHARE - 1) + 1, self._least_ring)
        while self._remote and (lacking := data - enough + sum(self._remote_shares(enough))) > 0:
            enough += lacking
        return enough + self.inflated_bytes

    def _shares(self, memory: int) -> tuple[int, int, int]:
        """The bytes for batches, for bytes under way, and for rows that are never streamed."""
        # Local image files are left to the page cache, so the batches get all of `memory`.
        holds_no_data = self.view.table.rows_are_files and not counted_spans(self.view)
        ring = memory if holds_no_data else memory // constants.BATCH_SHARE
        return max(ring, self._least_ring), 0, 0

    def _remote_shares(self, memory: int) -> tuple[int, int, int]:
        share = memory // constants.REMOTE_SHARE
        ample = min(memory // constants.LARGEST_FETCH_SHARE, constants.AMPLE_FETCH_BYTES)
        ring, fetch = max(share, self._least_ring), max(share, ample, self._least_fetch, 1)
        unstreamed = sum(map(cost_of_unstreamed, self._remote))
        if not self.view.table.rows_are_files or counted_spans(self.view):
            return ring, fetch, unstreamed if unstreamed <= share else 0
        # Image files are kept if they leave the batches their usual part, which get all the rest.
        room = memory - fetch - max(memory // constants.BATCH_SHARE, ring)
        aside = unstreamed if unstreamed <= room else 0
        return max(memory - fetch - aside, ring), fetch, aside
