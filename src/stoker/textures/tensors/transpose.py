"""The vector step of packing: a block of positions by quads, transposed in registers."""

from typing import Any

from numba import types

from stoker.native.memory import WORD, intrinsic
from stoker.native.simd import emit

_TEXEL = "u4"


def block_mover(positions: int, quads: int, to_tiles: bool) -> Any:
    """An intrinsic that copies `positions` by `quads` texels between the tensor and the tiles.

    The block is square, or two squares side by side.
    """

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
    rows = [emit.load(builder, place, _TEXEL, quads) for place in places]
    if len(rows) > quads:
        pairs = zip(rows[:quads], rows[quads:], strict=True)
        rows = [emit.shuffle(builder, left, right, range(2 * quads)) for left, right in pairs]
    for run, values in zip(runs, emit.transpose(builder, rows), strict=True):
        emit.store(builder, run, values)


def _gather(builder: Any, places: list[Any], runs: list[Any]) -> None:
    quads = len(runs)
    rows = emit.transpose(builder, [emit.load(builder, run, _TEXEL, len(places)) for run in runs])
    for index, place in enumerate(places):
        square, row = divmod(index, quads)
        lanes = range(quads * square, quads * (square + 1))
        emit.store(builder, place, emit.pick(builder, rows[row], lanes))
