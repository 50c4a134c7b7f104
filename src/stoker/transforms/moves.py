"""Draws each sample's crops and flips, for the fused kernel on any device."""

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.hashing import draw
from stoker.native.memory import Int32s, Int64s, UInt64s
from stoker.native.program import Meter, Program
from stoker.transforms.fusion import Fusion, Move, MoveKind

_MOVE_WORDS = len(Move._fields)
_FLIP = int(MoveKind.FLIP)


class Moves:
    def __init__(self, fusion: Fusion) -> None:
        self._table = np.array(fusion.moves, np.int64)
        self._rank = len(fusion.axes)

    def add_to(self, program: Program, keys: Array, count: int) -> Array:
        """Queue the draws. The int32 result holds (start, step) by sample and source axis.

        Output index `n` reads the source at `start + step * n`, which may lie in the padding.
        """
        walks = np.empty((count, self._rank, 2), np.int32)
        arguments = (walks, self._rank, keys, count, self._table, len(self._table))
        program.add(Meter.TRANSFORM, draw_moves, *arguments)
        return walks


@Kernel
def draw_moves(
    walks: Int32s, rank: int, keys: UInt64s, count: int, moves: Int64s, move_count: int
) -> None:
    for at in range(count * rank):
        walks[2 * at], walks[2 * at + 1] = 0, 1
    for m in range(0, move_count * _MOVE_WORDS, _MOVE_WORDS):
        kind, axis, amount, odds = moves[m], moves[m + 1], moves[m + 2], moves[m + 3]
        for i in range(count):
            chance = np.int64(draw(keys[i], moves[m + 4]) >> np.uint64(32))
            start = 2 * (i * rank + axis)
            step = walks[start + 1]
            if kind == _FLIP:
                flipped = np.int64(chance < odds)
                walks[start] += flipped * step * (amount - 1)
                walks[start + 1] = step - 2 * step * flipped
            else:
                walks[start] += step * (amount + ((chance * odds) >> 32))
