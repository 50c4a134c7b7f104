"""Draws by weight, in which each sample comes the floor or the ceiling of its expected count.

The expected counts are laid end to end, and the sample under each whole number is taken. Blocks of
neighbours, and the samples in each, are laid in a random order, from a random start. An epoch needs
only the blocks' sums to begin.

Stored checkpoints replay this: its results must never change. It uses integers, and floats only one
rounded operation at a time, so they are the same on every machine.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.hashing import draw, draws, make_key, permute
from stoker.native.memory import Address, Float64s, Int64s, pointer, record, stack_words
from stoker.native.records import Record, struct
from stoker.sources.model.drawn import Drawn, Listed

# The neighbours in a block, and the orders from which each epoch picks one for each block.
BLOCK, ORDERS = 64, 256
_BOUNDS = BLOCK + 1
_TOTAL_BITS, _COUNT_BITS = 62, 31
_AT_ONCE = 1 << 16
# Finding one ticket's sample costs about as much as listing this many.
_LISTED_FOR_ONE = 16
_SHORT_LIST = 1 << 22

_DRAW = struct(
    "counts",
    "shifts",
    "bits",
    "blocks",
    "starts",  # How far beyond a whole number each block is laid.
    "first_tickets",  # Of each block, and then their number.
    "orders",
    "key",
)


class Expected(NamedTuple):
    """The samples' expected counts: `counts << shifts`, with `bits` bits after the point."""

    counts: Array  # As uint32, filled out with zeros to whole blocks.
    shifts: Array  # For each block.
    sums: Array
    bits: int
    size: int  # What they sum to. Rounding misses that by less than a half.

    @classmethod
    def of(cls, weights: Array, size: int) -> "Expected":
        """`weights` are finite, none is negative, and one is not zero."""
        blocks, bits = -(-len(weights) // BLOCK), _TOTAL_BITS - size.bit_length()
        counts = np.empty(blocks * BLOCK, np.uint32)
        shifts, sums = np.empty(blocks, np.uint8), np.empty(blocks, np.int64)
        largest, totals = float(weights.max()), np.empty(-(-len(weights) // _AT_ONCE))
        for first, shares in _shares(weights, largest):
            _add_up(shares, len(shares), totals[first // _AT_ONCE :])
        factor = np.array([(size << bits) / math.fsum(totals)])
        for first, shares in _shares(weights, largest):
            block = first // BLOCK
            _round(
                shares, len(shares) // BLOCK, factor, counts[first:], shifts[block:], sums[block:]
            )
        return cls(counts, shifts, sums, bits, size)

    def as_floats(self) -> Array:
        floats: Array = np.ldexp(
            self.counts, self.shifts.astype(np.int32).repeat(BLOCK) - self.bits
        )
        return floats


class Weighted(Drawn):
    """One draw. It works out the blocks that are asked for, until listing all is cheaper."""

    def __init__(self, expected: Expected, key: int) -> None:
        sums, bits, unit = expected.sums, expected.bits, 1 << expected.bits
        # The start leaves room for what rounding has added or lost, so that just `size` are drawn.
        excess = int(sums.sum()) - expected.size * unit
        start = max(-excess, 0) + make_key(key, "start") % (unit - abs(excess))
        order = permute(np.arange(len(sums)), len(sums), make_key(key, "blocks"))
        starts, first_tickets = np.empty_like(sums), np.zeros(len(sums) + 1, np.int64)
        _lay.without_gil(order, len(order), sums, bits, start, starts, first_tickets[1:])
        numbers = np.arange(ORDERS * BLOCK, dtype=np.uint64).reshape(ORDERS, BLOCK)
        self._record = Record(
            _DRAW,
            counts=expected.counts,
            shifts=expected.shifts,
            bits=bits,
            blocks=len(sums),
            starts=starts,
            first_tickets=first_tickets.cumsum(out=first_tickets),
            orders=draws(numbers, make_key(key, "orders")).argsort(kind="stable"),
            key=key,
        )
        self._size, self._asked = expected.size, 0
        self._may_list = expected.size <= max(2 * len(expected.counts), _SHORT_LIST)
        self._listed: Listed | None = None

    def ids(self, tickets: Array) -> Array:
        self._asked += len(tickets)
        if self._may_list and not self._listed and self._asked * _LISTED_FOR_ONE > self._size:
            ids = np.empty(self._size, np.int32)
            for first in range(0, len(ids), _AT_ONCE):
                piece = ids[first : first + _AT_ONCE]
                piece[:] = self._find(_find_ids, np.arange(first, first + len(piece)))
            self._listed = Listed(ids)
        return self._listed.ids(tickets) if self._listed else self._find(_find_ids, tickets)

    def tickets_before(self, ids: Array) -> Array:
        return self._find(_find_tickets, ids)

    def _find(self, kernel: Kernel, given: Array) -> Array:
        found = np.array(given, np.int64, order="C")
        kernel.without_gil(self._record, found, found.size)
        return found


def _shares(weights: Array, largest: float) -> Iterator[tuple[int, Array]]:
    """Pieces of whole blocks as float64, each with its first sample. None is above 1."""
    for first in range(0, len(weights), _AT_ONCE):
        piece = np.divide(weights[first : first + _AT_ONCE], largest, dtype=np.float64)
        yield first, np.pad(piece, (0, -len(piece) % BLOCK)) if len(piece) % BLOCK else piece


@Kernel
def _add_up(shares: Float64s, count: int, total: Float64s) -> None:
    """NumPy's `sum` may add in another order on another machine."""
    total[0] = 0.0
    for first in range(0, count, BLOCK):
        part = 0.0
        for i in range(first, first + BLOCK):
            part += shares[i]
        total[0] += part


@Kernel
def _round(
    shares: Float64s, blocks: int, factor: Float64s, counts: Address, shifts: Address, sums: Int64s
) -> None:
    exact = stack_words(BLOCK)
    for block in range(blocks):
        first, used, shift = block * BLOCK, 0, 0
        for i in range(BLOCK):
            exact[i] = np.int64(shares[first + i] * factor[0] + 0.5)
            used |= exact[i]
        while used >> shift >> _COUNT_BITS:
            shift += 1
        # Rounding the running sum, and not each count, keeps the errors from adding up.
        reached, given = 1 << shift >> 1, 0
        for i in range(BLOCK):
            reached += exact[i]
            pointer(counts, np.uint32)[first + i] = (reached >> shift) - given
            given = reached >> shift
        pointer(shifts, np.uint8)[block], sums[block] = shift, given << shift


@Kernel
def _lay(
    order: Int64s, blocks: int, sums: Int64s, bits: int, start: int, starts: Int64s, drawn: Int64s
) -> None:
    for k in range(blocks):
        block = order[k]
        starts[block], start = start, start + sums[block]
        drawn[block] = start >> bits
        start -= drawn[block] << bits


@helper
def _draw_block(of: Any, block: int, firsts: Any) -> None:
    """Write to `firsts` the first ticket of each of the block's samples, and then of the next."""
    counts, orders = pointer(of.counts, np.uint32), pointer(of.orders, np.int64)
    reached, bits = pointer(of.starts, np.int64)[block], of.bits
    shift = np.int64(pointer(of.shifts, np.uint8)[block])
    chance = np.int64(draw(of.key, block) >> np.uint64(1))
    order, flipped = chance // BLOCK % ORDERS * BLOCK, chance % BLOCK
    for k in range(BLOCK):
        i, before = orders[order + k] ^ flipped, reached >> bits
        reached += np.int64(counts[block * BLOCK + i]) << shift
        firsts[i + 1] = (reached >> bits) - before
    firsts[0] = ticket = pointer(of.first_tickets, np.int64)[block]
    for i in range(1, BLOCK + 1):
        ticket += firsts[i]
        firsts[i] = ticket


@helper
def _last_up_to(rising: Any, count: int, value: int) -> int:
    found = 0
    while count > 1:
        found += (count >> 1) * (rising[found + (count >> 1)] <= value)
        count -= count >> 1
    return found


@Kernel
def _find_ids(draw_at: int, values: Int64s, count: int) -> None:
    """Replace tickets by their ids."""
    of, firsts, block = record(draw_at, _DRAW), stack_words(_BOUNDS), 0
    first_tickets = pointer(of.first_tickets, np.int64)
    firsts[0] = firsts[BLOCK] = 0
    for k in range(count):
        ticket = values[k]
        if not firsts[0] <= ticket < firsts[BLOCK]:
            block = _last_up_to(first_tickets, of.blocks, ticket)
            _draw_block(of, block, firsts)
        values[k] = block * BLOCK + _last_up_to(firsts, BLOCK, ticket)


@Kernel
def _find_tickets(draw_at: int, values: Int64s, count: int) -> None:
    """Replace ids by the number of tickets before them."""
    of, firsts, block = record(draw_at, _DRAW), stack_words(_BOUNDS), -1
    for k in range(count):
        wanted = min(values[k] // BLOCK, of.blocks - 1)
        if wanted != block:
            block = wanted
            _draw_block(of, block, firsts)
        values[k] = firsts[values[k] - block * BLOCK]
