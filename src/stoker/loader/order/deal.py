"""Deals the samples of an epoch, or what is left of one, to the ranks."""

from dataclasses import replace

import numpy as np

from stoker.fields import Array
from stoker.loader.order.orders import Block, Draw, FullOrder, Luck, Order
from stoker.loader.order.terms import LOOP, Terms
from stoker.loader.order.window import WindowOrder
from stoker.sources.reading.groups import Groups

_BLOCK_SAMPLES = 1 << 14
_REPLAY_BLOCK = 1 << 20


class Deal:
    """`total` samples, or those marked in `undelivered`. Streamed samples come with `groups`."""

    def __init__(
        self,
        luck: Luck,
        terms: Terms,
        groups: Groups | None,
        total: int,
        undelivered: Array | None = None,
    ) -> None:
        self.terms = terms
        self.count = total if undelivered is None else int(np.count_nonzero(undelivered))
        self._luck = luck
        self._groups = groups if groups is None else _restrict(groups, undelivered)
        # One order, dealt in turn, unless each rank should decode only row groups of its own.
        self._shared: Order | None = None
        self._own: tuple[int, Order] | None = None
        self._block: tuple[int, int, Block | None] = 0, 0, None
        if self._groups is None:
            ids = None if undelivered is None else np.flatnonzero(undelivered)
            self._shared = FullOrder(luck, self.count, ids)
        elif terms.last == LOOP and not luck.shuffle:
            self._shared = WindowOrder(luck, self._groups, 0, self.count)

    def draw(self, rank: int, first: int, end: int) -> Draw:
        """Samples `first` to `end` of a rank's share."""
        owner, start, block = self._block
        if block is None or owner != rank or not start <= first < end <= start + len(block.ids):
            ahead = (end - first) * max(_BLOCK_SAMPLES // (end - first), 1)
            positions = np.arange(first, min(first + ahead, self.terms.share(self.count, rank)))
            owner, start, block = self._block = rank, first, self.take(rank, positions)
        return block.draw(first - start, end - start)

    def take(self, rank: int, positions: Array) -> Block:
        """The samples at `positions` of a rank's share. `positions` may be overwritten."""
        world_size = self.terms.world_size
        if self._shared:
            return self._shared.take(
                positions if world_size == 1 else positions * world_size + rank
            )
        if self._own is None or self._own[0] != rank:
            assert self._groups
            first = rank * (self.count // world_size) + min(rank, self.count % world_size)
            end = first + self.terms.share(self.count, rank)
            self._own = rank, WindowOrder(self._luck, self._groups, first, end)
        return self._own[1].take(positions)

    def strike_delivered(self, undelivered: Array, progress: int) -> None:
        for rank in range(self.terms.world_size):
            count = self.terms.delivered(self.count, rank, progress)
            for first in range(0, count, _REPLAY_BLOCK):
                positions = np.arange(first, min(first + _REPLAY_BLOCK, count))
                undelivered[self.take(rank, positions).ids] = False


def _restrict(groups: Groups, undelivered: Array | None) -> Groups:
    if undelivered is None:
        return groups
    places = np.flatnonzero(undelivered if groups.order is None else undelivered[groups.order])
    bounds = places.searchsorted(groups.bounds)
    return replace(
        groups,
        order=places if groups.order is None else groups.order[places],
        bounds=np.unique(bounds),
        costs=groups.costs[np.diff(bounds) > 0],
    )
