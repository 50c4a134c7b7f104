"""A Gaussian blur of random strength."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import array_helper
from stoker.transforms.chain import Chain
from stoker.transforms.edits.base import KernelTransform, parse_range
from stoker.transforms.edits.random import random_uniform
from stoker.transforms.edits.stage import four_axes
from stoker.transforms.geometry import image_size
from stoker.units import parse_count

# Beyond this many sigmas a weight is lost in float32's rounding. `blur.cl` repeats it.
_REACH = 5.75
# Values filtered at a time: they stay in the first-level cache from one tap to the next.
_STRETCH = 1024


class GaussianBlur(KernelTransform):
    """Blur the last two axes, reflecting at the edges.

    `kernel_size` is odd: one number, or (width, height). `sigma` is one number, or a range from
    which each sample draws one.
    """

    device_source = Path(__file__).with_suffix(".cl")
    device_passes = 2

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)
    ) -> None:
        sides = [parse_count(side, "kernel_size") for side in np.ravel(kernel_size).tolist()]
        if len(sides) not in (1, 2) or not all(side % 2 for side in sides):
            raise ConfigError(f"kernel_size must be one or two odd numbers, not {kernel_size!r}")
        self._across, self._down = sides[0] // 2, sides[-1] // 2
        bounds = np.repeat(sigma, 2).tolist() if np.size(sigma) == 1 else sigma
        self._sigma = parse_range(bounds, "sigma", 1e-6, 1e6)

    def _extend(self, chain: Chain, salt: int) -> None:
        height, width = image_size(chain)
        if self._down >= height or self._across >= width:
            raise ConfigError("half the kernel_size must be less than the image's side")
        super()._extend(chain, salt)

    def parameters(self, field: Field) -> ArrayLike:
        low, high = self._sigma
        return low, high - low, self._across, self._down

    def scratch_size(self, field: Field) -> int:
        """Two padded planes for the host, or a whole sample for a device."""
        _, _, height, width = four_axes(field)
        padded = (height + 2 * self._down) * (width + 2 * self._across)
        return max(2 * padded, math.prod(field.shape))

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        sigma = parameters[0] + random_uniform(key, 0) * parameters[1]
        across = int(min(parameters[2], _REACH * sigma))
        down = int(min(parameters[3], _REACH * sigma))
        for frame in range(sample.shape[0]):
            for channel in range(sample.shape[1]):
                _blur(sample[frame, channel], sigma, across, down, scratch)


@array_helper
def _blur(image: Array, sigma: float, across: int, down: int, scratch: Array) -> None:
    """With its edges reflected, an image is one long row to both filters, which suits vectors."""
    height, width = image.shape
    pitch = width + 2 * across
    padded, spare = scratch, scratch[(height + 2 * down) * pitch :]
    for y in range(height + 2 * down):
        row = padded[y * pitch :]
        _copy(row[across:], image[height - 1 - abs(height - 1 - abs(y - down))], width)
        for x in range(across):
            row[x], row[pitch - 1 - x] = row[2 * across - x], row[width - 1 + x]
    _filter(spare, padded, height * pitch, pitch, down, sigma)
    _filter(padded, spare, height * pitch - 2 * across, 1, across, sigma)
    for y in range(height):
        _copy(image[y], padded[y * pitch :], width)


@array_helper
def _filter(target: Array, source: Array, count: int, step: int, radius: int, sigma: float) -> None:
    """`target[i]` gets the weighted mean of `2 * radius + 1` values from `source[i]` on."""
    real = target.dtype.type
    # Each weight is the one before it times `fall`, which itself falls by a constant factor.
    first_fall = math.exp(-0.5 / (sigma * sigma))
    total, weight, fall = 1.0, 1.0, first_fall
    for _ in range(radius):
        weight, fall = weight * fall, fall * first_fall * first_fall
        total += 2 * weight
    for start in range(0, count, _STRETCH):
        sums, middle, length = target[start:], start + radius * step, min(_STRETCH, count - start)
        values, weight, fall = source[middle:], 1 / total, first_fall
        for i in range(length):
            sums[i] = real(weight) * values[i]
        for tap in range(1, radius + 1):
            weight, fall = weight * fall, fall * first_fall * first_fall
            before, after = source[middle - tap * step :], source[middle + tap * step :]
            for i in range(length):
                sums[i] += real(weight) * (before[i] + after[i])


@array_helper
def _copy(target: Array, source: Array, count: int) -> None:
    for i in range(count):
        target[i] = source[i]
