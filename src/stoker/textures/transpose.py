"""The vector step of packing: a block of positions by quads, turned over in registers."""

from typing import Any

from llvmlite import ir
from numba import types

from stoker.native.memory import WORD, intrinsic

_TEXEL = ir.IntType(32)


def block_mover(positions: int, quads: int, to_tiles: bool) -> Any:
    """A copy between the tensor and the tiles, of one square block or of two side by side."""

    @intrinsic
    def move_block(typing: Any, tensor: Any, step: Any, stack: Any, offsets: Any) -> Any:
        """Positions lie `step` bytes apart. `offsets` points at each quad's texel in `stack`."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            tensor, step, stack, offsets = args
            places = [builder.add(tensor, builder.mul(step, WORD(x))) for x in range(positions)]
            table = builder.inttoptr(offsets, WORD.as_pointer())
            texels = [builder.load(builder.gep(table, [WORD(quad)])) for quad in range(quads)]
            runs = [builder.add(stack, builder.mul(texel, WORD(4))) for texel in texels]
            (_scatter if to_tiles else _gather)(builder, places, runs)

        return types.void(*[types.int64] * 4), generate

    return move_block


def _scatter(builder: Any, places: list[Any], runs: list[Any]) -> None:
    quads = len(runs)
    rows = [_load(builder, place, quads) for place in places]
    if len(rows) > quads:
        pairs = zip(rows[:quads], rows[quads:], strict=True)
        rows = [_shuffle(builder, left, right, range(2 * quads)) for left, right in pairs]
    for run, values in zip(runs, _turn(builder, rows), strict=True):
        _store(builder, run, values)


def _gather(builder: Any, places: list[Any], runs: list[Any]) -> None:
    quads = len(runs)
    rows = _turn(builder, [_load(builder, run, len(places)) for run in runs])
    for index, place in enumerate(places):
        square, row = divmod(index, quads)
        lanes = range(quads * square, quads * (square + 1))
        _store(builder, place, _shuffle(builder, rows[row], rows[row], lanes))


def _turn(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose each square, by swapping one bit of the row and lane numbers at a time."""
    rows, length = list(rows), rows[0].type.count
    for bit in (1 << power for power in range(len(rows).bit_length() - 1)):
        upper = [length + lane - bit if lane & bit else lane for lane in range(length)]
        lower = [lane + bit for lane in upper]
        for row in (row for row in range(len(rows)) if not row & bit):
            pair = rows[row], rows[row + bit]
            rows[row], rows[row + bit] = (_shuffle(builder, *pair, to) for to in (upper, lower))
    return rows


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_TEXEL, len(lanes))(list(lanes)))


def _load(builder: Any, address: Any, texels: int) -> Any:
    vector = ir.VectorType(_TEXEL, texels)
    return builder.load(builder.inttoptr(address, vector.as_pointer()), align=1)


def _store(builder: Any, address: Any, values: Any) -> None:
    builder.store(values, builder.inttoptr(address, values.type.as_pointer()), align=1)
