"""Rescaled float64s written as float32, a vector at a time.

The compiler's own loops suit long runs, and leave much of a short window to scalar code.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.native.compile import inline_helper
from stoker.native.memory import WORD, Float32s, Float64s, address_of, intrinsic
from stoker.native.simd import emit

_LINE = 16  # The float32s in a cache line.
_HALF_LINE = _LINE // 2


@inline_helper
def write_rescaled(
    x: Float64s, y: Float32s, count: int, centre: float, factor: float, bypass_cache: bool
) -> None:
    """y = (x - centre) * factor. If `bypass_cache`, `finish_stores` must follow."""
    if bypass_cache and count % _LINE == 0 and address_of(y) % (4 * _LINE) == 0:
        _write_vectors(x, y, count // _LINE, centre, factor, _LINE)
    else:
        _write_vectors(x, y, count // _HALF_LINE, centre, factor, _HALF_LINE)
        for column in range(count - count % _HALF_LINE, count):
            y[column] = (x[column] - centre) * factor


@intrinsic
def finish_stores(typing: Any) -> Any:
    """Let other threads see the stores that bypassed the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def _write_vectors(
    typing: Any, x: Any, y: Any, vectors: Any, centre: Any, factor: Any, lanes: Any
) -> Any:
    """Vectors of a whole cache line bypass the cache, which saves fetching the old line."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    size = lanes.literal_value
    narrow = emit.vector_type("f4", size)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        centres, factors = (emit.splat(builder, value, size) for value in args[3:5])
        with cgutils.for_range(builder, args[2]) as loop:
            first = builder.mul(loop.index, WORD(size))
            vector = emit.load(builder, builder.gep(args[0], [first]), "f8", size)
            result = builder.fptrunc(builder.fmul(builder.fsub(vector, centres), factors), narrow)
            store = emit.store(builder, builder.gep(args[1], [first]), result)
            if size == _LINE:
                store.align = 4 * _LINE
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(x, y, types.int64, types.float64, types.float64, lanes), generate
