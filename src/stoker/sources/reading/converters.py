"""Kernels that turn a line of stored numbers into a field's dtype."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Bytes, Float64s, intrinsic, pointer
from stoker.native.numbers import convert, is_float, llvm_type, number_code
from stoker.sources.model.columns import StoredMember
from stoker.sources.model.packing import Packing

# The unpacker compares each value with this many fills, in a loop that vectorises.
_FAST_FILLS = 4
# Where each parameter is. The unpacker has these four, and then its fills.
_SCALE, _OFFSET, _LOW, _HIGH = range(4)
# The translator has these too. Its fills are followed by the (stored, new) pairs of codes.
_FACTOR, _SHIFT, _DIVISOR, _FILL_COUNT, _CODE_COUNT, _PAIR_COUNT, _FILLS = range(4, 11)


def converter_for(
    as_stored: StoredMember, dtype: np.dtype[Any], unpack: bool
) -> tuple[Kernel, Array] | None:
    """The kernel and its parameters, or None where the stored bytes are the value already."""
    stored, target = str(number_code(as_stored.dtype)), str(number_code(dtype))
    swapped, packing = not as_stored.dtype.isnative, as_stored.packing
    if packing and not unpack:
        recoding = Packing(packing.dtype, codes=packing.codes, code_count=packing.code_count)
        packing = recoding if recoding.recodes else None
    if packing and is_float(dtype):
        return _to_floats(packing, stored, target, swapped)
    if packing and packing.translates:
        kernel = _translator(stored, "i8", target, swapped, False)
        return kernel, _parameters(packing._replace(valid=(-(2**63), 2**63 - 1)), np.int64)
    if stored == target and not swapped:
        return None
    return _caster(stored, target, swapped), np.zeros(0)


def _to_floats(packing: Packing, stored: str, target: str, swapped: bool) -> tuple[Kernel, Array]:
    # Integers of 64 bits that are stacked with floats must come through exactly.
    checked = number_code(packing.dtype) in ("i8", "u8") and not packing.translates
    real = "float32" if packing.dtype.name == "float32" else "float64"
    if checked or packing.translates or len(packing.fills) > _FAST_FILLS:
        arithmetic = "f4" if real == "float32" and not packing.translates else "f8"
        kernel = _translator(stored, arithmetic, target, swapped, checked)
        return kernel, _parameters(packing, np.float64)
    fills = [*packing.fills, *[np.nan] * (_FAST_FILLS - len(packing.fills))]
    parameters = np.array([packing.scale, packing.offset, *packing.valid, *fills], np.float64)
    return _unpacker(stored, real, target, swapped), parameters


def _parameters(packing: Packing, dtype: type) -> Array:
    counts = (len(packing.fills), packing.code_count, len(packing.codes))
    head = (packing.scale, packing.offset, *packing.valid, *packing.rescale, *counts)
    numbers = [*head, *packing.fills, *(code for pair in packing.codes for code in pair)]
    if dtype is np.int64:  # The largest unsigned fills wrap, as they do when they are loaded.
        numbers = [(int(x) + 2**63) % 2**64 - 2**63 for x in numbers]
    return np.array(numbers, dtype)


@functools.cache
def _caster(stored: str, result: str, swapped: bool) -> Kernel:
    move = f"{stored} {result} {swapped:d}"
    source_size, target_size = int(stored[1:]), int(result[1:])

    def cast_line(
        target: Bytes, target_step: int, source: Bytes, source_step: int, count: int
    ) -> int:
        """Returns how many 64-bit integers a float could not hold exactly."""
        inexact = 0
        if source_step == source_size and target_step == target_size:  # This loop vectorises.
            for i in range(count):
                inexact += _move(move, target, i * target_size, source, i * source_size)
        else:
            for i in range(count):
                inexact += _move(move, target, i * target_step, source, i * source_step)
        return inexact

    return Kernel(cast_line)


@functools.cache
def _unpacker(stored: str, real_name: str, result: str, swapped: bool) -> Kernel:
    real = np.dtype(real_name).type
    load, store = f"{stored} f8 {swapped:d}", f"{number_code(np.dtype(real))} {result}"
    source_size, target_size = int(stored[1:]), int(result[1:])

    def unpack_line(
        target: Bytes,
        target_step: int,
        source: Bytes,
        source_step: int,
        count: int,
        packing: Float64s,
    ) -> int:
        scale, offset = real(packing[_SCALE]), real(packing[_OFFSET])
        low, high = packing[_LOW], packing[_HIGH]
        a, b, c, d = packing[_HIGH + 1], packing[_HIGH + 2], packing[_HIGH + 3], packing[_HIGH + 4]

        def unpack(to: int, origin: int) -> None:
            value = _load_as(load, source, origin)
            missing = (value == a) | (value == b) | (value == c) | (value == d)
            missing |= _is_outside(value, low, high)
            _store(store, target, to, real(np.nan) if missing else real(value) * scale + offset)

        if source_step == source_size and target_step == target_size:  # This loop vectorises.
            for i in range(count):
                unpack(i * target_size, i * source_size)
        else:
            for i in range(count):
                unpack(i * target_step, i * source_step)
        return 0

    return Kernel(unpack_line)


@functools.cache
def _translator(stored: str, arithmetic: str, result: str, swapped: bool, checked: bool) -> Kernel:
    """Applies all of a `Packing`, value by value. In integers, a fill stays as it is."""
    in_integers = arithmetic == "i8"
    wide = "i8" if in_integers else "f8"
    real, number = np.dtype(arithmetic).type, np.dtype(wide).type
    load, store = f"{stored} {wide} {swapped:d}", f"{wide} {result}"
    move = f"{stored} {result} {swapped:d}"

    def translate_line(
        target: Bytes, target_step: int, source: Bytes, source_step: int, count: int, at: int
    ) -> int:
        """Returns how many integers were inexact, if `checked`, or else minus the damaged codes."""
        packing = pointer(at, number)
        first_code = _FILLS + int(packing[_FILL_COUNT])
        faults = 0
        for i in range(count):
            to, origin = i * target_step, i * source_step
            value = _load_as(load, source, origin)
            missing = _is_outside(value, packing[_LOW], packing[_HIGH])
            for k in range(_FILLS, first_code):
                missing |= value == packing[k]
            if missing:
                _store(store, target, to, value if in_integers else number(np.nan))
            elif checked:
                faults += _move(move, target, to, source, origin)
            elif 0 < packing[_CODE_COUNT] <= value:
                faults -= 1
            else:
                value = _recoded(value, packing, first_code, int(packing[_PAIR_COUNT]))
                value = number(real(value) * real(packing[_SCALE]) + real(packing[_OFFSET]))
                value = value * packing[_FACTOR] + packing[_SHIFT]
                if in_integers:
                    _store(store, target, to, number(value // packing[_DIVISOR]))
                else:
                    _store(store, target, to, number(value / packing[_DIVISOR]))
        return faults

    return Kernel(translate_line)


@helper
def _is_outside(value: Any, low: Any, high: Any) -> Any:
    below, above = value < low, value > high
    return (below & above) | ((below | above) & (low <= high))


@helper
def _recoded(value: Any, pairs: Any, first: int, count: int) -> Any:
    """The new code for `value`, by bisection, or `value` itself if no pair lists it."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        listed = pairs[first + 2 * middle]
        if listed == value:
            return pairs[first + 2 * middle + 1]
        if listed < value:
            low = middle + 1
        else:
            high = middle
    return value


