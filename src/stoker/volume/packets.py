"""Squares of neighbouring pixels, whose rays the host traces together.

They tile a block's window by rows. Those at its right and lower edges may stick out.
"""

from typing import Any

import numpy as np

from stoker.native.compile import inline_helper
from stoker.native.memory import address_of, pointer, stack_words
from stoker.native.simd import vectors
from stoker.native.simd.vectors import LANES, Vector
from stoker.volume.frames import WINDOW
from stoker.volume.visibility import Window

_COLUMNS = 4
_ROWS = LANES // _COLUMNS


def count(window: Window) -> int:
    return -(-window.width // _COLUMNS) * -(-window.height // _ROWS)


@inline_helper
def pixel_centres(frame: Any, packet: int) -> tuple[Vector, Vector]:
    """Columns and rows, in the whole image."""
    left, top, _, _ = _extent(frame, packet)
    rows = vectors.floor(vectors.lane_numbers() * (1 / _COLUMNS))
    columns = vectors.lane_numbers() - rows * _COLUMNS
    return columns + (frame[WINDOW] + left + 0.5), rows + (frame[WINDOW + 1] + top + 0.5)


@inline_helper
def read(frame: Any, packet: int, image: Any, channel: int, channels: int) -> Vector:
    """One channel of an image of the window, and -1 outside it."""
    left, top, columns, rows = _extent(frame, packet)
    values = pointer(address_of(stack_words(LANES)), np.float64)
    vectors.store(values, vectors.splat(-1.0))
    for row in range(rows):
        first = (top + row) * int(frame[WINDOW + 2]) + left
        for column in range(columns):
            values[row * _COLUMNS + column] = image[(first + column) * channels + channel]
    return vectors.load(values, "f8")


@inline_helper
def write(frame: Any, packet: int, image: Any, channels: tuple[Vector, ...]) -> None:
    left, top, columns, rows = _extent(frame, packet)
    values = pointer(address_of(stack_words(LANES)), np.float64)
    for channel in range(len(channels)):
        vectors.store(values, channels[channel])
        for row in range(rows):
            first = (top + row) * int(frame[WINDOW + 2]) + left
            for column in range(columns):
                image[(first + column) * len(channels) + channel] = values[row * _COLUMNS + column]


@inline_helper
def _extent(frame: Any, packet: int) -> tuple[int, int, int, int]:
    """The left, top, width and height of the packet within the window."""
    width, height = int(frame[WINDOW + 2]), int(frame[WINDOW + 3])
    across = (width + _COLUMNS - 1) // _COLUMNS
    left, top = packet % across * _COLUMNS, packet // across * _ROWS
    return left, top, min(width - left, _COLUMNS), min(height - top, _ROWS)
