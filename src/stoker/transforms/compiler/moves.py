"""Draws a sample's crops and flips. `fused.cl` has the twin for devices."""

from typing import Any

import numpy as np

from stoker.native.compile import helper
from stoker.native.hashing import draw
from stoker.transforms.compiler.fusion import Move, MoveKind

_MOVE_WORDS = len(Move._fields)
_FLIP = int(MoveKind.FLIP)


@helper
def draw_walks(walks: Any, rank: int, key: Any, moves: Any, move_count: int) -> None:
    """Set a (start, step) pair for each of `rank` axes, from a table of `Move`s as int64.

    Output index `n` reads the source at `start + step * n`, which may lie in the padding.
    """
    for axis in range(rank):
        walks[2 * axis], walks[2 * axis + 1] = 0, 1
    for m in range(0, move_count * _MOVE_WORDS, _MOVE_WORDS):
        kind, start, amount, odds = moves[m], 2 * moves[m + 1], moves[m + 2], moves[m + 3]
        chance = np.int64(draw(key, moves[m + 4]) >> np.uint64(32))
        step = walks[start + 1]
        if kind == _FLIP:
            flipped = np.int64(chance < odds)
            walks[start] += flipped * step * (amount - 1)
            walks[start + 1] = step - 2 * step * flipped
        else:
            walks[start] += step * (amount + ((chance * odds) >> 32))
