"""The draws that decide whether a transform touches a sample."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper
from stoker.native.hashing import draw, draws


class Probability(NamedTuple):
    """Lets a sample through with probability `odds` / 2**32."""

    odds: int
    salt: int

    @classmethod
    def of(cls, probability: float, salt: int) -> "Probability":
        return cls(round(probability * 2**32), salt)

    def chooses(self, keys: Array) -> Array:
        return draws(keys, self.salt) >> 32 < self.odds


@helper
def is_chosen(key: Any, conditions: Any, count: int) -> bool:
    """`conditions` is a table of `Probability`s as int64."""
    passes = True
    for at in range(0, 2 * count, 2):
        passes &= np.int64(draw(key, conditions[at + 1]) >> np.uint64(32)) < conditions[at]
    return passes


def c_condition(conditions: Sequence[Probability]) -> str:
    """The same test in C, of a variable `key`."""
    return " && ".join(f"CHANCE({salt % 2**64:#x}u) < {odds}" for odds, salt in conditions) or "1"
