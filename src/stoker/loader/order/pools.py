"""Cuts an epoch's steps into pools, within which each rank sorts its samples by size.

All ranks cut at the same steps. Streamed pools take the place of the shuffle window's blocks: one
is drawn from while the next is read.
"""

import numpy as np

from stoker.fields import Array
from stoker.loader.order import constants
from stoker.loader.order.epoch import LOOP, Epoch, EpochConfig, shuffled
from stoker.loader.order.memory_plan import MemoryPlan
from stoker.loader.order.row_groups import RowGroups
from stoker.loader.order.window import shuffled_groups

# Data that is not streamed has pools of at most this many steps, and at least half as many.
KEPT_STEPS = 1024
# No more are sorted at once, unless one batch has more.
MOST_SORTED = 1 << 19
HELD_POOLS = 2
_TOKEN_BYTES = 64


def holding_pools(plan: MemoryPlan) -> MemoryPlan:
    """The plan with pools for blocks. They differ in size, so each gets memory of its own."""
    if not plan.streaming:
        return plan
    return plan._replace(
        streaming=plan.streaming._replace(held_blocks=HELD_POOLS),
        for_reader=plan.for_reader._replace(block_bytes=_TOKEN_BYTES, held_blocks=HELD_POOLS),
    )


class Pools:
    """Which of a roster's `count` samples each rank has in each step, before they are sorted.

    In a loop, the epoch's first step has taken `phase` samples from earlier epochs.
    """

    def __init__(
        self, epoch: Epoch, config: EpochConfig, groups: RowGroups | None, count: int, phase: int
    ) -> None:
        self._epoch, self._config, self._count, self._phase = epoch, config, count, phase
        in_a_step = config.world_size * config.batch_size
        self.steps = (
            -(-(count + phase) // in_a_step) if config.last == LOOP else config.length(count)
        )
        self._ranks = ranks = np.arange(config.world_size)
        most_steps = max(MOST_SORTED // config.batch_size, 1)
        self._groups = groups
        if groups:
            drawn, sizes, self._starts = shuffled_groups(epoch, groups)
            self._firsts, costs = groups.bounds[drawn], groups.costs[drawn]
            self._spent, self._rates = costs.cumsum() - costs, costs / sizes
            whole, left_over = divmod(count, config.world_size)
            self._share_starts = ranks * whole + np.minimum(ranks, left_over)
            window = groups.fitting_blocks * groups.block_bytes
            room = max(window // HELD_POOLS, min(window, constants.SMALL_BLOCK_BYTES))
            self.cuts = self._cut_by_bytes(room, most_steps)  # Each pool's first step, then all.
        else:
            self.cuts = even_cuts(self.steps, -(-self.steps // min(KEPT_STEPS, most_steps)))

    def positions(self, ranks: Array | int, steps: Array | int) -> Array:
        """How many of a rank's samples come before a step. The two broadcast."""
        config = self._config
        world_size, full = config.world_size, np.multiply(steps, config.batch_size)
        shares = (self._count + world_size - 1 - ranks) // world_size
        if config.last == LOOP:
            full = np.maximum(full - (self._phase + ranks) // world_size, 0)
        held_back = self.steps - steps if config.last == "partial" else 0
        positions: Array = np.minimum(full, shares - held_back)
        return positions

    def numbers(self, ranks: Array, positions: Array) -> Array:
        """The roster's number at each of these positions of these ranks' shares."""
        if not self._groups:
            turns = positions * self._config.world_size + ranks
            return shuffled(self._epoch, turns, self._count, "samples", self._count)
        places = self._share_starts[ranks] + positions
        group = self._starts.searchsorted(places, side="right") - 1
        numbers: Array = self._firsts[group] + places - self._starts[group]
        return numbers

    def _cut_by_bytes(self, room: int, most_steps: int) -> Array:
        """Each pool ends where the first rank runs out of room. A group counts in proportion."""
        starts, spent, rates, cuts = self._starts, self._spent, self._rates, [0]
        ends = self._share_starts + self.positions(self._ranks, self.steps)
        while cuts[-1] < self.steps:
            first = self._share_starts + self.positions(self._ranks, cuts[-1])
            group = starts.searchsorted(first, side="right") - 1
            limit = spent[group] + (first - starts[group]) * rates[group] + room
            group = spent.searchsorted(limit.astype(np.int64), side="right") - 1
            reach = starts[group] + ((limit - spent[group]) / rates[group]).astype(np.int64)
            fitting = (reach - first)[reach < ends] // self._config.batch_size
            cuts.append(min(cuts[-1] + max(int(fitting.min(initial=most_steps)), 1), self.steps))
        if len(cuts) > 2:  # A short pool would sort poorly.
            cuts[-2] = min(cuts[-2], (cuts[-3] + cuts[-1] + 1) // 2)
        return np.array(cuts)


def even_cuts(count: int, pieces: int) -> Array:
    pieces = max(pieces, 1)
    whole, left_over = divmod(count, pieces)
    return np.arange(pieces + 1) * whole + np.minimum(np.arange(pieces + 1), left_over)
