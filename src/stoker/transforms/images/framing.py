"""Finds which part of one image shows where in the output, from the image's size and its draws.

The arithmetic is in integers, so that every machine and device picks the same pixels.
"""

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.hashing import draw
from stoker.native.memory import Address, Int32s, record

ROWS, COLUMNS = 0, 1

# The `span` source pixels from `first` are resized to `scaled`, and output index `n` of `length`
# shows the one at `start + step * n`, or padding. `uncut` is the length
# before one of CROPS, or before PAD_TO.
AXIS = np.dtype(
    [
        (name, np.int64)
        for name in ("first", "span", "scaled", "start", "step", "length", "mirrored", "uncut")
    ]
)
AXIS_BYTES = AXIS.itemsize
FRAME_WORDS = 2 * AXIS_BYTES // 8


class Kind(enum.IntEnum):
    FLIP = 0  # With probability `high` / 2**32. A `size` replaces the length first.
    RESIZE = 1
    RESIZE_SHORTER = 2  # Both axes: the shorter to `size`, the longer to at most `high`. 0 is any.
    RANDOM_BOX = 3  # Both axes, from a `box_table`.
    CENTER_CROP = 4
    RANDOM_CROP = 5  # After padding by `low` and `high`; it pads further if `grows`.
    PAD_TO = 6
    EXPECT = 7
    SHIFT = 8  # A crop from `low`, plus a uniform draw from range(`high`).
    GATE = 9  # Lets the next FLIP happen, with probability `high` / 2**32.


# Of these, the steps for an image of varying size have one at most.
CROPS = (Kind.RANDOM_BOX, Kind.CENTER_CROP, Kind.RANDOM_CROP)


class Step(NamedTuple):
    kind: Kind
    axis: int
    size: int
    low: int = 0
    high: int = 0
    grows: bool = False
    salt: int = 0


FITS, TOO_SMALL, TOO_LARGE, UNEXPECTED = range(4)

QUANTILE_BITS, FRACTION_BITS, SIDE_BITS, ATTEMPTS = 11, 16, 8, 10
_QUANTILES = 1 << QUANTILE_BITS
_STEP = np.dtype([(name, np.int64) for name in Step._fields])
_STEP_BYTES = _STEP.itemsize


def to_size(kind: Kind, size: Sequence[int]) -> list[Step]:
    return [Step(kind, axis, length) for axis, length in enumerate(size)]


def box_table(scale: Sequence[float], ratio: Sequence[float]) -> Array:
    """Fixed-point quantiles of a random box: the square roots of its share of the area, of its
    ratio and of that ratio's inverse. Then the two bounds of the ratio."""
    places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    shares = np.interp(places, (0, 1), scale)
    ratios = np.exp(np.interp(places, (0, 1), np.log(ratio)))
    values = np.concatenate([np.sqrt(shares), np.sqrt(ratios), np.sqrt(1 / ratios), ratio])
    table: Array = np.rint(values * 2**FRACTION_BITS).astype(np.int32)
    return table


@helper
def mean_side(height: int, width: int) -> int:
    return int(math.sqrt(height * width) * 2**SIDE_BITS)


@helper
def shorter_side_size(height: int, width: int, size: int, longest: int) -> tuple[int, int]:
    """torchvision's output size for `Resize(size, max_size=longest)`, where 0 stands for None."""
    short, long = min(height, width), max(height, width)
    new_short, new_long = size, size * long // short
    if not size:
        new_short, new_long = longest * short // long, longest
    elif 0 < longest < new_long:
        new_short, new_long = longest * size // new_long, longest
    new_short = max(new_short, 1)
    return (new_long, new_short) if width <= height else (new_short, new_long)


