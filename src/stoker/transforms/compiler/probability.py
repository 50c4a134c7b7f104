"""The draws that decide whether a transform touches a sample."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper
from stoker.native.hashing import draw, draws
from stoker.native.memory import nth_record
from stoker.native.records import struct


class Probability(NamedTuple):
    """A random choice of samples: those whose 32 random bits are from `floor` up to `odds`."""

    odds: int
    salt: int
    floor: int = 0

    @classmethod
    def of(cls, probability: float, salt: int) -> "Probability":
        return cls(round(probability * 2**32), salt)

    @classmethod
    def one_of(cls, weights: Array, salt: int) -> list["Probability"]:
        """One for each weight, of which exactly one chooses each sample."""
        sums = np.cumsum([0, *weights / weights.max()])
        bounds = [round(total / sums[-1] * 2**32) for total in sums]
        return [cls(odds, salt, floor) for floor, odds in itertools.pairwise(bounds)]

    def chooses(self, keys: Array) -> Array:
        bits = draws(keys, self.salt) >> 32
        return (self.floor <= bits) & (bits < self.odds)


PROBABILITY = struct(*Probability._fields)


@helper
def is_chosen(key: Any, conditions: int, count: int) -> bool:
    """Whether all of the PROBABILITY records at `conditions` choose the sample with this key."""
    chosen = True
    for number in range(count):
        condition = nth_record(conditions, PROBABILITY, number)
        bits = np.int64(draw(key, condition.salt) >> np.uint64(32))
        chosen &= condition.floor <= bits < condition.odds
    return chosen


def c_condition(conditions: Sequence[Probability]) -> str:
    """`is_chosen` as an expression in C, of a variable `key`."""
    tests = (
        f"(uint64_t)(CHANCE({salt % 2**64:#x}u) - {floor}) < {odds - floor}u"
        for odds, salt, floor in conditions
    )
    return " && ".join(tests) or "1"
