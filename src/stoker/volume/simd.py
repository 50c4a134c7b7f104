"""A number for each ray of a packet, as one value that host kernels keep in vector registers.

`Vector` has the four arithmetic operators, with another vector or with a scalar. LLVM maps it to
whatever registers the processor has. Left to itself, it vectorises no loop that branches as much
as a walk through an octree does.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from stoker.native.memory import intrinsic

WIDTH = 16

Vector: TypeAlias = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_PICKS = ir.VectorType(ir.IntType(32), WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("RayVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


_VECTOR = _VectorType()


def _as_vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    def spread(value: Any, kind: Any) -> Any:
        scalar = context.cast(builder, value, kind, types.float64)
        first = builder.insert_element(_DOUBLES(ir.Undefined), scalar, _PICKS.element(0))
        return builder.shuffle_vector(first, first, _PICKS([0] * WIDTH))

    pairs = zip(args, signature.args, strict=True)
    return [value if kind == _VECTOR else spread(value, kind) for value, kind in pairs]


def _define_operator(operation: Any, instruction: str) -> None:
    def typing(context: Any) -> Any:
        return lambda left, right: _VECTOR if _VECTOR in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _as_vectors(context, builder, signature, args)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(operation)(typing)
    for kinds in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(operation, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _coder(build: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic's code, from a function of the builder and of the arguments as vectors."""
    return lambda context, builder, signature, args: build(
        builder, *_as_vectors(context, builder, signature, args)
    )


def _choose(builder: Any, left: Any, right: Any, if_below: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), if_below, otherwise)


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return _choose(builder, left, right, left, right)


def _llvm_function(name: str) -> Callable[..., Any]:
    def build(builder: Any, vector: Any) -> Any:
        kind, full_name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.{name}.v{WIDTH}f64"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), [vector]
        )

    return _coder(build)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def build(builder: Any, vector: Any) -> Any:
        for bit in reversed(range(WIDTH.bit_length() - 1)):
            partners = _PICKS([place ^ 1 << bit for place in range(WIDTH)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, _PICKS.element(0))

    return _coder(build)


@intrinsic
def spread(typing: Any, scalar: Any) -> Any:
    return _VECTOR(scalar), _coder(lambda builder, vector: vector)


@intrinsic
def places(typing: Any) -> Any:
    """0, 1, 2 and so on."""
    return _VECTOR(), _coder(lambda builder: _DOUBLES([float(place) for place in range(WIDTH)]))


@intrinsic
def load(typing: Any, doubles: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], _DOUBLES.as_pointer()), align=8)

    return _VECTOR(doubles), generate


@intrinsic
def store(typing: Any, doubles: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.bitcast(args[0], _DOUBLES.as_pointer()), align=8)

    return types.void(doubles, vector), generate


@intrinsic
def where_below(typing: Any, left: Any, right: Any, if_below: Any, otherwise: Any) -> Any:
    return _VECTOR(left, right, if_below, otherwise), _coder(_choose)


@intrinsic
def any_below(typing: Any, left: Any, right: Any) -> Any:
    def build(builder: Any, one: Any, other: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", one, other), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, right), _coder(build)


@intrinsic
def minimum(typing: Any, left: Any, right: Any) -> Any:
    """Where either is NaN, `right`. So it is with `maximum`."""
    return _VECTOR(left, right), _coder(_lesser)


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    return _VECTOR(left, right), _coder(lambda builder, a, b: _choose(builder, b, a, a, b))


@intrinsic
def floor(typing: Any, vector: Any) -> Any:
    return _VECTOR(vector), _llvm_function("floor")


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    return _VECTOR(vector), _llvm_function("sqrt")


@intrinsic
def least(typing: Any, vector: Any) -> Any:
    return types.float64(vector), _reduction(_lesser)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    return types.float64(vector), _reduction(ir.IRBuilder.fadd)
