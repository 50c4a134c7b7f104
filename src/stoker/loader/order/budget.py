"""Divides `memory` between batches and data, whatever the threads or the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from stoker.errors import ConfigError, warn
from stoker.sources.model.view import View
from stoker.sources.reading.groups import Groups, plan_groups
from stoker.sources.reading.residency import Residency, plan_residency
from stoker.sources.reading.strands import strands_of
from stoker.sources.reading.tables import scratch_capacity
from stoker.units import format_bytes

WELL_MIXED = 64
_SEARCH_STEPS = 9
_SMALL_OVERDRAFT = 48 << 20


@dataclass(frozen=True)
class Budget:
    ring_bytes: int
    data_bytes: int
    residency: Residency
    groups: Groups | None  # Set if any column is streamed.
    batch_size: int

    @property
    def has_window(self) -> bool:
        """One cohort must be drawn from while the next is read."""
        return self.data_bytes >= 0 and (self.groups is None or self.groups.width > 0)

    @property
    def works(self) -> bool:
        """All the stored rows of a batch are held at once, even if the window is smaller."""
        overdraft = self.groups.overdraft(self.batch_size) if self.groups else 0
        tolerated = max(_SMALL_OVERDRAFT, (self.ring_bytes + self.data_bytes) // 16)
        return self.has_window and overdraft <= tolerated

    @property
    def mixes_well(self) -> bool:
        groups = self.groups
        return self.works and (groups is None or groups.mixed >= min(WELL_MIXED, len(groups.costs)))


class Planner:
    """`batch_bytes` is one batch as it is delivered."""

    def __init__(self, view: View, batch_size: int, batch_bytes: int, shuffle: bool) -> None:
        self._view, self._batch_size, self._shuffle = view, batch_size, shuffle
        encoded = (strand.column for strand in strands_of(view) if strand.column.is_costly)
        chunk = max(map(scratch_capacity, encoded), default=0)
        self._least_ring = 3 * batch_bytes + 2 * chunk

    def divide(self, memory: int) -> Budget:
        # Image files are never kept, and each thread that decodes them needs a batch of its own.
        ring = max(memory if self._view.store.row_files else memory // 4, self._least_ring)
        residency, groups = plan_residency(self._view, max(memory - ring, 0)), None
        if residency.streamed:
            groups = plan_groups(self._view, residency, self._batch_size, self._shuffle)
        return Budget(ring, memory - ring, residency, groups, self._batch_size)

    def plan(self, memory: int) -> Budget:
        """The division of `memory`, with an error or a warning if it is too small."""
        budget = self.divide(memory)
        if not budget.works:
            held = "three batches" + " and two row groups" * bool(budget.groups)
            held = "the rows of one batch, as they are stored" if budget.has_window else held
            needed = self.least_memory(memory, lambda larger: larger.works)
            raise ConfigError(
                f"memory={format_bytes(memory)} is too small for {held}; "
                f'pass memory="{format_bytes(needed)}" or more, or a smaller batch_size'
            )
        if self._shuffle and budget.groups and not budget.mixes_well:
            needed = self.least_memory(memory, lambda larger: larger.mixes_well)
            warn(
                f"only {budget.groups.mixed} row groups fit the shuffle window, so batches are "
                f'poorly mixed; memory="{format_bytes(needed)}" would mix {WELL_MIXED} or hold all'
            )
        return budget

    def memory_to_hold_all(self) -> int:
        data = plan_residency(self._view, 0).enough_bytes
        return data + max(data // 3 + 1, self._least_ring)

    def least_memory(self, too_little: int, suffices: Callable[[Budget], bool]) -> int:
        low, high = too_little, self.memory_to_hold_all()
        for _ in range(_SEARCH_STEPS):
            middle = _rounded_up(math.isqrt(low * high))
            if middle >= high:
                break
            low, high = (low, middle) if suffices(self.divide(middle)) else (middle, high)
        return high


def _rounded_up(count: int) -> int:
    """To the three digits that a message shows, so that the figure shown is the one tried."""
    step: int = 10 ** max(len(str(count)) - 3, 0)
    return -(-count // step) * step
