"""Deals the samples of an epoch, or what is left of one, to the ranks."""

from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.loader.order.epoch import LOOP, Epoch, EpochConfig, shuffled
from stoker.loader.order.row_groups import RowGroups, only_undelivered
from stoker.loader.order.window import WindowOrder, WindowPlaces
from stoker.native.hashing import sample_keys

_LOOKAHEAD_SAMPLES = 1 << 14
_REPLAYED_AT_ONCE = 1 << 20
_NOTHING = np.zeros(0, np.int64)


class SampleIds(NamedTuple):
    """Samples in the order of their delivery."""

    ids: Array
    keys: Array  # The seed of each one's random draws.
    places: WindowPlaces | None = None  # Set if they are streamed.


class _Lookahead(NamedTuple):
    """The samples at some positions of a rank's share, which are worked out many at a time."""

    ids: Array
    keys: Array
    # For streamed samples: their positions in the window's order, and their places in its blocks.
    positions: Array = _NOTHING
    block_of: Array = _NOTHING
    in_block: Array = _NOTHING


class ShardedSampler:
    """Gives the samples at any positions of a rank's share of one epoch.

    The epoch has `total` samples, or else those that are marked in `undelivered`. `groups` is set
    if they are streamed.
    """

    def __init__(
        self,
        epoch: Epoch,
        config: EpochConfig,
        groups: RowGroups | None,
        total: int,
        undelivered: Array | None = None,
    ) -> None:
        self._epoch, self._config, self._groups = epoch, config, groups
        self.count, self._ids = total, None
        if undelivered is not None:
            self.count = int(np.count_nonzero(undelivered))
            if groups:
                self._groups = only_undelivered(groups, undelivered)
            else:
                self._ids = np.flatnonzero(undelivered)
        # Ranks take turns in one order, unless each should decode only row groups of its own.
        self._takes_turns = groups is None or (config.last == LOOP and not epoch.shuffle)
        self._window_order: tuple[int, WindowOrder] | None = None
        self._ahead, self._ahead_rank, self._ahead_first = _Lookahead(_NOTHING, _NOTHING), -1, 0

    def between(self, rank: int, first: int, end: int) -> SampleIds:
        """The samples from position `first` to `end`."""
        start = self._ahead_first
        if rank != self._ahead_rank or not start <= first < end <= start + len(self._ahead.ids):
            count = (end - first) * max(_LOOKAHEAD_SAMPLES // (end - first), 1)
            positions = np.arange(first, min(first + count, self._config.share(self.count, rank)))
            self._ahead = self._work_out(rank, positions)
            self._ahead_rank, self._ahead_first, start = rank, first, first
        return self._cut(rank, self._ahead, first - start, end - start)

    def at(self, rank: int, positions: Array) -> SampleIds:
        """The samples at `positions`, which never fall, and which this may overwrite."""
        return self._cut(rank, self._work_out(rank, positions), 0, len(positions))

    def ids_at(self, rank: int, positions: Array) -> Array:
        return self._work_out(rank, positions).ids

    def strike_delivered(self, undelivered: Array, progress: int) -> None:
        """Unmark all that any rank has received at `progress`."""
        for rank in range(self._config.world_size):
            count = self._config.delivered(self.count, rank, progress)
            for first in range(0, count, _REPLAYED_AT_ONCE):
                positions = np.arange(first, min(first + _REPLAYED_AT_ONCE, count))
                undelivered[self.ids_at(rank, positions)] = False

    def _work_out(self, rank: int, positions: Array) -> _Lookahead:
        epoch, world_size = self._epoch, self._config.world_size
        if self._takes_turns and world_size > 1:
            positions = positions * world_size + rank
        if self._groups:
            ids, block_of, in_block = self._window(rank).samples_at(positions)
            keys = sample_keys(epoch.seed, epoch.number, ids)
            return _Lookahead(ids, keys, positions, block_of, in_block)
        ids = shuffled(epoch, positions, self.count, "samples", self.count)
        ids = ids if self._ids is None else self._ids[ids]
        return _Lookahead(ids, sample_keys(epoch.seed, epoch.number, ids))

    def _cut(self, rank: int, ahead: _Lookahead, first: int, end: int) -> SampleIds:
        cut, places = slice(first, end), None
        if self._groups:
            ends = ahead.positions.item(first), ahead.positions.item(end - 1)
            places = self._window(rank).places(*ends, ahead.block_of[cut], ahead.in_block[cut])
        return SampleIds(ahead.ids[cut], ahead.keys[cut], places)

    def _window(self, rank: int) -> WindowOrder:
        owner, world_size = (0, 1) if self._takes_turns else (rank, self._config.world_size)
        if self._window_order is None or self._window_order[0] != owner:
            assert self._groups
            first = owner * (self.count // world_size) + min(owner, self.count % world_size)
            size = self.count if self._takes_turns else self._config.share(self.count, rank)
            self._window_order = owner, WindowOrder(self._epoch, self._groups, first, first + size)
        return self._window_order[1]


def joined(pieces: list[SampleIds]) -> SampleIds:
    """The end of one epoch and the start of the next, as one."""
    if len(pieces) == 1:
        return pieces[0]
    ids, keys = np.concatenate([x.ids for x in pieces]), np.concatenate([x.keys for x in pieces])
    windows = [x.places for x in pieces if x.places]
    if not windows:
        return SampleIds(ids, keys)
    blocks = list(dict.fromkeys(block for window in windows for block in window.blocks))
    block_of = np.concatenate(
        [np.take([*map(blocks.index, x.blocks)], x.block_of - x.first_block) for x in windows]
    )
    in_block = np.concatenate([window.in_block for window in windows])
    return SampleIds(ids, keys, WindowPlaces(blocks, block_of, in_block, 0, windows[-1].upcoming))