def _typed(builder: Any, base: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), kind.as_pointer())


def _load(builder: Any, move: str, base: Any, offset: Any) -> tuple[Any, Any]:
    """The stored and the converted value. `move` is "<stored code> <result code> <swapped>"."""
    stored, result, swapped = move.split()
    bits = builder.load(_typed(builder, base, offset, llvm_type(f"u{stored[1:]}")), align=1)
    value = builder.bitcast(builder.bswap(bits) if int(swapped) else bits, llvm_type(stored))
    return value, convert(builder, value, stored, result)


@intrinsic
def _move(typing: Any, move: Any, target: Any, to: Any, source: Any, origin: Any) -> Any:
    if not isinstance(move, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored, value = _load(builder, move.literal_value, args[3], args[4])
        builder.store(value, _typed(builder, args[1], args[2], value.type), align=1)
        if not move.literal_value.startswith(("i8 f", "u8 f")):
            return ir.IntType(64)(0)
        sign = "s" if move.literal_value[0] == "i" else "u"
        kind = ir.FunctionType(stored.type, [value.type])
        restore = builder.module.declare_intrinsic(
            f"llvm.fpto{sign}i.sat", [stored.type, value.type], kind
        )
        changed = builder.icmp_unsigned("!=", builder.call(restore, [value]), stored)
        return builder.zext(changed, stored.type)

    return types.int64(move, target, types.int64, source, types.int64), generate


@intrinsic
def _load_as(typing: Any, move: Any, source: Any, origin: Any) -> Any:
    """The value at `origin`, as the int64 or float64 that `move` names."""
    if not isinstance(move, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, move.literal_value, args[1], args[2])[1]

    result = types.int64 if move.literal_value.split()[1] == "i8" else types.float64
    return result(move, source, types.int64), generate


@intrinsic
def _store(typing: Any, cast: Any, target: Any, to: Any, value: Any) -> Any:
    """Store `value` at `to`. `cast` is "<its code> <result code>"."""
    if not isinstance(cast, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        own, wanted = cast.literal_value.split()
        if own == "i8":
            result = builder.trunc(args[3], llvm_type(wanted))
        else:
            result = convert(builder, args[3], own, wanted)
        builder.store(result, _typed(builder, args[1], args[2], result.type), align=1)

    return types.void(cast, target, types.int64, value), generate
