"""The host kernel that resizes, crops, flips, pads and scales one image into its place.

It takes LANES output rows at a time. It blends along y first and stores the result transposed, so
that blending along x is whole-vector work too, for any number of interleaved channels.
"""

import functools
from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    address_of,
    call,
    copy_bytes,
    nth_record,
    pointer,
    prefetch,
    record,
    stack_words,
)
from stoker.native.records import struct
from stoker.native.simd.vectors import LANES, store, transpose
from stoker.transforms.images.blending import Finish, blend, empty_sum, store_finished
from stoker.transforms.images.geometry import AXIS, X, Y
from stoker.transforms.images.taps import TAPS, TAPS_WORDS, most_taps

# The pixels that a resampler reads: a whole image, or the crop of one that was decoded.
SOURCE_IMAGE = struct(
    "pixels",
    "row_bytes",
    "channels",  # Interleaved values in a pixel.
    "planes",
    "plane_bytes",
    "top",  # With `left`, where the first pixel lies in the whole image.
    "left",
    "reduction",  # By how much the pixels were scaled down when they were decoded.
)
SOURCE_IMAGE_WORDS = SOURCE_IMAGE.itemsize // 8

# What a resampler does alike to every image.
RESAMPLE_OPTIONS = struct(
    "find_taps",
    "method",
    "padding",  # An index into PADDING_MODES.
    "cycle",  # The length of the next three arrays, whose values output planes take in turn.
    "shifts",
    "scales",
    "fills",  # In the output's type.
)

_ALIGNMENT = 64
_LARGEST_VECTOR = 8 * LANES
_TILE_WORDS = LANES * LANES + _ALIGNMENT // 8


@helper
def workspace_bytes(extent: int, scaled: int, length: int, channels: int) -> int:
    """The most scratch memory that one AXIS needs. A resampler takes the sum for both."""
    taps = 8 * length * (1 + most_taps(extent, scaled))
    return taps + (extent * channels + 2 * LANES) * _LARGEST_VECTOR


@helper
def _aligned(address: int) -> int:
    return address + -address % _ALIGNMENT


@helper
def _place_taps(taps: Any, axis: Any, free: int) -> int:
    """Give the arrays of `taps` memory from `free`, and return the address after them."""
    taps.most = most_taps(axis.extent, axis.scaled)
    taps.ranges, taps.weights = free, free + 8 * axis.length
    end: int = taps.weights + 8 * axis.length * taps.most
    return end


@helper
def find_both_taps(
    down: Any, across: Any, image: Any, geometry: int, options: Any, workspace: int, wide: bool
) -> int:
    """Complete the two TAPS, and return the address of the workspace that they leave."""
    y_axis, x_axis = nth_record(geometry, AXIS, Y), nth_record(geometry, AXIS, X)
    free = _aligned(_place_taps(across, x_axis, _place_taps(down, y_axis, workspace)))
    how = (image.reduction, options.method, options.padding, wide)
    call(options.find_taps, (address_of(down), address_of(y_axis), image.top, *how))
    call(options.find_taps, (address_of(across), address_of(x_axis), image.left, *how))
    return free


@helper
def fill_outputs(
    target: int, plane: int, channels: int, size: int, options: Any, word: Any
) -> None:
    """Give each of a source plane's channels `size` of its fill, as integers of the type `word`."""
    values = pointer(target, word)
    for output in range(plane * channels, (plane + 1) * channels):
        fill = pointer(options.fills, word)[output % options.cycle]
        for at in range(output * size, (output + 1) * size):
            values[at] = fill


@helper
def _is_whole_pixels(axis: Any, reduction: int) -> bool:
    """Whether each output along this AXIS is just one source pixel."""
    return bool(axis.extent == axis.scaled and reduction == 1)


@helper
def _split_colors(source: Any, count: int, target: Any) -> None:
    """Turn a line of RGB pixels into a line of each colour."""
    for x in range(count):
        for color in range(3):
            target[color * count + x] = source[3 * x + color]


