"""Packets: squares of neighbouring pixels, whose rays the host traces together, one to a lane.

They cover a block's rectangle of pixels row by row. Those at its right and lower edges may stick
out. The kernels use explicit vectors, since LLVM vectorises no loop that branches as much as a walk
through an octree does.
"""

from typing import Any

import numpy as np

from stoker.native.compile import inline_helper
from stoker.native.memory import address_of, pointer, stack_words
from stoker.native.simd import vectors
from stoker.native.simd.vectors import LANES, Vector
from stoker.volume.kernels.parameters import RECT
from stoker.volume.model.visibility import Rect

_COLUMNS = 4
_ROWS = LANES // _COLUMNS


def count(rect: Rect) -> int:
    return -(-rect.width // _COLUMNS) * -(-rect.height // _ROWS)


@inline_helper
def pixel_centres(params: Any, packet: int) -> tuple[Vector, Vector]:
    """The column and the row of each ray's pixel centre, in the whole image."""
    left, top, _, _ = _extent(params, packet)
    rows = vectors.floor(vectors.lane_numbers() * (1 / _COLUMNS))
    columns = vectors.lane_numbers() - rows * _COLUMNS
    return columns + (params[RECT] + left + 0.5), rows + (params[RECT + 1] + top + 0.5)


@inline_helper
def read(params: Any, packet: int, image: Any, channel: int, channels: int) -> Vector:
    """One channel of an image of the rectangle, and -1 outside it."""
    left, top, columns, rows = _extent(params, packet)
    values = pointer(address_of(stack_words(LANES)), np.float64)
    vectors.store(values, vectors.splat(-1.0))
    for row in range(rows):
        first = (top + row) * int(params[RECT + 2]) + left
        for column in range(columns):
            values[row * _COLUMNS + column] = image[(first + column) * channels + channel]
    return vectors.load(values, "f8")


@inline_helper
def write(params: Any, packet: int, image: Any, channels: tuple[Vector, ...]) -> None:
    left, top, columns, rows = _extent(params, packet)
    values = pointer(address_of(stack_words(LANES)), np.float64)
    for channel in range(len(channels)):
        vectors.store(values, channels[channel])
        for row in range(rows):
            first = (top + row) * int(params[RECT + 2]) + left
            for column in range(columns):
                image[(first + column) * len(channels) + channel] = values[row * _COLUMNS + column]


@inline_helper
def _extent(params: Any, packet: int) -> tuple[int, int, int, int]:
    """The left, top, width and height of the packet within the rectangle."""
    width, height = int(params[RECT + 2]), int(params[RECT + 3])
    across = (width + _COLUMNS - 1) // _COLUMNS
    left, top = packet % across * _COLUMNS, packet // across * _ROWS
    return left, top, min(width - left, _COLUMNS), min(height - top, _ROWS)
