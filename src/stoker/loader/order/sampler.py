"""Deals the samples of an epoch, or what is left of one, to the ranks."""

import abc
import functools
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.loader.order.epoch import LOOP, Epoch, EpochConfig, queue_shuffle
from stoker.loader.order.errand import Errand
from stoker.loader.order.roster import Roster
from stoker.loader.order.row_groups import RowGroups
from stoker.loader.order.window import WindowOrder, WindowPlaces
from stoker.native.program import Program
from stoker.sources.model.view import View

_LOOKAHEAD_SAMPLES = 1 << 16
_REPLAYED_AT_ONCE = 1 << 20
_NOTHING = np.zeros(0, np.int64)


class SampleIds(NamedTuple):
    """Samples in the order of their delivery."""

    ids: Array
    keys: Array  # The seed of each one's random draws.
    places: WindowPlaces | None = None  # Set if they are streamed.
    errand: Errand | None = None  # Works out later samples. A worker may do that meanwhile.


class _Coming(NamedTuple):
    """The roster's `numbers` at some positions of a rank's share, once `errand` has finished."""

    errand: Errand
    numbers: Array
    places: tuple[Array, ...]  # As in `_Lookahead`.


class _Lookahead(NamedTuple):
    """The samples at some positions of a rank's share, which are worked out many at a time."""

    tickets: Array
    ids: Array
    keys: Array
    # For streamed samples: their positions in the window's order, and their places in its blocks.
    positions: Array = _NOTHING
    block_of: Array = _NOTHING
    in_block: Array = _NOTHING


class Sampler(abc.ABC):
    """Gives the samples at any positions of a rank's share of one epoch.

    `groups` is set if they are streamed. For the arguments after it, see `Roster`.
    """

    def __init__(
        self,
        epoch: Epoch,
        config: EpochConfig,
        groups: RowGroups | None,
        total: int,
        undelivered: Array | None = None,
        view: View | None = None,
    ) -> None:
        self._epoch, self._config = epoch, config
        self._roster = Roster(epoch, groups, total, undelivered, view)
        self.count = self._roster.count

    @abc.abstractmethod
    def between(self, rank: int, first: int, end: int) -> SampleIds:
        """The samples from position `first` to `end`."""

    @abc.abstractmethod
    def at(self, rank: int, positions: Array) -> SampleIds:
        """The samples at `positions`, which never fall, and which this may overwrite."""

    @abc.abstractmethod
    def strike_delivered(self, undelivered: Array, progress: int) -> None:
        """Unmark the tickets that any rank has received at `progress`."""


class ShardedSampler(Sampler):
    """The usual order: a permutation or, for streamed data, a `WindowOrder`."""

    _window_order: tuple[int, WindowOrder] | None = None
    _ahead, _ahead_rank, _ahead_first = _Lookahead(_NOTHING, _NOTHING, _NOTHING), -1, 0
    _coming: _Coming | None = None  # The positions that follow those of `_ahead`.

    def between(self, rank: int, first: int, end: int) -> SampleIds:
        start, stop = self._ahead_first, self._ahead_first + len(self._ahead.ids)
        if rank == self._ahead_rank and start <= first < end <= stop:
            return self._cut(rank, self._ahead, first - start, end - start)
        # A streamed sample takes more memory here, and the budget does not count it.
        most = _LOOKAHEAD_SAMPLES // (4 if self._roster.groups else 1)
        count = (end - first) * max(most // (end - first), 1)
        share, coming = self._config.share(self.count, rank), self._coming
        is_next = rank == self._ahead_rank and first == stop
        if not (is_next and coming and end - first <= len(coming.numbers)):
            coming = self._begin(rank, np.arange(first, min(first + count, share)))
        self._ahead, self._ahead_rank, self._ahead_first = self._finish(coming), rank, first
        stop = first + len(coming.numbers)
        later = np.arange(stop, min(stop + count, share))
        self._coming = self._begin(rank, later) if len(later) else None
        samples = self._cut(rank, self._ahead, 0, end - first)
        return samples._replace(errand=self._coming.errand) if self._coming else samples

    def at(self, rank: int, positions: Array) -> SampleIds:
        return self._cut(rank, self._work_out(rank, positions), 0, len(positions))

    def ids_at(self, rank: int, positions: Array) -> Array:
        return self._work_out(rank, positions).ids

    def strike_delivered(self, undelivered: Array, progress: int) -> None:
        for rank in range(self._config.world_size):
            count = self._config.delivered(self.count, rank, progress)
            for first in range(0, count, _REPLAYED_AT_ONCE):
                positions = np.arange(first, min(first + _REPLAYED_AT_ONCE, count))
                undelivered[self._work_out(rank, positions).tickets] = False

    @functools.cached_property
    def _takes_turns(self) -> bool:
        """Ranks take turns in one order, unless each should decode only row groups of its own."""
        return not self._roster.groups or (self._config.last == LOOP and not self._epoch.shuffle)

    def _work_out(self, rank: int, positions: Array) -> _Lookahead:
        return self._finish(self._begin(rank, positions))

    def _begin(self, rank: int, positions: Array) -> _Coming:
        program, world_size = Program(), self._config.world_size
        if self._takes_turns and world_size > 1:
            positions = positions * world_size + rank
        if self._roster.groups:
            numbers, *places = self._window(rank).queue_samples(program, positions)
            return _Coming(Errand(program), numbers, (positions, *places))
        queue_shuffle(program, self._epoch, positions, self.count, "samples", self.count)
        return _Coming(Errand(program), positions, ())

    def _finish(self, coming: _Coming) -> _Lookahead:
        coming.errand.finish()
        roster = self._roster
        tickets = roster.tickets(coming.numbers)
        return _Lookahead(tickets, roster.ids(tickets), roster.keys(tickets), *coming.places)

    def _cut(self, rank: int, ahead: _Lookahead, first: int, end: int) -> SampleIds:
        cut, places = slice(first, end), None
        if self._roster.groups:
            ends = ahead.positions.item(first), ahead.positions.item(end - 1)
            places = self._window(rank).places(*ends, ahead.block_of[cut], ahead.in_block[cut])
        return SampleIds(ahead.ids[cut], ahead.keys[cut], places)

    def _window(self, rank: int) -> WindowOrder:
        owner, world_size = (0, 1) if self._takes_turns else (rank, self._config.world_size)
        if self._window_order is None or self._window_order[0] != owner:
            first = owner * (self.count // world_size) + min(owner, self.count % world_size)
            size = self.count if self._takes_turns else self._config.share(self.count, rank)
            self._window_order = owner, WindowOrder(self._epoch, self._roster, first, first + size)
        return self._window_order[1]


def joined(pieces: list[SampleIds]) -> SampleIds:
    """The end of one epoch and the start of the next, as one."""
    if len(pieces) == 1:
        return pieces[0]
    ids, keys = np.concatenate([x.ids for x in pieces]), np.concatenate([x.keys for x in pieces])
    errand = pieces[-1].errand
    windows = [x.places for x in pieces if x.places]
    if not windows:
        return SampleIds(ids, keys, None, errand)
    blocks = list(dict.fromkeys(block for window in windows for block in window.blocks))
    block_of = np.concatenate(
        [np.take([*map(blocks.index, x.blocks)], x.block_of - x.first_block) for x in windows]
    )
    in_block = np.concatenate([window.in_block for window in windows])
    return SampleIds(
        ids, keys, WindowPlaces(blocks, block_of, in_block, 0, windows[-1].upcoming), errand
    )
