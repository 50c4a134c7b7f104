"""The order of data that is streamed through the shuffle window.

The row groups are shuffled, and cut into blocks that enter and leave the window whole. The order
is a series of rounds. Each round is a shuffle of an even part of every block then in the window.
From one round to the next, one block leaves and one enters.
"""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.loader.order.epoch import Epoch, epoch_key, shuffled
from stoker.loader.order.roster import Roster
from stoker.loader.order.row_groups import RowGroups
from stoker.native.compile import Kernel
from stoker.native.hashing import draw, shuffle_values
from stoker.native.memory import Int64s, address_of, call, nth_record, pointer, record
from stoker.native.program import Meter, Program
from stoker.native.records import Record, struct

_BLOCKS_AHEAD = 2
# Planning the reads of one small block costs as much as for many, so up to these sizes go together.
# A window that is larger has room for the records of as many bytes as it holds.
_PLANNED_BYTES, _PLANNED_SAMPLES = 64 << 20, 1 << 16

# A block of `size` samples is in the window for `life` rounds, from round `enters`.
_BLOCK = struct("size", "enters", "life", "first_group")
_WINDOW = struct(
    "blocks",
    "group_starts",  # Where each group starts among the shuffled groups' samples.
    "group_firsts",  # Each group's first sample, as the roster numbers it.
    "round_starts",  # The position at which each round starts.
    "live",  # For each round, its first block and the one after its last.
    "key",
    "shuffle",  # The kernel that shuffles a round, or 0.
)


@dataclass(frozen=True, eq=False)
class BlockSamples:
    """The samples of a few consecutive blocks, whose reading is planned at once."""

    ids: Array
    keys: Array
    block_sizes: list[int]


class WindowBlock(NamedTuple):
    """Row groups that enter and leave the shuffle window together: one of those in `samples`."""

    samples: BlockSamples
    number: int


class WindowPlaces(NamedTuple):
    """Where some samples lie in the shuffle window.

    Sample `i` is at `in_block[i]` of `blocks[block_of[i] - first_block]`.
    """

    blocks: Sequence[WindowBlock]
    block_of: Array
    in_block: Array
    first_block: int
    upcoming: Sequence[WindowBlock]  # The blocks that enter next.


