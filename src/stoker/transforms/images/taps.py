"""Which source pixels each output pixel blends along one axis, and with what weights."""

from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import pointer, record
from stoker.native.records import struct
from stoker.transforms.images.geometry import AXIS

# Pillow's triangle filter, the same never widened, and the pixel under the centre. Then Pillow's
# cubic filter, and torch's, which is sharper, never widened, and repeats the edge.
ANTIALIASED, BILINEAR, NEAREST, BICUBIC_ANTIALIASED, BICUBIC = range(5)
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC = range(len(PADDING_MODES))

# The taps of one axis: the source pixels that each output blends, and their weights.
TAPS = struct(
    "first",  # Outputs from `first` to `end` show the image. The others are padding.
    "end",
    "low",  # They read the source pixels from `low` to `high`.
    "high",
    "ranges",  # For each output, two int32s: its first source pixel and how many it blends.
    "weights",  # For each output, room for `most` floats.
    "most",
)
TAPS_WORDS = TAPS.itemsize // 8


@helper
def most_taps(extent: int, scaled: int) -> int:
    return 4 * (extent // scaled) + 6


@helper
def is_antialiased(method: int) -> bool:
    return method in (ANTIALIASED, BICUBIC_ANTIALIASED)


@helper
def is_cubic(method: int) -> bool:
    return method in (BICUBIC, BICUBIC_ANTIALIASED)


@helper
def pixels_needed(axis: Any, method: int, padding: int, reduction: int) -> tuple[int, int]:
    """A range of source pixels that holds every tap. It is never empty."""
    low, high = 0, axis.scaled
    if padding == _CONSTANT:
        last = axis.start + axis.step * (axis.length - 1)
        low, high = min(axis.start, last), max(axis.start, last) + 1
    reach = (axis.extent // axis.scaled + reduction + 1) * (1 + is_cubic(method))
    low = min(max(low * axis.extent // axis.scaled - reach, 0), axis.extent - 1)
    high = max(min(high * axis.extent // axis.scaled + reach, axis.extent), low + 1)
    return axis.first + low, axis.first + high


@Kernel
def find_taps(
    taps_at: int, axis_at: int, corner: int, reduction: int, method: int, padding: int, wide: int
) -> None:
    """Complete the TAPS, for pixels from `corner` that are smaller by `reduction`.

    The weights are float64 if `wide`, else float32.
    """
    taps, axis = record(taps_at, TAPS), record(axis_at, AXIS)
    ranges = pointer(taps.ranges, np.int32)
    lowest = (axis.first - corner) // reduction
    highest = -((corner - axis.first - axis.extent) // reduction)
    # In these units a pixel is 2 * `half` wide, and every centre is a whole number.
    half = axis.scaled * reduction
    unit = 2 * (max(axis.extent, half) if is_antialiased(method) else half)
    if is_cubic(method) and axis.extent == axis.scaled and reduction == 1:
        method = BILINEAR  # Both copy, and this does so with one tap.
    reach = unit * (1 + is_cubic(method))
    start = 2 * axis.scaled * (axis.first - corner)
    end = start + 2 * axis.scaled * axis.extent
    taps.first, taps.end, taps.low, taps.high = axis.length, 0, highest, lowest
    for n in range(axis.length):
        place = _inside(axis.start + axis.step * n, axis.scaled, padding)
        if place < 0:
            continue
        centre = start + (2 * place + 1) * axis.extent
        low = max((centre - reach + half) // (2 * half), lowest)
        high = min((centre + reach + half - 1) // (2 * half), highest)
        if method == NEAREST:
            low = (centre - axis.mirrored) // (2 * half)
            high = low + 1
        total = 0.0
        for pixel in range(low, high):
            total += _weight(pixel, half, start, end, centre, unit, method)
        for pixel in range(low, high):
            weight = _weight(pixel, half, start, end, centre, unit, method) / total
            if wide:
                pointer(taps.weights, np.float64)[n * taps.most + pixel - low] = weight
            else:
                pointer(taps.weights, np.float32)[n * taps.most + pixel - low] = weight
        ranges[2 * n], ranges[2 * n + 1] = low, high - low
        taps.first, taps.end = min(taps.first, n), n + 1
        taps.low, taps.high = min(taps.low, low), max(taps.high, high)


@helper
def _weight(
    pixel: int, half: int, start: int, end: int, centre: int, unit: int, method: int
) -> float:
    """A reduced pixel may lie partly outside the extent from `start` to `end`."""
    left, right = max(2 * pixel * half, start), min(2 * (pixel + 1) * half, end)
    offset = (left + right) // 2 - centre
    if not is_cubic(method):
        return float(right - left) * max(unit - abs(offset), 0)
    distance = offset * (1 / unit)
    if method == BICUBIC_ANTIALIASED:
        return (right - left) * _cubic(distance, -0.5)
    weight = _cubic(distance, -0.75)
    for beyond in range(1, 3):
        weight += (left == start) * _cubic(distance - beyond, -0.75)
        weight += (right == end) * _cubic(distance + beyond, -0.75)
    return weight


@helper
def _cubic(distance: float, slope: float) -> float:
    """Keys's filter, which has that `slope` at a distance of 1."""
    x = min(abs(distance), 2.0)
    if x < 1:
        return ((slope + 2) * x - (slope + 3)) * x * x + 1
    return slope * (x - 1) * (x - 2) * (x - 2)


@helper
def _inside(place: int, length: int, padding: int) -> int:
    """The place in range(`length`) that `place` shows, as `np.pad` has it, or -1 for the fill."""
    if 0 <= place < length:
        return place
    if padding == _CONSTANT:
        return -1
    if padding == _EDGE or length == 1:
        return min(max(place, 0), length - 1)
    repeats_edge = int(padding == _SYMMETRIC)
    period = 2 * (length - 1 + repeats_edge)
    place %= period
    return place if place < length else period - repeats_edge - place
