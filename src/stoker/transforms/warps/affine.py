"""An affine warp that the kernel of a `KernelTransform` can call, on the host and on devices."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.compile import array_helper, helper
from stoker.native.memory import address_of, pointer, record, stack_words
from stoker.transforms.warps.resample import (
    MAP_FLOATS,
    RESAMPLING,
    RESAMPLING_WORDS,
    multiply_add,
    resample_row,
)

# What must stand before a device source that calls `warp_affine`.
DEVICE_SOURCES = (Path(__file__).with_name("resample.cl"), Path(__file__).with_suffix(".cl"))

_F32 = np.float32
_MAP_WORDS = MAP_FLOATS // 2


@functools.cache
def affine_warp(order: int) -> Callable[..., None]:
    """The helper that blends by `order`, LINEAR or CUBIC, so that a kernel holds only one."""

    def warp_affine(
        target: Array,
        source: Array,
        matrix: Any,
        blends: bool,
        fills: Array,
        fades: bool,
        limits: Array,
    ) -> None:
        """Fill the start of `target` from `source`, which is (frames, channels, height, width).

        The six numbers of `matrix` take the target's (x, y, 1) to the source's x, and then to its
        y, counted from the centre. RESAMPLING explains the arguments after it.
        """
        frames, channels, height, width = source.shape
        resampling = record(address_of(stack_words(RESAMPLING_WORDS)), RESAMPLING)
        resampling.depth = resampling.new_depth = 1
        resampling.height = resampling.new_height = height
        resampling.width = resampling.new_width = width
        resampling.planes, resampling.fills = channels, fills.ctypes.data
        resampling.blends, resampling.fades, resampling.limits = blends, fades, limits.ctypes.data
        rows = pointer(address_of(stack_words(_MAP_WORDS)), np.float32)
        _set_map(rows, matrix, _F32(height / 2), _F32(width / 2))
        resampling_at, map_at = address_of(resampling), address_of(rows)
        for frame in range(frames):
            skipped = frame * source.strides[0]
            to = pointer(np.int64(target.ctypes.data) + skipped, source.dtype)
            origin = pointer(np.int64(source.ctypes.data) + skipped, source.dtype)
            for row in range(height):
                resample_row(2, order, to, origin, resampling_at, map_at, (0, row, 0))

    return array_helper(warp_affine)


@helper
def _set_map(rows: Any, matrix: Any, y: Any, x: Any) -> None:
    """The map of `matrix`, for an image whose centre is at (y, x)."""
    for i in range(MAP_FLOATS):
        rows[i] = i % 5 == 0
    for at, first, centre in ((4, 3, y), (8, 0, x)):
        by_x, by_y, shift = _F32(matrix[first]), _F32(matrix[first + 1]), _F32(matrix[first + 2])
        rows[at + 1], rows[at + 2] = by_y, by_x
        rows[at + 3] = multiply_add(by_x, -x, multiply_add(by_y, -y, shift + centre))
