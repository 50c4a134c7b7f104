"""The vector steps of resampling: sum weighted values, then turn them into output values."""

import ast
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from stoker.native.memory import intrinsic
from stoker.native.numbers import convert
from stoker.native.simd import emit
from stoker.native.simd.vectors import LANES, VectorType


class Finish(NamedTuple):
    """How a blended value becomes an output value."""

    working: str
    rounds: bool
    arithmetic: str
    divisor: int
    scaled: bool
    target: str
    limits: tuple[float, float] | None  # To which it is clipped first.

    def literal(self) -> str:
        """The form in which a kernel hands it to `store_finished` at compile time."""
        return repr(tuple(self))


@intrinsic
def empty_sum(typing: Any, code: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Adding to a negative zero changes nothing, not even a zero's sign.
        zero = -0.0 if _is_float(code.literal_value) else 0
        return ir.Constant(emit.vector_type(code.literal_value, LANES), zero)

    return VectorType(code.literal_value)(code), generate


@intrinsic
def blend(typing: Any, total: Any, weight: Any, source: Any, code: Any) -> Any:
    """`total` plus the weight at one address times the `code` values at another.

    Integer sums take a single tap, and ignore its weight.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = code.literal_value
        values = convert(builder, emit.load(builder, args[2], stored, LANES), stored, total.code)
        if not _is_float(total.code):
            return values
        return emit.math(
            builder, "fmuladd", _load_splat(builder, args[1], total.code), values, args[0]
        )

    return total(total, types.int64, types.int64, code), generate


@intrinsic
def store_finished(
    typing: Any, finish: Any, target: Any, source: Any, shift: Any, scale: Any
) -> Any:
    """Finish the blended values at `source`. The shift and scale are addresses too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        how = Finish(*ast.literal_eval(finish.literal_value))
        value, code = emit.load(builder, args[2], how.working, LANES), how.working
        if how.limits:
            low, high = (ir.Constant(value.type, limit) for limit in how.limits)
            value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
            value = builder.select(builder.fcmp_ordered("<", value, high), value, high)
        if how.rounds:  # Halves go up, as in Pillow.
            value = emit.math(builder, "floor", builder.fadd(value, ir.Constant(value.type, 0.5)))
        if how.scaled or how.divisor != 1:
            value, code = convert(builder, value, code, how.arithmetic), how.arithmetic
        if how.scaled:
            value = builder.fsub(value, _load_splat(builder, args[3], code))
            value = builder.fmul(value, _load_splat(builder, args[4], code))
        elif how.divisor != 1:
            value = builder.fdiv(value, ir.Constant(value.type, float(how.divisor)))
        if _is_float(code) and how.target[0] in "iu":
            emit.store(builder, args[1], _to_integers(builder, value, how.target))
        else:
            emit.store(builder, args[1], convert(builder, value, code, how.target))

    word = types.int64
    return types.void(finish, word, word, word, word), generate


def _to_integers(builder: Any, value: Any, code: str) -> Any:
    kind = emit.vector_type(code, LANES)
    if int(code[1:]) < 4:
        return builder.trunc(builder.fptosi(value, emit.vector_type("i4", LANES)), kind)
    # The largest 64-bit integers round up, out of their type's range.
    name = (
        f"llvm.fpto{'s' if code[0] == 'i' else 'u'}i.sat.v{LANES}i{8 * int(code[1:])}.v{LANES}f64"
    )
    return emit.call_llvm(builder, name, kind, [value])


def _is_float(code: str) -> bool:
    return code[0] == "f"


def _load_splat(builder: Any, address: Any, code: str) -> Any:
    return emit.pick(builder, emit.load(builder, address, code, 1), [0] * LANES)
