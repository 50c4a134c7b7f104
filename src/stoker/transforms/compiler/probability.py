"""The draws that decide whether a transform touches a sample."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper
from stoker.native.hashing import draw, draws
from stoker.native.memory import nth_record
from stoker.native.records import struct


class Probability(NamedTuple):
    """A random choice of samples: each is chosen with probability `odds` / 2**32."""

    odds: int
    salt: int

    @classmethod
    def of(cls, probability: float, salt: int) -> "Probability":
        return cls(round(probability * 2**32), salt)

    def chooses(self, keys: Array) -> Array:
        return draws(keys, self.salt) >> 32 < self.odds


PROBABILITY = struct(*Probability._fields)


@helper
def is_chosen(key: Any, conditions: int, count: int) -> bool:
    """Whether all of the PROBABILITY records at `conditions` choose the sample with this key."""
    chosen = True
    for number in range(count):
        condition = nth_record(conditions, PROBABILITY, number)
        chosen &= np.int64(draw(key, condition.salt) >> np.uint64(32)) < condition.odds
    return chosen


def c_condition(conditions: Sequence[Probability]) -> str:
    """`is_chosen` as an expression in C, of a variable `key`."""
    return " && ".join(f"CHANCE({salt % 2**64:#x}u) < {odds}" for odds, salt in conditions) or "1"
