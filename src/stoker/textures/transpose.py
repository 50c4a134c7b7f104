"""The vector step of packing: a block of positions by four quads, turned over in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.native.memory import WORD, intrinsic

QUADS = 4

_TEXEL = ir.IntType(32)


@intrinsic
def move_block(typing: Any, tensor: Any, step: Any, tiles: Any, count: Any, to_tiles: Any) -> Any:
    """Copy between `count` positions, `step` bytes apart, and a run in each of four `tiles`.

    `count` is the constant 4 or 8, and `to_tiles` is a constant too.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        steps = [builder.mul(args[1], WORD(index)) for index in range(count.literal_value)]
        positions = [builder.add(args[0], offset) for offset in steps]
        move = _scatter if to_tiles.literal_value else _gather
        move(builder, positions, cgutils.unpack_tuple(builder, args[2]))

    return types.void(types.int64, types.int64, tiles, count, to_tiles), generate


def _scatter(builder: Any, positions: list[Any], runs: list[Any]) -> None:
    rows = [_load(builder, position, QUADS) for position in positions]
    if len(rows) > QUADS:
        pairs = zip(rows[:QUADS], rows[QUADS:], strict=True)
        rows = [_shuffle(builder, left, right, range(2 * QUADS)) for left, right in pairs]
    for run, values in zip(runs, _turn(builder, rows), strict=True):
        _store(builder, run, values)


def _gather(builder: Any, positions: list[Any], runs: list[Any]) -> None:
    rows = _turn(builder, [_load(builder, run, len(positions)) for run in runs])
    for index, position in enumerate(positions):
        square, row = divmod(index, QUADS)
        lanes = range(QUADS * square, QUADS * (square + 1))
        _store(builder, position, _shuffle(builder, rows[row], rows[row], lanes))


def _turn(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose each 4x4 square of four vectors, by shuffles that stay within 128 bits."""
    length = rows[0].type.count

    def mix(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
        first = [lane if lane < QUADS else lane - QUADS + length for lane in pattern]
        lanes = [start + lane for start in range(0, length, QUADS) for lane in first]
        return _shuffle(builder, left, right, lanes)

    a, b, c, d = rows
    halves = [(mix(a, b, half), mix(c, d, half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(ab, cd, pair) for ab, cd in halves for pair in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_TEXEL, len(lanes))(list(lanes)))


def _load(builder: Any, address: Any, texels: int) -> Any:
    vector = ir.VectorType(_TEXEL, texels)
    return builder.load(builder.inttoptr(address, vector.as_pointer()), align=1)


def _store(builder: Any, address: Any, values: Any) -> None:
    builder.store(values, builder.inttoptr(address, values.type.as_pointer()), align=1)