class WindowOrder:
    """The order of one share of an epoch: samples `first` to `end` of the shuffled row groups."""

    def __init__(self, epoch: Epoch, roster: Roster, first: int, end: int) -> None:
        self._roster, groups = roster, roster.groups
        assert groups
        drawn, sizes, starts = shuffled_groups(epoch, groups)
        low, high = starts.clip(first, end), (starts + sizes).clip(first, end)
        ours = high > low
        self._group_firsts = (groups.bounds[drawn] + low - starts)[ours]
        self._group_starts = np.append(low[ours], end)
        self._cuts = cuts = _cut_into_blocks(groups.costs[drawn[ours]], groups.block_bytes)

        self._width = min(groups.mixed_blocks, len(cuts) - 1) if epoch.shuffle else 1
        blocks, self._round_starts, self._live = _plan_rounds(
            np.diff(self._group_starts[cuts]), self._width
        )
        blocks["first_group"][:] = cuts
        self._window = Record(
            _WINDOW,
            blocks=blocks,
            group_starts=self._group_starts,
            group_firsts=self._group_firsts,
            round_starts=self._round_starts,
            live=self._live,
            key=epoch_key(epoch, "window", first, end),
            shuffle=shuffle_values if epoch.shuffle else 0,
        )
        self._blocks_at_once = max(_PLANNED_BYTES // groups.block_bytes, groups.held_blocks)
        self._first_listed, self._listed = 0, list[WindowBlock]()

    def queue_samples(self, program: Program, positions: Array) -> tuple[Array, Array, Array]:
        """For `positions` that never fall: each sample's number, its block, and its index there."""
        numbers, block_of, in_block = np.empty((3, len(positions)), np.int64)
        results, scratch = (numbers, block_of, in_block), np.empty(self._width + 1, np.int64)
        arguments = (self._window, positions, len(positions), *results, scratch)
        program.add(Meter.READ, _find_samples, *arguments)
        return results

    def places(self, first: int, last: int, block_of: Array, in_block: Array) -> WindowPlaces:
        """For the samples from position `first` to `last`. Neither may fall from call to call."""
        starts, live = self._as_lists
        oldest = live[bisect.bisect(starts, first) - 1][0]
        count = live[bisect.bisect(starts, last) - 1][1] - oldest
        blocks = self._blocks(oldest, oldest + count + _BLOCKS_AHEAD)
        return WindowPlaces(blocks[:count], block_of, in_block, oldest, blocks[count:])

    @functools.cached_property
    def _as_lists(self) -> tuple[list[int], list[list[int]]]:
        return self._round_starts.tolist(), self._live.tolist()

    def _blocks(self, first: int, end: int) -> list[WindowBlock]:
        end = min(end, len(self._cuts) - 1)
        del self._listed[: first - self._first_listed]
        self._first_listed = first
        while first + len(self._listed) < end:
            samples = self._samples_from(first + len(self._listed))
            self._listed += [WindowBlock(samples, k) for k in range(len(samples.block_sizes))]
        return self._listed[: end - first]

    def _samples_from(self, block: int) -> BlockSamples:
        cuts = self._cuts[block : block + self._blocks_at_once + 1]
        starts = self._group_starts[cuts]
        count = max(int(starts.searchsorted(starts[0] + _PLANNED_SAMPLES, side="right")), 2)
        first, end = cuts[0], cuts[count - 1]
        sizes = np.diff(self._group_starts[first : end + 1])
        shifts = self._group_firsts[first:end] - self._group_starts[first:end]
        tickets = self._roster.tickets(
            np.arange(starts[0], starts[count - 1]) + shifts.repeat(sizes)
        )
        ids, keys = self._roster.ids(tickets), self._roster.keys(tickets)
        return BlockSamples(ids, keys, np.diff(starts[:count]).tolist())


def shuffled_groups(epoch: Epoch, groups: RowGroups) -> tuple[Array, Array, Array]:
    """The groups in the epoch's order, the samples in each, and those before each."""
    total = len(groups.costs)
    drawn = shuffled(epoch, np.arange(total), total, "groups", int(groups.bounds[-1]))
    sizes = np.diff(groups.bounds)[drawn]
    return drawn, sizes, sizes.cumsum() - sizes


def _cut_into_blocks(costs: Array, block_bytes: int) -> Array:
    """The first group of each block, then the number of groups."""
    spent, cuts = np.append(0, costs.cumsum()), [0]
    while cuts[-1] < len(costs):
        cuts.append(int(spent.searchsorted(spent[cuts[-1]] + block_bytes, side="right")) - 1)
    return np.array(cuts)


def _plan_rounds(sizes: Array, width: int) -> tuple[Record, Array, Array]:
    """The `blocks`, `round_starts` and `live` of a window that is `width` blocks wide."""
    count = len(sizes)
    # The window starts and ends half full, lest a block be drawn far faster than the rest.
    lead = 0 if width == count else width // 2
    rounds = np.arange(count - width + 2 * lead + 1)
    enters = np.maximum(np.arange(count) + lead - width + 1, 0)
    leaves = np.minimum(np.arange(count) + lead, rounds[-1])
    lives = leaves - enters + 1
    blocks = Record(_BLOCK, count + 1)  # The last one only says where the groups end.
    blocks["size"][:-1], blocks["enters"][:-1], blocks["life"][:-1] = sizes, enters, lives

    lengths = np.zeros(len(rounds) + width, np.int64)
    for age in range(width):
        np.add.at(lengths, enters + age, (sizes + lives - 1 - age) // lives * (age < lives))
    live = np.stack([leaves.searchsorted(rounds), enters.searchsorted(rounds, side="right")], 1)
    return blocks, np.append(0, lengths[: len(rounds)].cumsum()), live


@Kernel
def _find_samples(
    window_at: int,
    positions: Int64s,
    count: int,
    numbers: Int64s,
    block_of: Int64s,
    in_block: Int64s,
    shares: Int64s,
) -> None:
    """`numbers` gets the roster's. `shares` is scratch, one longer than the width."""
    window = record(window_at, _WINDOW)
    round_starts, live = pointer(window.round_starts, np.int64), pointer(window.live, np.int64)
    starts, firsts = pointer(window.group_starts, np.int64), pointer(window.group_firsts, np.int64)
    now, first = 0, 0
    while first < count:
        # Find the positions of one round, and shuffle them. `in_block` holds them meanwhile.
        while round_starts[now + 1] <= positions[first]:
            now += 1
        end = first
        while end < count and positions[end] < round_starts[now + 1]:
            in_block[end] = positions[end] - round_starts[now]
            end += 1
        if window.shuffle:
            length = round_starts[now + 1] - round_starts[now]
            key = np.int64(draw(window.key, ~now))
            call(window.shuffle, (address_of(in_block) + 8 * first, end - first, length, key))

        # Before the shuffle, the round is one share of each block after the other.
        oldest, width = live[2 * now], live[2 * now + 1] - live[2 * now]
        shares[0], most_groups = 0, 0
        for k in range(width):
            block = nth_record(window.blocks, _BLOCK, oldest + k)
            rounds_left = block.enters + block.life - 1 - now
            shares[k + 1] = shares[k] + (block.size + rounds_left) // block.life
            groups = (
                nth_record(window.blocks, _BLOCK, oldest + k + 1).first_group - block.first_group
            )
            most_groups = max(most_groups, groups)

        # Until the last loop, `numbers` has a group, and `in_block` counts from the first block.
        for i in range(first, end):
            k = 0
            for other in range(1, width):
                k += in_block[i] >= shares[other]
            block = nth_record(window.blocks, _BLOCK, oldest + k)
            # Each `life` neighbouring samples are dealt over the rounds, from a random one on.
            index = (in_block[i] - shares[k]) * block.life
            start, dealt = starts[block.first_group], min(block.life, block.size - index)
            chance = np.int64(draw(window.key, start + index) >> np.uint64(32))
            turn = now - block.enters + (chance * dealt >> 32)
            index += turn - dealt * (turn >= dealt)
            numbers[i], block_of[i], in_block[i] = block.first_group, oldest + k, start + index

        # A binary search for the group that holds each, a bit at a time and with no branches.
        bit, last = 0, nth_record(window.blocks, _BLOCK, oldest + width).first_group
        while 1 << bit < most_groups:
            bit += 1
        while bit:
            bit -= 1
            for i in range(first, end):
                is_later = starts[min(numbers[i] + (1 << bit), last)] <= in_block[i]
                numbers[i] += np.int64(is_later) << bit

        for i in range(first, end):
            group, place = numbers[i], in_block[i]
            numbers[i] = firsts[group] + place - starts[group]
            in_block[i] = place - starts[nth_record(window.blocks, _BLOCK, block_of[i]).first_group]
        first = end
