"""Vectorised reductions whose order of operations is fixed.

Left to the compiler, the order follows the processor's vector width, and the machine that serves
a model would round differently from the one that trained it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from stoker.native.memory import WORD, intrinsic
from stoker.native.simd import emit

# Results depend on this number, so it does not follow the width of other vector code.
LANES = 16

_Combine = Callable[[Any, Any], Any]


@intrinsic
def lane_sums(typing: Any, values: Any, blocks: Any, shift: Any) -> Any:
    """The sums of d and of d * d, where d = value - shift, over `blocks` * LANES float64s."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifts = emit.splat(builder, args[2], LANES)

        def terms(vector: Any) -> list[Any]:
            difference = builder.fsub(vector, shifts)
            return [difference, builder.fmul(difference, difference)]

        sums = _reduce(builder, args[0], args[1], terms, [builder.fadd] * 2, [0.0, 0.0])
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.float64, 2)(values, types.int64, types.float64), generate


@intrinsic
def lane_extremes(typing: Any, values: Any, blocks: Any) -> Any:
    """The least and the greatest of `blocks` * LANES float64s, passing over NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def better(order: str) -> _Combine:
            return lambda best, new: builder.select(
                builder.fcmp_ordered(order, new, best), new, best
            )

        combines, starts = [better("<"), better(">")], [float("inf"), float("-inf")]
        extremes = _reduce(builder, args[0], args[1], lambda v: [v, v], combines, starts)
        return context.make_tuple(builder, signature.return_type, extremes)

    return types.UniTuple(types.float64, 2)(values, types.int64), generate


def _reduce(
    builder: Any,
    values: Any,
    blocks: Any,
    terms: Callable[[Any], Sequence[Any]],
    combines: Sequence[_Combine],
    starts: Sequence[float],
) -> list[Any]:
    kind = emit.vector_type("f8", LANES)
    totals = [cgutils.alloca_once_value(builder, kind([start] * LANES)) for start in starts]
    with cgutils.for_range(builder, blocks) as loop:
        first = builder.mul(loop.index, WORD(LANES))
        vector = emit.load(builder, builder.gep(values, [first]), "f8", LANES)
        for total, combine, term in zip(totals, combines, terms(vector), strict=True):
            builder.store(combine(builder.load(total), term), total)
    pairs = zip(totals, combines, strict=True)
    return [emit.fold(builder, builder.load(total), combine) for total, combine in pairs]
