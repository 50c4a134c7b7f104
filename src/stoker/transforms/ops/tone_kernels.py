"""The changes of tone that single transforms and policies share. `tone_kernels.cl` is their twin.

Each works on one channel at a time. Where `white` is above 1, the floats stand for integers, which
earlier transforms may have left unrounded.
"""

import math
from typing import Any

import numpy as np

from stoker.fields import Array, Field
from stoker.native.compile import helper
from stoker.native.memory import address_of, pointer
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.ops.kernel_transform import clamp, plane_of

# Their numbers go on from those of `jitter_kernels.py`, so that a policy's table can hold both.
SOLARIZE, POSTERIZE, SHARPEN, AUTOCONTRAST, EQUALIZE = range(5, 10)
DEVICE_PASSES = {SOLARIZE: 1, POSTERIZE: 1, SHARPEN: 2, AUTOCONTRAST: 3, EQUALIZE: 4}

LANES = _LEVELS = 256
# Neighbours often have one level. With a histogram each, their counts do not wait for each other.
_HISTOGRAMS = 4
_JUST_BELOW = np.float32(255.999)  # torchvision's factor from floats to levels.


def tone_scratch_size(field: Field) -> int:
    frames, channels, height, width = four_axes(field)
    on_host = (2 + _HISTOGRAMS) * _LEVELS + height * width
    return max(on_host, frames * channels * max(height * width, 2 * LANES + 2))


def solarize_amount(threshold: Any, white: float) -> Any:
    """The least value to invert: for integers, the least that rounds to `threshold` or more."""
    return np.ceil(threshold) - 0.5 if white > 1 else threshold


@helper
def change_tone(sample: Array, change: int, amount: Any, white: Any, scratch: Array) -> None:
    frames, channels, height, width = sample.shape
    count, real = height * width, sample.dtype.type
    spare = pointer(scratch.ctypes.data, real)
    for plane in range(frames * channels if count else 0):
        values = plane_of(sample, plane)
        if change == SOLARIZE:
            for i in range(count):
                values[i] = white - values[i] if values[i] >= amount else values[i]
        elif change == POSTERIZE:
            _posterize(values, count, amount, white, real)
        elif change == SHARPEN:
            _sharpen(values, height, width, amount, white, spare, real)
        elif change == AUTOCONTRAST:
            _autocontrast(values, count, white, spare, real)
        else:
            _equalize(values, count, white, spare, real)


@helper
def extremes(values: Any, count: int, spare: Any) -> tuple[Any, Any]:
    """The least and the greatest, ignoring NaN. LLVM would not vectorise one running minimum."""
    for lane in range(LANES):
        spare[lane], spare[LANES + lane] = math.inf, -math.inf
    for first in range(0, count, LANES):
        for lane in range(min(LANES, count - first)):
            value, low, high = values[first + lane], spare[lane], spare[LANES + lane]
            spare[lane] = value if value < low else low
            spare[LANES + lane] = value if value > high else high
    low, high = spare[0], spare[LANES]
    for lane in range(LANES):
        low, high = min(low, spare[lane]), max(high, spare[LANES + lane])
    return low, high


@helper
def _posterize(values: Any, count: int, levels: Any, white: Any, real: Any) -> None:
    half, step = real(0.5 * (white > 1)), real((white + (white > 1)) / levels)
    scale, last = real(1 / step), real(levels - 1)
    for i in range(count):
        values[i] = clamp(np.floor((values[i] + half) * scale), real(0), last) * step


@helper
def _sharpen(
    values: Any, height: int, width: int, factor: Any, white: Any, before: Any, real: Any
) -> None:
    """Pillow's blend with a smoothed image, whose weights are 5 and eight of 1. Edges stay."""
    weight = real((1 - factor) / 13)
    for i in range(height * width):
        before[i] = values[i]
        values[i] = clamp(before[i], real(0), white)
    for y in range(1, height - 1):
        for i in range(y * width + 1, (y + 1) * width - 1):
            up, down = i - width, i + width
            above = (before[up - 1] + before[up]) + (before[up + 1] + before[i - 1])
            below = (before[i + 1] + before[down - 1]) + (before[down] + before[down + 1])
            lack = above + below - real(8) * before[i]
            values[i] = clamp(before[i] + weight * lack, real(0), white)


@helper
def _autocontrast(values: Any, count: int, white: Any, spare: Any, real: Any) -> None:
    low, high = extremes(values, count, spare)
    if white > 1:
        low, high = np.rint(low), np.rint(high)
    if not low < high:
        low, high = real(0), white
    scale = white / (high - low)
    for i in range(count):
        values[i] = clamp((values[i] - low) * scale, real(0), white)


@helper
def _equalize(values: Any, count: int, white: Any, table: Any, real: Any) -> None:
    """Pillow's table, which spreads all values but those of the highest level."""
    counts_at = address_of(table) + 8 * _LEVELS
    counts = pointer(counts_at, np.int32)
    levels = pointer(counts_at + 4 * _HISTOGRAMS * _LEVELS, np.uint8)
    half, scale = real(0.5 * (white > 1)), real(_LEVELS / (white + 1) if white > 1 else _JUST_BELOW)
    for i in range(count):
        level = (values[i] + half) * scale
        levels[i] = np.int32(min(level, real(255)) if level > real(0) else real(0))
    for k in range(_HISTOGRAMS * _LEVELS):
        counts[k] = 0
    for i in range(count):
        counts[(i & (_HISTOGRAMS - 1)) * _LEVELS + levels[i]] += 1
    highest = 0
    for k in range(_LEVELS):
        for other in range(1, _HISTOGRAMS):
            counts[k] += counts[other * _LEVELS + k]
        highest = counts[k] if counts[k] else highest
    step, below = (count - highest) // 255, 0
    for k in range(_LEVELS):
        table[k] = real(min((below + step // 2) // step, 255) if step else k) * white / real(255)
        below += counts[k]
    for i in range(count):
        values[i] = table[levels[i]]
