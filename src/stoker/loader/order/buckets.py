"""The order of a loader with `bucket_by`: batches of like size, at each step on all ranks."""

import numpy as np

from stoker.fields import Array
from stoker.loader.order import pools
from stoker.loader.order.batching import Batching, size_order
from stoker.loader.order.epoch import LOOP, Epoch, EpochConfig, epoch_key
from stoker.loader.order.row_groups import RowGroups
from stoker.loader.order.sampler import SampleIds, Sampler
from stoker.loader.order.window import BlockSamples, WindowBlock, WindowPlaces
from stoker.native.hashing import draws
from stoker.sources.model.ranges import ramps
from stoker.sources.model.view import View

# Pools of fewer steps share their large samples with other ranks, and with their neighbours,
SMALL_POOL_STEPS = 256
# as many as have this number of batches among them. They are then sorted as one stretch.
STRETCH_BATCHES = 512


class BucketSampler(Sampler):
    """Sorts each pool of steps by `sizes`, which has one for each id. For `phase`, see `Pools`."""

    def __init__(
        self,
        epoch: Epoch,
        config: EpochConfig,
        groups: RowGroups | None,
        total: int,
        undelivered: Array | None,
        view: View,
        *,
        sizes: Array,
        phase: int,
    ) -> None:
        super().__init__(epoch, config, groups, total, undelivered, view)
        self._sizes, self._phase = sizes, phase
        self._pools = pools.Pools(epoch, config, self._roster.groups, self.count, phase)
        count = len(self._pools.cuts) - 1
        batches = int(np.diff(self._pools.cuts).max()) * config.world_size
        is_small = batches < SMALL_POOL_STEPS * config.world_size
        self._shares = is_small and batches * config.batch_size <= pools.MOST_SORTED
        together = 1
        if self._shares and batches:
            wanted = min(STRETCH_BATCHES, pools.MOST_SORTED // config.batch_size // 2)
            together = max(wanted // batches, 1)
        self._stretches = pools.even_cuts(count, count // together)  # Each one's first pool.
        self._rank, self._starts = -1, np.zeros(0, np.int64)  # Where that rank's pools start.
        self._blocks: dict[int, WindowBlock] = {}

    def between(self, rank: int, first: int, end: int) -> SampleIds:
        return self.at(rank, np.arange(first, end))

    def at(self, rank: int, positions: Array) -> SampleIds:
        if rank != self._rank:
            self._rank, self._starts = rank, self._pools.positions(rank, self._pools.cuts)
            self._blocks.clear()
        pool_of = self._starts.searchsorted(positions, side="right") - 1
        in_pool, oldest, newest = positions - self._starts[pool_of], pool_of[0], pool_of[-1]
        for passed in [pool for pool in self._blocks if pool < oldest]:
            del self._blocks[passed]
        blocks = [self._block(pool) for pool in range(oldest, newest + 1)]
        ids, keys = np.empty_like(positions), np.empty(len(positions), np.uint64)
        for pool, (samples, _) in enumerate(blocks, oldest):
            ours = slice(*pool_of.searchsorted([pool, pool + 1]))
            ids[ours], keys[ours] = samples.ids[in_pool[ours]], samples.keys[in_pool[ours]]
        if not self._roster.groups:
            return SampleIds(ids, keys)
        has_next = self._starts[newest + 1] < self._starts[-1]
        upcoming = [self._block(newest + 1)] if has_next else []
        return SampleIds(ids, keys, WindowPlaces(blocks, pool_of, in_pool, int(oldest), upcoming))

    def strike_delivered(self, undelivered: Array, progress: int) -> None:
        config, ranks = self._config, np.arange(self._config.world_size)
        delivered = [config.delivered(self.count, rank, progress) for rank in ranks.tolist()]
        for stretch, step in enumerate(self._pools.cuts[self._stretches[:-1]]):
            wanted = delivered - self._pools.positions(ranks, step)
            if wanted.max() <= 0:
                break
            for team in [ranks] if self._shares else ranks[:, np.newaxis]:
                for rank, tickets in zip(team, self._sorted(stretch, team), strict=True):
                    undelivered[tickets[: max(wanted[rank], 0)]] = False

    def _block(self, pool: int) -> WindowBlock:
        if pool not in self._blocks:
            stretch = int(self._stretches.searchsorted(pool, side="right")) - 1
            first, end = self._stretches[stretch : stretch + 2].tolist()
            team = np.arange(self._config.world_size) if self._shares else np.array([self._rank])
            tickets = self._sorted(stretch, team)[self._rank if self._shares else 0]
            cuts = self._starts[first + 1 : end] - self._starts[first]
            for number, own in enumerate(np.split(tickets, cuts), first):
                samples = BlockSamples(self._roster.ids(own), self._roster.keys(own), [len(own)])
                self._blocks[number] = WindowBlock(samples, 0)
        return self._blocks[pool]

    def _sorted(self, stretch: int, ranks: Array) -> list[Array]:
        """The tickets that each of these ranks delivers in a stretch, in their order."""
        epoch, (first, end) = self._epoch, self._stretches[stretch : stretch + 2]
        cuts = self._pools.cuts[first : end + 1]
        steps = np.arange(cuts[0], cuts[-1] + 1)
        starts = self._pools.positions(ranks[:, np.newaxis], steps)
        counts = starts[:, -1] - starts[:, 0]
        positions = starts[:, 0].repeat(counts) + ramps(counts)
        tickets = self._roster.tickets(self._pools.numbers(ranks.repeat(counts), positions))
        sizes = self._sizes[self._roster.ids(tickets)]

        key = epoch_key(epoch, "buckets", self.count, stretch, int(ranks[0]))
        order = size_order(sizes, self._config.batch_size, key if epoch.shuffle else None)
        pool_of = np.arange(first, end).repeat(np.diff(cuts))
        batching = Batching(np.diff(starts), pool_of, self._levels(steps[:-1]), order)
        if not self._shares:
            listed = batching.unshared()
        else:
            listed = (
                batching.shared_as_needed(sizes) if self._roster.groups else batching.all_shared()
            )
        return np.split(tickets[listed], counts.cumsum()[:-1])

    def _levels(self, steps: Array) -> Array:
        levels = steps.copy()
        if self._epoch.shuffle:
            chance = draws(steps.astype(np.uint64), epoch_key(self._epoch, "levels", self.count))
            levels = (chance >> np.uint64(2)).astype(np.int64)
        if self._config.last == LOOP:  # A step that two epochs share gets the smallest of both.
            in_a_step = self._config.world_size * self._config.batch_size
            starts = steps * in_a_step - self._phase
            levels[(starts < 0) | (starts + in_a_step > self.count)] = -1
        return levels
