"""Draws a sample's crops and flips. `fused.cl` has the twin for devices."""

from typing import Any

import numpy as np

from stoker.native.compile import helper
from stoker.native.hashing import draw
from stoker.native.memory import nth_record
from stoker.native.records import struct
from stoker.transforms.compiler.fusion import Move, MoveKind

MOVE = struct(*Move._fields)
_FLIP = int(MoveKind.FLIP)


@helper
def draw_moves(starts: Any, steps: Any, rank: int, key: Any, moves: int, move_count: int) -> None:
    """Set a start and a step for each of `rank` loops, from the MOVE records at `moves`.

    Output index `n` reads the source at `start + step * n`, which may lie in the padding.
    """
    for axis in range(rank):
        starts[axis], steps[axis] = 0, 1
    for number in range(move_count):
        move = nth_record(moves, MOVE, number)
        axis, amount, odds = move.axis, move.amount, move.odds
        chance = np.int64(draw(key, move.salt) >> np.uint64(32))
        step = steps[axis]
        if move.kind == _FLIP:
            flipped = np.int64(chance < odds)
            starts[axis] += flipped * step * (amount - 1)
            steps[axis] = step - 2 * step * flipped
        else:
            starts[axis] += step * (amount + ((chance * odds) >> 32))
