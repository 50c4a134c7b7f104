"""Draws in which each sample comes the floor or the ceiling of its expected count.

Stored checkpoints replay these functions: their results must never change. They use integers, and
floats only one rounded operation at a time, so they are the same on every machine.
"""

from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, inline_helper
from stoker.native.hashing import draw, draws, make_key, permute
from stoker.native.memory import Float64s, Int32s, Int64s, address_of, stack_words
from stoker.sources.model.drawn import Counted, Drawn, Listed, Repeated

# Kernels list ids as int32, and a larger draw would leave too few bits for parts of a count.
MOST_SAMPLES, MOST_DRAWN = (1 << 31) - 1, 1 << 40
# An even draw of less than this part of the samples does not look at the others.
SPARSE_SHARE = 16

_BLOCK = 64  # So many neighbours are drawn from together, in one of `_ORDERS` random orders.
_ORDERS = 256
_TOTAL_BITS = 62
_SPARE_SLOTS = 2  # `_put` writes so many whatever the count.


class Expected(NamedTuple):
    """Each sample's expected count times `2**bits`. They sum to just `size` counts."""

    counts: Array  # Filled out with zeros to whole blocks.
    block_sums: Array
    bits: int
    size: int

    @classmethod
    def of(cls, weights: Array, size: int) -> "Expected":
        """`weights` are finite, none is negative, and one is not zero."""
        blocks, largest = -(-len(weights) // _BLOCK), int(weights.argmax())
        bits = _TOTAL_BITS - size.bit_length()
        counts, sums = np.zeros(blocks * _BLOCK, np.int64), np.empty(blocks, np.int64)
        shares = counts.view(np.float64)
        np.divide(weights, float(weights[largest]), out=shares[: len(weights)], dtype=np.float64)
        _scale.without_gil(shares, counts, sums, blocks, size << bits)
        lost_in_rounding = (size << bits) - int(sums.sum())
        counts[largest] += lost_in_rounding
        sums[largest // _BLOCK] += lost_in_rounding
        return cls(counts, sums, bits, size)


def draw_weighted(expected: Expected, count: int, key: int) -> Drawn:
    """Lay the expected counts end to end, and take the sample under each whole number.

    The blocks, and the samples in each, are laid in a random order, from a random start.
    """
    sums, unit = expected.block_sums, 1 << expected.bits
    order = permute(np.arange(len(sums)), len(sums), make_key(key, "blocks"))
    laid, starts = sums[order], np.empty_like(sums)
    starts[order] = (laid.cumsum() - laid + make_key(key, "start") % unit) % unit
    numbers = np.arange(_ORDERS * _BLOCK, dtype=np.uint64).reshape(_ORDERS, _BLOCK)
    orders = draws(numbers, make_key(key, "orders")).argsort(kind="stable")
    result = _Result(count, expected.size)
    blocks = (expected.counts, sums, starts, len(sums), expected.bits)
    _draw_blocks.without_gil(*blocks, orders, key, count, *result.targets)
    return result.finish()


def draw_evenly(count: int, size: int, key: int) -> Drawn:
    if size % count == 0:
        return Repeated(size // count)
    if size < count // SPARSE_SHARE:
        return Listed(np.sort(permute(np.arange(size), count, key)))
    return _draw_from_classes(0, np.array([count]), np.array([size]), key)


def draw_balanced(codes: Array, members: Array, size: int, key: int) -> Drawn:
    """`codes` has each sample's class as an int32, and `members` the size of each class."""
    classes = draw_evenly(len(members), size, make_key(key, "classes"))
    sizes = np.diff(classes.slots_before(np.arange(len(members) + 1)))
    return _draw_from_classes(codes, members, sizes, key)


def _draw_from_classes(codes: Array | int, members: Array, sizes: Array, key: int) -> Drawn:
    count = int(members.sum())
    result, (each, extra) = _Result(count, int(sizes.sum())), np.divmod(sizes, members)
    _select.without_gil(codes, count, each, extra, members.copy(), key, *result.targets)
    return result.finish()


class _Result:
    """Where a kernel puts a draw: the id in each slot, or each sample's count if that is less."""

    def __init__(self, count: int, size: int) -> None:
        self._lists = size <= 2 * count
        if self._lists:
            self._values = np.empty(size + _SPARE_SLOTS, np.int32)
        else:
            self._values = np.zeros(count + 1, np.int64)
        self.targets = (self._values, 0) if self._lists else (0, self._values[1:])

    def finish(self) -> Drawn:
        if self._lists:
            return Listed(self._values[:-_SPARE_SLOTS])
        return Counted(self._values.cumsum(out=self._values))


@inline_helper
def _put(ids: Any, counts: Any, slot: int, sample: int, times: int) -> int:
    """Returns the next free slot."""
    if address_of(counts):
        counts[sample] = times
    else:
        # A branch on small random counts would mostly be guessed wrong.
        ids[slot] = ids[slot + 1] = sample
        if times > _SPARE_SLOTS:
            for k in range(_SPARE_SLOTS, times):
                ids[slot + k] = sample
    return slot + times


@Kernel
def _scale(shares: Float64s, counts: Int64s, sums: Int64s, blocks: int, total: int) -> None:
    """Round `shares` to `counts` that sum to about `total`. The two may be the same memory."""
    whole, lost = 0.0, 0.0
    for block in range(blocks):
        part = 0.0
        for i in range(block * _BLOCK, (block + 1) * _BLOCK):
            part += shares[i]
        # Kahan's sum, which carries each rounding error on to the next step.
        before, part = whole, part - lost
        whole += part
        lost = (whole - before) - part
    factor = total / whole
    for block in range(blocks):
        summed = 0
        for i in range(block * _BLOCK, (block + 1) * _BLOCK):
            counts[i] = np.int64(shares[i] * factor + 0.5)
            summed += counts[i]
        sums[block] = summed


@Kernel
def _draw_blocks(
    expected: Int64s,
    sums: Int64s,
    starts: Int64s,
    blocks: int,
    bits: int,
    orders: Int64s,
    key: int,
    count: int,
    ids: Int32s,
    counts: Int64s,
) -> None:
    slot, times = 0, stack_words(_BLOCK)
    for block in range(blocks):
        reached, first = starts[block], block * _BLOCK
        if not (reached + sums[block]) >> bits:
            continue
        chance = np.int64(draw(key, block) >> np.uint64(1))
        order, flipped = chance // _BLOCK % _ORDERS * _BLOCK, chance % _BLOCK
        for k in range(_BLOCK):
            i, before = orders[order + k] ^ flipped, reached >> bits
            reached += expected[first + i]
            times[i] = (reached >> bits) - before
        for i in range(min(_BLOCK, count - first)):
            slot = _put(ids, counts, slot, first + i, times[i])


@Kernel
def _select(
    codes: Int32s,
    count: int,
    each: Int64s,
    extra: Int64s,
    left: Int64s,
    key: int,
    ids: Int32s,
    counts: Int64s,
) -> None:
    """By class: every sample comes `each` times, and `extra` of those `left` come once more."""
    slot = 0
    for i in range(count):
        code = codes[i] if address_of(codes) else 0
        chance = np.int64(draw(key, i) >> np.uint64(32))
        is_chosen = chance * left[code] >> 32 < extra[code]
        extra[code] -= is_chosen
        left[code] -= 1
        slot = _put(ids, counts, slot, i, each[code] + is_chosen)
