"""Each number is stored as its difference from the one before, through the whole chunk."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import TOO_LARGE, TRUNCATED
from stoker.native.compile import Kernel
from stoker.native.memory import WORD, Address, Int64s, intrinsic
from stoker.native.numbers import convert, llvm_type


def can_decode(values: np.dtype[Any], differences: np.dtype[Any]) -> bool:
    """Integers may have narrower differences. Floats must have their own type."""
    if values.kind == "f":
        return values.itemsize in (4, 8) and values == differences
    is_integer = values.kind in "iu" and differences.kind in "iu"
    # NumPy has no integer type in which to add signed numbers to the widest unsigned ones.
    is_exact = is_integer and np.result_type(values, differences).kind != "f"
    return is_exact and differences.itemsize <= values.itemsize


@functools.cache
def build(values: str, differences: str) -> Decoder:
    """Both are types as NumPy spells them, with their byte order, such as "<i4"."""
    wide, narrow = np.dtype(values).itemsize, np.dtype(differences).itemsize

    def add_up(
        source: Address,
        size: int,
        target: Address,
        capacity: int,
        parameters: Int64s,
        state: Int64s,
    ) -> int:
        count = size // narrow
        if size % narrow:
            return TRUNCATED
        if count * wide > capacity:
            return TOO_LARGE
        _running_sum(target, source, count, values, differences)
        return count * wide

    return Decoder("delta", Kernel(add_up), pack(0))


@intrinsic
def _running_sum(
    typing: Any, target: Any, source: Any, count: Any, values: Any, differences: Any
) -> Any:
    """Integers wrap around, and floats are added strictly in order, as in NumPy."""
    written, read = np.dtype(values.literal_value), np.dtype(differences.literal_value)
    code, read_code = written.str[1:], read.str[1:]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def nth(start: Any, dtype: np.dtype[Any], index: Any) -> Any:
            at = builder.add(start, builder.mul(index, WORD(dtype.itemsize)))
            return builder.inttoptr(at, ir.IntType(8 * dtype.itemsize).as_pointer())

        # Of floats, only the negative zero leaves every number as it is.
        add, zero = (builder.fadd, -0.0) if written.kind == "f" else (builder.add, 0)
        total = cgutils.alloca_once_value(builder, llvm_type(code)(zero))
        with cgutils.for_range(builder, args[2]) as loop:
            bits = builder.load(nth(args[1], read, loop.index), align=1)
            step = builder.bitcast(
                bits if read.isnative else builder.bswap(bits), llvm_type(read_code)
            )
            value = add(builder.load(total), convert(builder, step, read_code, code))
            builder.store(value, total)
            bits = builder.bitcast(value, ir.IntType(8 * written.itemsize))
            bits = bits if written.isnative else builder.bswap(bits)
            builder.store(bits, nth(args[0], written, loop.index), align=1)

    return types.void(types.int64, types.int64, types.int64, values, differences), generate