@functools.cache
def resampler(source: str, finish: Finish) -> Kernel:
    """The kernel for source values of the type with the code `source`."""
    working, literal = finish.working, finish.literal()
    source_size, working_size = int(source[1:]), int(working[1:])
    arithmetic_size, target_size = int(finish.arithmetic[1:]), int(finish.target[1:])
    vector_bytes, source_vector_bytes = LANES * working_size, LANES * source_size
    target_word, wide = np.dtype(f"u{target_size}").type, working_size == 8
    is_bytes = source == "u1"

    def resample(
        image_at: Address,
        geometry: Address,
        options_at: Address,
        target: Address,
        workspace: Address,
    ) -> None:
        image, options = record(image_at, SOURCE_IMAGE), record(options_at, RESAMPLE_OPTIONS)
        y_axis, x_axis = nth_record(geometry, AXIS, Y), nth_record(geometry, AXIS, X)
        down = record(address_of(stack_words(TAPS_WORDS)), TAPS)
        across = record(address_of(stack_words(TAPS_WORDS)), TAPS)
        strip = find_both_taps(down, across, image, geometry, options, workspace, wide)

        # Locals, because the compiler must assume that any store changes a record.
        height, width, channels = y_axis.length, x_axis.length, image.channels
        y_ranges, y_weights = pointer(down.ranges, np.int32), down.weights
        x_ranges, x_weights = pointer(across.ranges, np.int32), across.weights
        y_stride, x_stride = down.most * working_size, across.most * working_size
        left, right, line_bytes = across.first, across.end, width * target_size
        values, shown = max(across.high - across.low, 0) * channels, min(right - left, LANES)
        pixel_step = channels * vector_bytes
        x_zero = strip - across.low * pixel_step
        tile = _aligned(address_of(stack_words(_TILE_WORDS)))
        spare = address_of(stack_words(LANES))
        # RGB that is only cropped or padded needs neither transposition, which halves the time.
        copies_lines = (
            channels == 3
            and shown == LANES
            and _is_whole_pixels(y_axis, image.reduction)
            and _is_whole_pixels(x_axis, image.reduction)
            and x_ranges[2 * right - 2] - x_ranges[2 * left] == right - left - 1
        )

        for plane in range(image.planes):
            if down.end - down.first < height or right - left < width:
                fill_outputs(target, plane, channels, height * width, options, target_word)
            row_bytes = image.row_bytes
            pixels = image.pixels + plane * image.plane_bytes
            pixels += across.low * channels * source_size
            if 0 < values < LANES:  # A whole vector would reach past the end of the source.
                copy = strip + LANES * vector_bytes - down.low * source_vector_bytes
                for row in range(down.low, down.high):
                    at = pixels + row * row_bytes
                    copy_bytes(copy + row * source_vector_bytes, at, values * source_size)
                pixels, row_bytes = copy, source_vector_bytes

            if is_bytes and copies_lines:
                for y in range(down.first, down.end):
                    line = pointer(pixels + y_ranges[2 * y] * row_bytes, np.uint8)
                    _split_colors(line, right - left, pointer(strip, np.uint8))
                    one = y_weights + y * y_stride  # The weight of a single tap.
                    for color in range(3):
                        output = plane * 3 + color
                        shift = options.shifts + output % options.cycle * arithmetic_size
                        scale = options.scales + output % options.cycle * arithmetic_size
                        at = target + (output * height + y) * line_bytes
                        origin = strip + color * (right - left) - left
                        for start in range(left, right, LANES):
                            x = min(start, right - LANES)
                            store(tile, blend(empty_sum(working), one, origin + x, source))
                            store_finished(literal, at + x * target_size, tile, shift, scale)
                continue

            for top in range(down.first, down.end if values else 0, LANES):
                count = min(down.end - top, LANES)
                for start in range(0, values, LANES):
                    value = max(min(start, values - LANES), 0)  # The last vector overlaps.
                    for row in range(top, top + count):
                        at = pixels + y_ranges[2 * row] * row_bytes + value * source_size
                        weight, total = y_weights + row * y_stride, empty_sum(working)
                        for _ in range(y_ranges[2 * row + 1]):
                            total = blend(total, weight, at, source)
                            weight, at = weight + working_size, at + row_bytes
                        store(tile + (row - top) * vector_bytes, total)
                    transpose(strip + value * vector_bytes, tile, working)

                for output in range(plane * channels, (plane + 1) * channels):
                    shift = options.shifts + output % options.cycle * arithmetic_size
                    scale = options.scales + output % options.cycle * arithmetic_size
                    channel = x_zero + output % channels * vector_bytes
                    for start in range(left, right, LANES):
                        first = min(start, right - shown)
                        for x in range(first, first + shown):
                            at = channel + x_ranges[2 * x] * pixel_step
                            weight = x_weights + x * x_stride
                            total = empty_sum(working)
                            for _ in range(x_ranges[2 * x + 1]):
                                total = blend(total, weight, at, working)
                                weight, at = weight + working_size, at + pixel_step
                            store(tile + (x - first) * vector_bytes, total)
                        transpose(tile, tile, working)
                        at = target + (output * height + top) * line_bytes + first * target_size
                        for blended in range(tile, tile + count * vector_bytes, vector_bytes):
                            prefetch(at + LANES * line_bytes)
                            if shown == LANES:
                                store_finished(literal, at, blended, shift, scale)
                            else:
                                store_finished(literal, spare, blended, shift, scale)
                                copy_bytes(at, spare, shown * target_size)
                            at += line_bytes

    return Kernel(resample)
