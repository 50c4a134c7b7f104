"""Sorts the samples of a few pools into batches of like size.

Each step has a random level, the same on all ranks. In each pool, a rank gives its smallest samples
to the step of the lowest level, and so on up. A small pool has too few large samples to fill a
batch with their like, so the top steps of all these pools and ranks then share theirs.
"""

import numpy as np

from stoker.fields import Array
from stoker.native.hashing import draws, make_key, permute

# So that batches get other members each epoch, a size counts as up to this part of itself larger,
JITTER_SHARE = 16
# but never so much that it passes more than this many batches of others.
JITTER_BATCHES = 2
# Shared steps decode chunks again. So there are no more of them than bring the padding down to
# this part of the data, or else to the least there can be and this part of the batches more.
AMPLE_PADDING_SHARE = 8
EXCESS_PADDING_SHARE = 32
# A step lasts as long as its largest batch. All steps may last this part longer than they must.
EXCESS_WAIT_SHARE = 16


def size_order(sizes: Array, batch_size: int, key: int | None) -> Array:
    """The samples from the smallest up: with a `key`, roughly so, and equal ones at random."""
    if key is None:
        return sizes.argsort(kind="stable")
    count = len(sizes)
    order = permute(np.arange(count), count, make_key(key, "ties"))
    order = order[sizes[order].argsort(kind="stable")]
    rising = sizes[order].astype(np.float64)
    passed = np.minimum(rising.searchsorted(rising) + JITTER_BATCHES * batch_size, count - 1)
    reach = np.minimum(rising[passed] - rising, rising / JITTER_SHARE)
    chance = draws(np.arange(count, dtype=np.uint64), make_key(key, "jitter")) >> np.uint64(32)
    jittered: Array = order[(rising + reach * (chance / 2**32)).argsort(kind="stable")]
    return jittered


class Batching:
    """Puts each sample into a batch, numbered by rank and then by step.

    `lengths` has the samples in each batch, by rank and step, and `pools` and `levels` have an
    entry for each step. Samples are numbered batch by batch, and `order` sorts them by size.
    """

    def __init__(self, lengths: Array, pools: Array, levels: Array, order: Array) -> None:
        self._ranks, self._steps = lengths.shape
        self._lengths, self._levels, self._order = lengths.ravel(), levels, order
        ranks, rising = np.arange(self._ranks)[:, np.newaxis], np.lexsort((levels, pools))
        owners = (ranks * self._steps + pools - pools[0]).ravel().repeat(self._lengths)
        # From here on, samples go by their place in `order`.
        self._own = np.empty_like(order)
        batches = (ranks * self._steps + rising).ravel()
        self._own[owners[order].argsort(kind="stable")] = batches.repeat(self._lengths[batches])
        self._depths = np.empty_like(rising)  # How many steps of its pool are above each.
        self._depths[rising] = pools.searchsorted(pools, side="right") - 1 - np.arange(self._steps)

    def unshared(self) -> Array:
        """The samples, batch after batch."""
        return self._listed(self._own)

    def all_shared(self) -> Array:
        return self._listed(self._sharing(self._steps))

    def shared_as_needed(self, sizes: Array) -> Array:
        rising = sizes[self._order].astype(np.float64)
        least, shortest = self._costs(self._sharing(self._steps), rising)
        data = rising.cumsum()[-1]  # `sum` may add in another order on another machine.
        enough = max(data + data / AMPLE_PADDING_SHARE, least + least / EXCESS_PADDING_SHARE)
        depth = 0
        while True:
            padded, duration = self._costs(batches := self._sharing(depth), rising)
            if padded <= enough and duration <= shortest + shortest / EXCESS_WAIT_SHARE:
                return self._listed(batches)
            depth += depth // 4 + 1

    def _sharing(self, depth: int) -> Array:
        """Each sample's batch, if so many top steps of each pool share their samples."""
        is_shared = self._depths < depth
        steps = np.lexsort((self._levels, -self._depths))
        steps = steps[is_shared[steps], np.newaxis]
        # The largest of a step must not always go to the same rank.
        ranks = (np.arange(self._ranks) + self._levels[steps]) % self._ranks
        batches, found = (ranks * self._steps + steps).ravel(), self._own.copy()
        found[is_shared[found % self._steps]] = batches.repeat(self._lengths[batches])
        return found

    def _costs(self, batches: Array, sizes: Array) -> tuple[float, float]:
        """The padded size of all the batches, and that of each step's largest."""
        largest = np.zeros(len(self._lengths))
        np.maximum.at(largest, batches, sizes)
        padded = (largest * self._lengths).reshape(self._ranks, self._steps)
        return padded.cumsum()[-1], padded.max(axis=0).cumsum()[-1]

    def _listed(self, batches: Array) -> Array:
        listed: Array = self._order[batches.argsort(kind="stable")]
        return listed
