"""The host kernel that resizes 8-bit images as Pillow does: along x, to 8 bits again, then along y.

Pretrained models were measured with those roundings, and a cubic filter's overshoot is clipped at
both. It takes LANES output columns at a time, and otherwise does what `resampler.py` does.
"""

import functools
from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper, inline_helper
from stoker.native.memory import (
    Address,
    address_of,
    copy_bytes,
    nth_record,
    pointer,
    prefetch,
    record,
    stack_words,
)
from stoker.native.simd.vectors import LANES, store, transpose
from stoker.transforms.images.blending import Finish, blend, empty_sum, store_finished
from stoker.transforms.images.geometry import AXIS, X, Y
from stoker.transforms.images.resampler import (
    RESAMPLE_OPTIONS,
    SOURCE_IMAGE,
    fill_outputs,
    find_both_taps,
)
from stoker.transforms.images.taps import TAPS, TAPS_WORDS

_TO_BYTES = Finish("f4", True, "f4", 1, False, "u1", (0.0, 255.0)).literal()
_TILE_BYTES = LANES * LANES
_TILE_WORDS = _TILE_BYTES // 8
_WEIGHT_BYTES = 4


@functools.cache
def across_first_resampler(finish: Finish) -> Kernel:
    literal, target_size = finish.literal(), int(finish.target[1:])
    arithmetic_size, target_word = int(finish.arithmetic[1:]), np.dtype(f"u{target_size}").type

    def resample_across_first(
        image_at: Address,
        geometry: Address,
        options_at: Address,
        target: Address,
        workspace: Address,
    ) -> None:
        image, options = record(image_at, SOURCE_IMAGE), record(options_at, RESAMPLE_OPTIONS)
        down = record(address_of(stack_words(TAPS_WORDS)), TAPS)
        across = record(address_of(stack_words(TAPS_WORDS)), TAPS)
        narrowed = find_both_taps(down, across, image, geometry, options, workspace, False)
        height, width = nth_record(geometry, AXIS, Y).length, nth_record(geometry, AXIS, X).length
        channels, shown = image.channels, min(across.end - across.first, LANES)
        channel_bytes = (down.high - down.low) * LANES
        total, spare = address_of(stack_words(LANES)), address_of(stack_words(LANES))
        ranges, weights, most = down.ranges, down.weights, down.most
        for plane in range(image.planes):
            if down.end - down.first < height or across.end - across.first < width:
                fill_outputs(target, plane, channels, height * width, options, target_word)
            pixels = image.pixels + plane * image.plane_bytes
            for start in range(across.first, across.end if down.end else 0, LANES):
                first = min(start, across.end - shown)  # The last columns overlap.
                _narrow(narrowed, pixels, image, down, across, first, shown)
                for output in range(plane * channels, (plane + 1) * channels):
                    shift = options.shifts + output % options.cycle * arithmetic_size
                    scale = options.scales + output % options.cycle * arithmetic_size
                    row_zero = narrowed + output % channels * channel_bytes - down.low * LANES
                    for y in range(down.first, down.end):
                        _blend_taps(total, row_zero, LANES, ranges, weights, most, y)
                        at = target + ((output * height + y) * width + first) * target_size
                        prefetch(at + 2 * LANES * target_size)
                        if shown == LANES:
                            store_finished(literal, at, total, shift, scale)
                        else:
                            store_finished(literal, spare, total, shift, scale)
                            copy_bytes(at, spare, shown * target_size)

    return Kernel(resample_across_first)


@helper
def _narrow(
    narrowed: int, pixels: int, image: Any, down: Any, across: Any, first: int, shown: int
) -> None:
    """For each channel, then each source row that is needed: a vector of `shown` output columns.

    The memory after those holds LANES source rows at a time, transposed.
    """
    channels, row_bytes, low, high = image.channels, image.row_bytes, down.low, down.high
    ranges, weights, most = across.ranges, across.weights, across.most
    left, right, taps = across.high, across.low, pointer(ranges, np.int32)
    for x in range(first, first + shown):
        left, right = min(left, taps[2 * x]), max(right, taps[2 * x] + taps[2 * x + 1])
    begin, end = across.low * channels, across.high * channels
    value_zero = narrowed + channels * (high - low) * LANES + _TILE_BYTES - begin * LANES
    tile, total = address_of(stack_words(_TILE_WORDS)), address_of(stack_words(LANES))
    for start in range(low, high, LANES):
        top = max(min(start, high - LANES), low)
        for next_value in range(left * channels, right * channels, LANES):
            value = max(min(next_value, end - LANES), begin)
            for row in range(LANES):
                at = pixels + min(top + row, high - 1) * row_bytes + value
                if end - begin >= LANES:
                    copy_bytes(tile + row * LANES, at, LANES)
                else:  # A whole vector would reach past the end of the source.
                    copy_bytes(tile + row * LANES, at, end - begin)
            transpose(value_zero + value * LANES, tile, "u1")
        for channel in range(channels):
            x_zero = value_zero + channel * LANES
            for x in range(shown):
                _blend_taps(total, x_zero, channels * LANES, ranges, weights, most, first + x)
                store_finished(_TO_BYTES, tile + x * LANES, total, 0, 0)
            # With under LANES rows, this runs on into the next channel, which is written after it.
            transpose(narrowed + (channel * (high - low) + top - low) * LANES, tile, "u1")


@inline_helper
def _blend_taps(
    target: int, zero: int, step: int, ranges: int, weights: int, most: int, output: int
) -> None:
    """One output's floats, from vectors of bytes that lie `step` apart from pixel `zero` on."""
    taps = pointer(ranges, np.int32)
    at, weight = zero + taps[2 * output] * step, weights + output * most * _WEIGHT_BYTES
    total = empty_sum("f4")
    for _ in range(taps[2 * output + 1]):
        total = blend(total, weight, at, "u1")
        weight, at = weight + _WEIGHT_BYTES, at + step
    store(target, total)
