"""The vector step of packing: a block of positions by quads, turned over in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.native.memory import WORD, intrinsic

POSITIONS = 8
QUADS = 4

_TEXEL = ir.IntType(32)
_GROUPS = POSITIONS // QUADS


@intrinsic
def move_block(typing: Any, tensor: Any, step: Any, tiles: Any, to_tiles: Any) -> Any:
    """Copy between positions that lie `step` bytes apart and a run in each of four `tiles`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        positions = [builder.add(args[0], builder.mul(args[1], WORD(i))) for i in range(POSITIONS)]
        runs = cgutils.unpack_tuple(builder, args[2])
        if to_tiles.literal_value:
            _scatter(builder, positions, runs)
        else:
            _gather(builder, positions, runs)

    return types.void(types.int64, types.int64, tiles, to_tiles), generate


def _scatter(builder: Any, positions: list[Any], runs: list[Any]) -> None:
    rows = []
    for row in range(QUADS):
        parts = [builder.load(_vector(builder, p, QUADS), align=1) for p in positions[row::QUADS]]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [_shuffle(builder, *parts[i : i + 2], both) for i in range(0, len(parts), 2)]
        rows.append(parts[0])
    for run, values in zip(runs, _turn(builder, rows), strict=True):
        builder.store(values, _vector(builder, run, POSITIONS), align=1)


def _gather(builder: Any, positions: list[Any], runs: list[Any]) -> None:
    rows = _turn(builder, [builder.load(_vector(builder, r, POSITIONS), align=1) for r in runs])
    for index, position in enumerate(positions):
        group, row = divmod(index, QUADS)
        values = _shuffle(builder, rows[row], rows[row], range(QUADS * group, QUADS * (group + 1)))
        builder.store(values, _vector(builder, position, QUADS), align=1)


def _turn(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose each 4x4 square of four vectors, by shuffles that stay within 128 bits."""

    def mix(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
        first = [i if i < QUADS else i - QUADS + POSITIONS for i in pattern]
        lanes = [QUADS * group + lane for group in range(_GROUPS) for lane in first]
        return _shuffle(builder, left, right, lanes)

    a, b, c, d = rows
    halves = [(mix(a, b, half), mix(c, d, half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(ab, cd, pair) for ab, cd in halves for pair in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_TEXEL, len(lanes))(list(lanes)))


def _vector(builder: Any, address: Any, texels: int) -> Any:
    return builder.inttoptr(address, ir.VectorType(_TEXEL, texels).as_pointer())