@Kernel
def find_frame(
    frame: Address, height: int, width: int, key: int, steps: Address, count: int, boxes: Int32s
) -> int:
    """Fill the two AXIS records at `frame`. Returns FITS, or why the image does not."""
    rows, columns = record(frame, AXIS), record(frame + AXIS_BYTES, AXIS)
    for number in range(2):
        axis, length = record(frame + number * AXIS_BYTES, AXIS), width if number else height
        axis.span = axis.scaled = axis.length = axis.uncut = length
        axis.first, axis.start, axis.step, axis.mirrored = 0, 0, 1, 0
    outcome, is_open = FITS, True
    for number in range(count):
        step = record(steps + number * _STEP_BYTES, _STEP)
        axis = record(frame + step.axis * AXIS_BYTES, AXIS)
        chance, spare = _chance(draw(key, step.salt)), axis.length - step.size
        if step.kind == Kind.FLIP.value:
            axis.length = step.size if step.size else axis.length
            if is_open and chance < step.high:
                axis.start, axis.step = axis.start + axis.step * (axis.length - 1), -axis.step
            is_open = True
        elif step.kind == Kind.GATE.value:
            is_open &= chance < step.high
        elif step.kind == Kind.RESIZE.value:
            _resize(axis, step.size)
        elif step.kind == Kind.RESIZE_SHORTER.value:
            sizes = shorter_side_size(rows.length, columns.length, step.size, step.high)
            _resize(rows, sizes[ROWS])
            _resize(columns, sizes[COLUMNS])
        elif step.kind == Kind.RANDOM_BOX.value:
            rows.uncut, columns.uncut = rows.length, columns.length
            _crop_random_box(rows, columns, draw(key, step.salt), boxes)
        elif step.kind == Kind.SHIFT.value:
            _crop(axis, step.low + (chance * step.high >> 32), step.size)
        elif step.kind == Kind.CENTER_CROP.value:
            axis.uncut = axis.length
            half = spare // 2  # torchvision rounds halves to even when it crops, not when it pads.
            _crop(axis, half + (spare & half & 1) if spare >= 0 else -(-spare // 2), step.size)
        elif step.kind == Kind.RANDOM_CROP.value:
            axis.uncut = axis.length
            spare += step.low + step.high
            if spare < 0 and not step.grows:
                outcome = TOO_SMALL
            _crop(axis, min(spare, 0) - step.low + (chance * (abs(spare) + 1) >> 32), step.size)
        else:
            if spare > 0 or (spare and step.kind == Kind.EXPECT.value):
                outcome = TOO_LARGE if step.kind == Kind.PAD_TO.value else UNEXPECTED
            axis.uncut, axis.length = axis.length, step.size
    return outcome


@helper
def _chance(bits: Any) -> Any:
    return np.int64(bits >> np.uint64(32))


@helper
def _rounded(dividend: int, divisor: int) -> int:
    """The nearest quotient. Halves go to even, as in torchvision."""
    quotient = dividend // divisor
    return quotient + (2 * (dividend % divisor) + (quotient & 1) > divisor)


@helper
def _crop(axis: Any, offset: int, length: int) -> None:
    axis.start += axis.step * offset
    axis.length = length


@helper
def _resize(axis: Any, length: int) -> None:
    """An axis is resized once at most, and before it is padded."""
    axis.mirrored = axis.step < 0
    axis.first = axis.start - axis.mirrored * (axis.length - 1)
    axis.span, axis.scaled, axis.length = axis.length, length, length
    axis.start = axis.mirrored * (length - 1)


@helper
def _crop_random_box(rows: Any, columns: Any, key: Any, table: Int32s) -> None:
    """The twin of `random_box` in resize.cl."""
    full_height, full_width = rows.length, columns.length
    half = 1 << (FRACTION_BITS + SIDE_BITS - 1)
    for attempt in range(ATTEMPTS):
        bits = _chance(draw(key, attempt + 1))
        share, shape = bits >> (32 - QUANTILE_BITS), bits & (_QUANTILES - 1)
        side = mean_side(full_height, full_width) * table[share] >> FRACTION_BITS
        width = (side * table[_QUANTILES + shape] + half) >> (FRACTION_BITS + SIDE_BITS)
        height = (side * table[2 * _QUANTILES + shape] + half) >> (FRACTION_BITS + SIDE_BITS)
        if 0 < height <= full_height and 0 < width <= full_width:
            _crop(rows, _chance(draw(key, ATTEMPTS + 1)) * (full_height - height + 1) >> 32, height)
            _crop(columns, _chance(draw(key, ATTEMPTS + 2)) * (full_width - width + 1) >> 32, width)
            return
    narrowest, widest = table[3 * _QUANTILES], table[3 * _QUANTILES + 1]
    height = min(full_height, max(_rounded(full_width << FRACTION_BITS, narrowest), 1))
    width = min(full_width, max(_rounded(full_height * widest, 1 << FRACTION_BITS), 1))
    _crop(rows, (full_height - height) // 2, height)
    _crop(columns, (full_width - width) // 2, width)
