"""Works out which source pixels each output shows, from the image's size and its draws.

The arithmetic is in integers, so that every machine and device picks the same pixels.
`geometry.cl` is the twin for devices.
"""

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.hashing import draw
from stoker.native.memory import Address, Int32s, nth_record
from stoker.native.records import struct
from stoker.transforms.compiler.probability import Probability

# How one axis of the output is made from the source. `extent` source pixels are resized to `scaled`
# pixels, and output index `n` shows the one at `start + step * n`, or padding if there is none.
AXIS = struct(
    "first",  # The first of those source pixels.
    "extent",
    "scaled",
    "start",
    "step",  # 1, or -1 if flipped.
    "length",  # Of the output.
    "mirrored",  # Whether the axis was flipped before it was resized.
    "original",  # The length before a crop or PAD_TO.
)
# An image's geometry is two AXIS records, in this order.
Y, X = 0, 1
GEOMETRY_WORDS = 2 * AXIS.itemsize // 8


class GeometryKind(enum.IntEnum):
    """What a `GeometryOp` does, which also gives its members their meaning."""

    FLIP = 0  # With probability `high` / 2**32. A `size` replaces the length first.
    RESIZE = 1
    RESIZE_SHORTER = 2  # Both axes: the shorter to `size`, the longer to at most `high`. 0 is any.
    RANDOM_BOX = 3  # Both axes, drawn from `box_quantiles`.
    CENTER_CROP = 4
    RANDOM_CROP = 5  # After padding by `low` and `high`; it pads further if `grows`.
    PAD_TO = 6  # Pads after the end, up to `size`.
    EXPECT = 7  # Only checks that the length is `size`.
    SHIFT = 8  # A crop from `low`, plus a uniform draw from range(`high`).
    CONDITION = 9  # Lets the next op happen, if 32 random bits are from `low` up to `high`.
    PAD = 10  # By `low` and `high`, and on after the end up to `size`.
    # The factors of the next two are drawn from `low` up to `high`, which are `fixed_point`.
    ZOOM_OUT = 11  # Pads at random ends, to a factor of the length.
    SCALE_JITTER = 12  # Both axes: to a factor of what fits the table's height and width.
    # Both axes: the shorter to one of the table's `size` lengths, the longer to at most `high`.
    CHOSEN_SHORTER = 13
    GIVEN_CROP = 14  # Both axes: the sample's own, among `high` GIVEN_CROP records at `low`.


CROPS = (
    GeometryKind.RANDOM_BOX,
    GeometryKind.CENTER_CROP,
    GeometryKind.RANDOM_CROP,
    GeometryKind.GIVEN_CROP,
)
# Those that pad, and leave the size open.
PADS = (GeometryKind.PAD, GeometryKind.ZOOM_OUT)
RESIZES = (
    GeometryKind.RESIZE,
    GeometryKind.RESIZE_SHORTER,
    GeometryKind.SCALE_JITTER,
    GeometryKind.CHOSEN_SHORTER,
)


class GeometryOp(NamedTuple):
    """One crop, flip, resize or padding of an image whose size is known only at run time."""

    kind: GeometryKind
    axis: int
    size: int
    low: int = 0
    high: int = 0
    grows: bool = False
    salt: int = 0


FITS, TOO_SMALL, TOO_LARGE, UNEXPECTED = range(4)

QUANTILE_BITS, FRACTION_BITS, SIDE_BITS, ATTEMPTS = 11, 16, 8, 10
_QUANTILES = 1 << QUANTILE_BITS
GEOMETRY_OP = struct(*GeometryOp._fields)
# The crop of the sample with that key. With a height of 0, the image stays whole.
GIVEN_CROP = struct("key", "top", "left", "height", "width")


def to_size(kind: GeometryKind, size: Sequence[int]) -> list[GeometryOp]:
    return [GeometryOp(kind, axis, length) for axis, length in enumerate(size)]


