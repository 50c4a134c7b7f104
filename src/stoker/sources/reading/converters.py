"""Kernels that turn a line of stored numbers into a field's dtype."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Bytes, Float64s, intrinsic
from stoker.native.numbers import convert, llvm_type, number_code
from stoker.sources.model.storage import Pick

MAX_FILLS = 4


def converter_for(pick: Pick, dtype: np.dtype[Any], unpack: bool) -> tuple[Kernel, Array] | None:
    """The kernel and its parameters, or None where the stored bytes are the value already."""
    stored, target = number_code(pick.dtype), number_code(dtype)
    swapped = not pick.dtype.isnative
    if unpack and (packing := pick.packing):
        fills = [*packing.fills, *[np.nan] * (MAX_FILLS - len(packing.fills))]
        kernel = _unpacker(f"{stored} f8 {swapped:d}", packing.dtype.name, dtype.name)
        return kernel, np.array([packing.scale, packing.offset, *fills])
    if stored == target and not swapped:
        return None
    return _caster(str(stored), str(target), swapped), np.zeros(0)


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
def _unpacker(load: str, real_name: str, result_name: str) -> Kernel:
    real, result = np.dtype(real_name).type, np.dtype(result_name).type
    source_size, target_size = int(load[1]), np.dtype(result).itemsize

    def unpack_line(
        target: Bytes,
        target_step: int,
        source: Bytes,
        source_step: int,
        count: int,
        packing: Float64s,
    ) -> int:
        scale, offset = real(packing[0]), real(packing[1])
        a, b, c, d = packing[2], packing[3], packing[4], packing[5]

        def unpack(to: int, origin: int) -> None:
            stored = _load_float64(load, source, origin)
            missing = (stored == a) | (stored == b) | (stored == c) | (stored == d)
            _store(target, to, result(np.nan) if missing else result(real(stored) * scale + offset))

        if source_step == source_size and target_step == target_size:  # This loop vectorises.
            for i in range(count):
                unpack(i * target_size, i * source_size)
        else:
            for i in range(count):
                unpack(i * target_step, i * source_step)
        return 0

    return Kernel(unpack_line)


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
def _load_float64(typing: Any, move: Any, source: Any, origin: Any) -> Any:
    if not isinstance(move, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, move.literal_value, args[1], args[2])[1]

    return types.float64(move, source, types.int64), generate


@intrinsic
def _store(typing: Any, target: Any, to: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _typed(builder, args[0], args[1], args[2].type), align=1)

    return types.void(target, types.int64, value), generate
