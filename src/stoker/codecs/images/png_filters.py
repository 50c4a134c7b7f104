"""Undoes PNG's filters, each of which predicts a byte from those to its left and above."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import WORD, Address, copy_bytes, intrinsic, pointer
from stoker.native.simd import emit

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
# The bytes of the largest pixel. Each pixel is read and written as so many, so buffers have room
# for that after their end.
SPARE_BYTES = 8
_RUN = 16


def unfilter(filtered: Array, height: int, width: int, step: int) -> Array | None:
    """uint8 (height, width, step), or None if a row names a filter that does not exist."""
    length = width * step
    rows = np.empty((1 + height) * length + SPARE_BYTES, np.uint8)
    rows[:length] = 0  # The row above the first.
    if not _unfilter.without_gil(filtered, rows, height, length, step):
        return None
    return rows[length:-SPARE_BYTES].reshape(height, width, step)


@Kernel
def _unfilter(filtered: Address, rows: Address, height: int, length: int, step: int) -> int:
    for row in range(height):
        source, above = filtered + row * (1 + length) + 1, rows + row * length
        kind, target = pointer(source - 1, np.uint8)[0], above + length
        if kind == _NONE:
            copy_bytes(target, source, length)
        elif kind == _UP:
            for k in range(length):
                total = pointer(source, np.uint8)[k] + pointer(above, np.uint8)[k]
                pointer(target, np.uint8)[k] = total
        elif kind == _SUB:
            _undo_by_pixel("sub", source, above, 0, length, length, step)
        elif kind == _AVERAGE:
            _undo_by_pixel("average", source, above, 0, length, length, step)
        elif kind == _PAETH and step == 1:
            for first in range(0, length, _RUN):
                end = min(first + _RUN, length)
                if first and end - first == _RUN and _repeats_above(source, above, first, length):
                    copy_bytes(target + first, above + first, _RUN)
                else:
                    _undo_by_pixel("paeth", source, above, first, end, length, step)
        elif kind == _PAETH:
            _undo_by_pixel("paeth", source, above, 0, length, length, step)
        else:
            return 0
    return 1


@helper
def _repeats_above(source: int, above: int, first: int, length: int) -> bool:
    """Whether a run of one-byte pixels is that above it, as in most of a mask.

    Paeth predicts the upper pixel wherever the left one equals the one above that.
    """
    left, corner = pointer(above + length, np.uint8)[first - 1], pointer(above, np.uint8)[first - 1]
    differences = 0
    for k in range(_RUN):
        differences |= pointer(source + first, np.uint8)[k]
    return bool(left == corner and not differences)


@intrinsic
def _undo_by_pixel(
    typing: Any, name: Any, source: Any, above: Any, first: Any, end: Any, length: Any, step: Any
) -> Any:
    """Fill the row after `above`, from byte `first` to `end`. A pixel needs its left neighbour, so
    it is one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, source, above, first, end, length, step = args
        narrow, wide = (emit.vector_type(code, SPARE_BYTES) for code in ("u1", "i2"))
        left, corner = (cgutils.alloca_once_value(builder, wide(None)) for _ in range(2))
        with builder.if_then(builder.icmp_signed(">", first, WORD(0))):
            for neighbour, row in ((left, builder.add(above, length)), (corner, above)):
                at = builder.add(row, builder.sub(first, step))
                builder.store(
                    builder.zext(emit.load(builder, at, "u1", SPARE_BYTES), wide), neighbour
                )
        with cgutils.for_range_slice(builder, first, end, step) as (at, _):
            stored, upper = (
                emit.load(builder, builder.add(row, at), "u1", SPARE_BYTES)
                for row in (source, above)
            )
            upper = builder.zext(upper, wide)
            guess = _predict(
                builder, name.literal_value, builder.load(left), upper, builder.load(corner)
            )
            pixel = builder.and_(builder.add(builder.zext(stored, wide), guess), wide(255))
            target = builder.add(builder.add(above, length), at)
            emit.store(builder, target, builder.trunc(pixel, narrow))
            builder.store(pixel, left)
            builder.store(upper, corner)

    word = types.int64
    return types.void(name, *[word] * 6), generate


def _predict(builder: Any, name: str, left: Any, upper: Any, corner: Any) -> Any:
    if name == "sub":
        return left
    if name == "average":
        return builder.lshr(builder.add(left, upper), ir.Constant(left.type, 1))
    # Paeth's is the neighbour that is nearest to left + upper - corner, the first if several are.
    down, across = builder.sub(left, corner), builder.sub(upper, corner)
    to_left, to_upper, to_corner = (
        builder.select(builder.icmp_signed("<", x, x.type(None)), builder.neg(x), x)
        for x in (across, down, builder.add(down, across))
    )
    is_upper = builder.icmp_signed("<=", to_upper, to_corner)
    is_left = builder.icmp_signed("<=", to_left, builder.select(is_upper, to_upper, to_corner))
    return builder.select(is_left, left, builder.select(is_upper, upper, corner))