def only_if(conditions: Sequence[Probability], ops: Sequence[GeometryOp]) -> list[GeometryOp]:
    """`ops`, for the samples that all of `conditions` choose."""
    gates = [
        GeometryOp(GeometryKind.CONDITION, 0, 0, x.floor, x.odds, salt=x.salt) for x in conditions
    ]
    return [x for op in ops for x in (*gates, op)]


def fixed_point(factor: float) -> int:
    """Rounded up, so that a whole product, such as 0.1 times 640, is not cut to one less."""
    return math.ceil(factor * (1 << FRACTION_BITS))


def box_quantiles(scale: Sequence[float], ratio: Sequence[float]) -> Array:
    """Fixed-point quantiles of a random box: the square roots of its share of the area, of its
    ratio and of that ratio's inverse. Then the two bounds of the ratio."""
    places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    shares = np.interp(places, (0, 1), scale)
    ratios = np.exp(np.interp(places, (0, 1), np.log(ratio)))
    values = np.concatenate([np.sqrt(shares), np.sqrt(ratios), np.sqrt(1 / ratios), ratio])
    boxes: Array = np.rint(values * 2**FRACTION_BITS).astype(np.int32)
    return boxes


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
def find_geometry(
    geometry: Address, height: int, width: int, key: int, ops: Address, count: int, table: Int32s
) -> int:
    """Fill the two AXIS records at `geometry`. Returns FITS, or why the image does not."""
    y_axis, x_axis = nth_record(geometry, AXIS, Y), nth_record(geometry, AXIS, X)
    for number in range(2):
        axis, length = nth_record(geometry, AXIS, number), width if number == X else height
        axis.extent = axis.scaled = axis.length = axis.original = length
        axis.first, axis.start, axis.step, axis.mirrored = 0, 0, 1, 0
    outcome, is_chosen = FITS, True
    for number in range(count):
        op = nth_record(ops, GEOMETRY_OP, number)
        axis = nth_record(geometry, AXIS, op.axis)
        chance, spare = _chance(draw(key, op.salt)), axis.length - op.size
        if op.kind == GeometryKind.CONDITION.value:
            is_chosen &= op.low <= chance < op.high
        elif not is_chosen:
            is_chosen = True
        elif op.kind == GeometryKind.FLIP.value:
            axis.length = op.size if op.size else axis.length
            if chance < op.high:
                axis.start, axis.step = axis.start + axis.step * (axis.length - 1), -axis.step
        elif op.kind == GeometryKind.PAD.value:
            _crop(axis, -op.low, max(op.low + axis.length + op.high, op.size))
        elif op.kind == GeometryKind.ZOOM_OUT.value:
            canvas = axis.length * _factor(op, chance) >> FRACTION_BITS
            place = _chance(draw(draw(key, op.salt), op.axis + 1))
            _crop(axis, -(place * (canvas - axis.length) >> 32), canvas)
        elif op.kind == GeometryKind.SCALE_JITTER.value:
            tight = X if table[X] * y_axis.length < table[Y] * x_axis.length else Y
            over = nth_record(geometry, AXIS, tight).length << FRACTION_BITS
            _scale_both(y_axis, x_axis, table[tight] * _factor(op, chance), over)
        elif op.kind == GeometryKind.CHOSEN_SHORTER.value:
            times, over = table[chance * op.size >> 32], min(y_axis.length, x_axis.length)
            longer = max(y_axis.length, x_axis.length)
            if 0 < op.high * over < times * longer:
                times, over = op.high, longer
            _scale_both(y_axis, x_axis, times, over)
        elif op.kind == GeometryKind.RESIZE.value:
            _resize(axis, op.size)
        elif op.kind == GeometryKind.RESIZE_SHORTER.value:
            sizes = shorter_side_size(y_axis.length, x_axis.length, op.size, op.high)
            _resize(y_axis, sizes[Y])
            _resize(x_axis, sizes[X])
        elif op.kind == GeometryKind.RANDOM_BOX.value:
            y_axis.original, x_axis.original = y_axis.length, x_axis.length
            _crop_random_box(y_axis, x_axis, draw(key, op.salt), table)
        elif op.kind == GeometryKind.GIVEN_CROP.value:
            y_axis.original, x_axis.original = y_axis.length, x_axis.length
            _crop_as_given(y_axis, x_axis, key, op.low, op.high)
        elif op.kind == GeometryKind.SHIFT.value:
            _crop(axis, op.low + (chance * op.high >> 32), op.size)
        elif op.kind == GeometryKind.CENTER_CROP.value:
            axis.original = axis.length
            half = spare // 2  # torchvision rounds halves to even when it crops, not when it pads.
            _crop(axis, half + (spare & half & 1) if spare >= 0 else -(-spare // 2), op.size)
        elif op.kind == GeometryKind.RANDOM_CROP.value:
            axis.original = axis.length
            spare += op.low + op.high
            if spare < 0 and not op.grows:
                outcome = TOO_SMALL
            _crop(axis, min(spare, 0) - op.low + (chance * (abs(spare) + 1) >> 32), op.size)
        else:
            if spare > 0 or (spare and op.kind == GeometryKind.EXPECT.value):
                outcome = TOO_LARGE if op.kind == GeometryKind.PAD_TO.value else UNEXPECTED
            axis.original, axis.length = axis.length, op.size
    return outcome


@helper
def _chance(bits: Any) -> Any:
    return np.int64(bits >> np.uint64(32))


@helper
def _factor(op: Any, chance: int) -> Any:
    return op.low + (chance * (op.high - op.low) >> 32)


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
    axis.extent, axis.scaled, axis.length = axis.length, length, length
    axis.start = axis.mirrored * (length - 1)


@helper
def _scale_both(y_axis: Any, x_axis: Any, times: int, over: int) -> None:
    _resize(y_axis, max(y_axis.length * times // over, 1))
    _resize(x_axis, max(x_axis.length * times // over, 1))


@helper
def _crop_as_given(y_axis: Any, x_axis: Any, key: int, crops: int, count: int) -> None:
    """A crop that was chosen for a larger frame of the same sample is left out."""
    for number in range(count):
        crop = nth_record(crops, GIVEN_CROP, number)
        fits = crop.top + crop.height <= y_axis.length and crop.left + crop.width <= x_axis.length
        if crop.key == key and crop.height and fits:
            _crop(y_axis, crop.top, crop.height)
            _crop(x_axis, crop.left, crop.width)
            return


@helper
def _crop_random_box(y_axis: Any, x_axis: Any, key: Any, boxes: Int32s) -> None:
    full_height, full_width = y_axis.length, x_axis.length
    half = 1 << (FRACTION_BITS + SIDE_BITS - 1)
    for attempt in range(ATTEMPTS):
        bits = _chance(draw(key, attempt + 1))
        share, shape = bits >> (32 - QUANTILE_BITS), bits & (_QUANTILES - 1)
        side = mean_side(full_height, full_width) * boxes[share] >> FRACTION_BITS
        width = (side * boxes[_QUANTILES + shape] + half) >> (FRACTION_BITS + SIDE_BITS)
        height = (side * boxes[2 * _QUANTILES + shape] + half) >> (FRACTION_BITS + SIDE_BITS)
        if 0 < height <= full_height and 0 < width <= full_width:
            top = _chance(draw(key, ATTEMPTS + 1)) * (full_height - height + 1) >> 32
            left = _chance(draw(key, ATTEMPTS + 2)) * (full_width - width + 1) >> 32
            _crop(y_axis, top, height)
            _crop(x_axis, left, width)
            return
    narrowest, widest = boxes[3 * _QUANTILES], boxes[3 * _QUANTILES + 1]
    height = min(full_height, max(_rounded(full_width << FRACTION_BITS, narrowest), 1))
    width = min(full_width, max(_rounded(full_height * widest, 1 << FRACTION_BITS), 1))
    _crop(y_axis, (full_height - height) // 2, height)
    _crop(x_axis, (full_width - width) // 2, width)
