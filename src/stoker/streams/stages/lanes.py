"""Vectorised reductions whose order of operations is fixed.

Left to the compiler, the order follows the processor's vector width, and the machine that serves
a model would round differently from the one that trained it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.native.memory import intrinsic

LANES = 16

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT = ir.IntType(32)

_Combine = Callable[[Any, Any], Any]


@intrinsic
def lane_sums(typing: Any, values: Any, blocks: Any, shift: Any) -> Any:
    """The sums of d and of d * d, where d = value - shift, over `blocks` * LANES float64s."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifts = in_every_lane(builder, args[2], LANES)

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
    vectors = builder.bitcast(values, _VECTOR.as_pointer())
    totals = [cgutils.alloca_once_value(builder, _VECTOR([start] * LANES)) for start in starts]
    with cgutils.for_range(builder, blocks) as loop:
        vector = builder.load(builder.gep(vectors, [loop.index]), align=8)
        for total, combine, term in zip(totals, combines, terms(vector), strict=True):
            builder.store(combine(builder.load(total), term), total)
    pairs = zip(totals, combines, strict=True)
    return [_fold(builder, builder.load(total), combine) for total, combine in pairs]


def _fold(builder: Any, vector: Any, combine: _Combine) -> Any:
    while (half := vector.type.count // 2) > 0:
        low, high = (_select_lanes(builder, vector, range(n, n + half)) for n in (0, half))
        vector = combine(low, high)
    return builder.extract_element(vector, _INT(0))


def in_every_lane(builder: Any, value: Any, lanes: int) -> Any:
    vector = builder.insert_element(_VECTOR(ir.Undefined), value, _INT(0))
    return _select_lanes(builder, vector, [0] * lanes)


def _select_lanes(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(list(lanes)))
