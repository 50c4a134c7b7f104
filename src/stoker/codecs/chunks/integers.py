"""The integers in headers, read in kernels from any address."""

from typing import Any

from llvmlite import ir
from numba import types

from stoker.native.memory import WORD, intrinsic

INT_MAX = 2**31 - 1


@intrinsic
def big_endian(typing: Any, address: Any, size: Any) -> Any:
    """The integer in a constant number of bytes. Only one of 8 bytes can be negative."""
    return types.int64(types.int64, size), _loader(range(size.literal_value))


@intrinsic
def little_endian(typing: Any, address: Any, size: Any) -> Any:
    """The integer in a constant number of bytes. Only one of 8 bytes can be negative."""
    return types.int64(types.int64, size), _loader(range(size.literal_value)[::-1])


def _loader(offsets: range) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        value = WORD(0)
        for offset in offsets:
            byte = builder.zext(builder.load(builder.gep(start, [WORD(offset)])), WORD)
            value = builder.or_(builder.shl(value, WORD(8)), byte)
        return value

    return generate
