"""Vectors of LANES numbers as values in kernels, which keep them in vector registers.

Vectors of any number type can be loaded, stored and transposed. Arithmetic is for those of float64:
the four operators and the functions here take such vectors, or scalars, which count in every lane.
A product and a sum may fuse into one rounding.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from stoker.native.memory import WORD, intrinsic
from stoker.native.simd import emit

LANES = 16

# What kernels annotate a vector with.
Vector: TypeAlias = Any


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of LANES numbers, whose own type is a code of `native.numbers`."""

    def __init__(self, code: str) -> None:
        self.code = code
        super().__init__(f"Vector({code})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """The rule by which Numba holds a `VectorType` as one LLVM vector."""

    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, emit.vector_type(kind.code, LANES))


_DOUBLES = VectorType("f8")


@intrinsic
def load(typing: Any, address: Any, code: Any) -> Any:
    """The LANES numbers at an address or a pointer. `code` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit.load(builder, args[0], code.literal_value, LANES)

    return VectorType(code.literal_value)(address, code), generate


@intrinsic
def store(typing: Any, address: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit.store(builder, args[0], args[1])

    return types.void(address, vector), generate


@intrinsic
def transpose(typing: Any, target: Any, source: Any, code: Any) -> Any:
    """Transpose LANES vectors that lie back to back at an address. `target` may be `source`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = code.literal_value
        offsets = [WORD(row * LANES * int(kind[1:])) for row in range(LANES)]
        rows = [emit.load(builder, builder.add(args[1], at), kind, LANES) for at in offsets]
        for at, row in zip(offsets, emit.transpose(builder, rows), strict=True):
            emit.store(builder, builder.add(args[0], at), row)

    return types.void(types.int64, types.int64, code), generate


def _on_doubles(build: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic's code, from a function of the builder and of the arguments as vectors."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = []
        for value, kind in zip(args, signature.args, strict=True):
            if kind == _DOUBLES:
                vectors.append(value)
            else:
                scalar = context.cast(builder, value, kind, types.float64)
                vectors.append(emit.splat(builder, scalar, LANES))
        return build(builder, *vectors)

    return generate


def _define_operator(operation: Any, instruction: str) -> None:
    def typing(context: Any) -> Any:
        return lambda left, right: _DOUBLES if _DOUBLES in (left, right) else None

    def build(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(operation)(typing)
    for kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(operation, *kinds)(_on_doubles(build))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _choose(builder: Any, left: Any, right: Any, if_below: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), if_below, otherwise)


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return _choose(builder, left, right, left, right)


def _greater(builder: Any, left: Any, right: Any) -> Any:
    return _choose(builder, right, left, left, right)


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    return _DOUBLES(scalar), _on_doubles(lambda builder, vector: vector)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, 2 and so on."""
    numbers = emit.vector_type("f8", LANES)([float(lane) for lane in range(LANES)])
    return _DOUBLES(), _on_doubles(lambda builder: numbers)


@intrinsic
def where_below(typing: Any, left: Any, right: Any, if_below: Any, otherwise: Any) -> Any:
    """`np.where(left < right, if_below, otherwise)`."""
    return _DOUBLES(left, right, if_below, otherwise), _on_doubles(_choose)


@intrinsic
def any_below(typing: Any, left: Any, right: Any) -> Any:
    """`np.any(left < right)`."""

    def build(builder: Any, one: Any, other: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", one, other), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, right), _on_doubles(build)


@intrinsic
def minimum(typing: Any, left: Any, right: Any) -> Any:
    """The lesser in each lane, or `right` where either is NaN."""
    return _DOUBLES(left, right), _on_doubles(_lesser)


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    """The greater in each lane, or `right` where either is NaN."""
    return _DOUBLES(left, right), _on_doubles(_greater)


@intrinsic
def floor(typing: Any, vector: Any) -> Any:
    return _DOUBLES(vector), _on_doubles(lambda builder, x: emit.math(builder, "floor", x))


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    return _DOUBLES(vector), _on_doubles(lambda builder, x: emit.math(builder, "sqrt", x))


@intrinsic
def least(typing: Any, vector: Any) -> Any:
    """The smallest lane."""

    def build(builder: Any, lanes: Any) -> Any:
        return emit.fold(builder, lanes, lambda left, right: _lesser(builder, left, right))

    return types.float64(vector), _on_doubles(build)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, in the order of `emit.fold`."""

    def build(builder: Any, lanes: Any) -> Any:
        return emit.fold(builder, lanes, builder.fadd)

    return types.float64(vector), _on_doubles(build)
