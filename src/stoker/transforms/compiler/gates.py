"""The draws that decide whether a transform touches a sample."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper
from stoker.native.hashing import draw, draws


class Gate(NamedTuple):
    """Lets a sample through with probability `odds` / 2**32."""

    odds: int
    salt: int

    @classmethod
    def of(cls, probability: float, salt: int) -> "Gate":
        return cls(round(probability * 2**32), salt)

    def passed_by(self, keys: Array) -> Array:
        return draws(keys, self.salt) >> 32 < self.odds


@helper
def passes_gates(key: Any, gates: Any, count: int) -> bool:
    """`gates` is a table of `Gate`s as int64."""
    passes = True
    for at in range(0, 2 * count, 2):
        passes &= np.int64(draw(key, gates[at + 1]) >> np.uint64(32)) < gates[at]
    return passes


def c_condition(gates: Sequence[Gate]) -> str:
    """The same test in C, of a variable `key`."""
    return " && ".join(f"CHANCE({salt % 2**64:#x}u) < {odds}" for odds, salt in gates) or "1"
