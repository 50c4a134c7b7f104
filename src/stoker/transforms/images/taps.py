"""Which source pixels each output pixel blends along one axis, and with what weights."""

from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import pointer, record
from stoker.native.records import struct
from stoker.transforms.images.geometry import AXIS

# Pillow's triangle filter, the same never widened, and the pixel under the centre.
ANTIALIASED, BILINEAR, NEAREST = range(3)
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
    return 2 * (extent // scaled) + 4


@helper
def pixels_needed(axis: Any, padding: int, reduction: int) -> tuple[int, int]:
    """A range of source pixels that holds every tap. It is never empty."""
    low, high = 0, axis.scaled
    if padding == _CONSTANT:
        last = axis.start + axis.step * (axis.length - 1)
        low, high = min(axis.start, last), max(axis.start, last) + 1
    reach = axis.extent // axis.scaled + reduction + 1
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
    reach = 2 * (max(axis.extent, half) if method == ANTIALIASED else half)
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
            total += _weight(pixel, half, start, end, centre, reach)
        for pixel in range(low, high):
            weight = _weight(pixel, half, start, end, centre, reach) / total
            if wide:
                pointer(taps.weights, np.float64)[n * taps.most + pixel - low] = weight
            else:
                pointer(taps.weights, np.float32)[n * taps.most + pixel - low] = weight
        ranges[2 * n], ranges[2 * n + 1] = low, high - low
        taps.first, taps.end = min(taps.first, n), n + 1
        taps.low, taps.high = min(taps.low, low), max(taps.high, high)


@helper
def _weight(pixel: int, half: int, start: int, end: int, centre: int, reach: int) -> float:
    """A reduced pixel may lie partly outside the extent from `start` to `end`."""
    left, right = max(2 * pixel * half, start), min(2 * (pixel + 1) * half, end)
    return float(right - left) * max(reach - abs((left + right) // 2 - centre), 0)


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
