"""Vectors of LANES numbers as values in kernels. Types are codes of `native.numbers`."""

import ast
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from stoker.native.memory import WORD, intrinsic
from stoker.native.numbers import convert, llvm_type

LANES = 16


class Finish(NamedTuple):
    """How a blended value becomes an output value."""

    working: str
    rounds: bool
    arithmetic: str
    divisor: int
    scaled: bool
    target: str

    def literal(self) -> str:
        """The form in which a kernel hands it to `store_finished` at compile time."""
        return repr(tuple(self))


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, code: str) -> None:
        self.code = code
        super().__init__(f"Lanes({code})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _vector(kind.code))


@intrinsic
def empty_sum(typing: Any, code: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Adding to a negative zero changes nothing, not even a zero's sign.
        return ir.Constant(
            _vector(code.literal_value), -0.0 if _is_float(code.literal_value) else 0
        )

    return _Lanes(code.literal_value)(code), generate


@intrinsic
def blend(typing: Any, total: Any, weight: Any, source: Any, code: Any) -> Any:
    """`total` plus the weight at one address times the `code` values at another.

    Integer sums take a single tap, and ignore its weight.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = code.literal_value
        values = convert(builder, _load(builder, args[2], stored), stored, total.code)
        if not _is_float(total.code):
            return values
        return _llvm(builder, "fmuladd", _splat(builder, args[1], total.code), values, args[0])

    return total(total, types.int64, types.int64, code), generate


@intrinsic
def store(typing: Any, target: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _store(builder, *args)

    return types.void(types.int64, lanes), generate


@intrinsic
def transpose(typing: Any, target: Any, source: Any, code: Any) -> Any:
    """Transpose LANES vectors that lie back to back. `target` may be `source`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        size = LANES * int(code.literal_value[1:])
        places = [WORD(row * size) for row in range(LANES)]
        rows = [_load(builder, builder.add(args[1], at), code.literal_value) for at in places]
        # Each round moves one bit of the row number into the lane number, and one out of it.
        for bit in range(LANES.bit_length() - 1):
            step = 1 << bit
            for upper in (row for row in range(LANES) if not row & step):
                pair = rows[upper], rows[upper + step]
                picks = [lane - step + LANES if lane & step else lane for lane in range(LANES)]
                rows[upper] = _shuffle(builder, *pair, picks)
                rows[upper + step] = _shuffle(builder, *pair, [pick + step for pick in picks])
        for at, row in zip(places, rows, strict=True):
            _store(builder, builder.add(args[0], at), row)

    return types.void(types.int64, types.int64, code), generate


@intrinsic
def store_finished(
    typing: Any, finish: Any, target: Any, source: Any, shift: Any, scale: Any
) -> Any:
    """Finish the blended values at `source`. The shift and scale are addresses too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        how = Finish(*ast.literal_eval(finish.literal_value))
        value, code = _load(builder, args[2], how.working), how.working
        if how.rounds:  # Halves go up, as in Pillow.
            value = _llvm(builder, "floor", builder.fadd(value, ir.Constant(value.type, 0.5)))
        if how.scaled or how.divisor != 1:
            value, code = convert(builder, value, code, how.arithmetic), how.arithmetic
        if how.scaled:
            value = builder.fsub(value, _splat(builder, args[3], code))
            value = builder.fmul(value, _splat(builder, args[4], code))
        elif how.divisor != 1:
            value = builder.fdiv(value, ir.Constant(value.type, float(how.divisor)))
        if _is_float(code) and how.target[0] in "iu":
            _store(builder, args[1], _to_integers(builder, value, how.target))
        else:
            _store(builder, args[1], convert(builder, value, code, how.target))

    word = types.int64
    return types.void(finish, word, word, word, word), generate


def _to_integers(builder: Any, value: Any, code: str) -> Any:
    if int(code[1:]) < 4:
        return builder.trunc(builder.fptosi(value, _vector("i4")), _vector(code))
    # The largest 64-bit integers round up, out of their type's range.
    name = (
        f"llvm.fpto{'s' if code[0] == 'i' else 'u'}i.sat.v{LANES}i{8 * int(code[1:])}.v{LANES}f64"
    )
    kind = ir.FunctionType(_vector(code), [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


def _is_float(code: str) -> bool:
    return code[0] == "f"


def _vector(code: str) -> Any:
    return ir.VectorType(llvm_type(code), LANES)


def _load(builder: Any, address: Any, code: str) -> Any:
    return builder.load(builder.inttoptr(address, _vector(code).as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _splat(builder: Any, address: Any, code: str) -> Any:
    one = builder.load(builder.inttoptr(address, ir.VectorType(llvm_type(code), 1).as_pointer()))
    return _shuffle(builder, one, one, [0] * LANES)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_vector("i4"), picks))


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    full_name = f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), values
    )
