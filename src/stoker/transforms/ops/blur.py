"""A Gaussian blur of random strength."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import array_helper
from stoker.native.memory import copy_bytes
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.compiler.random import random_uniform
from stoker.transforms.ops.arguments import image_size
from stoker.transforms.ops.kernel_transform import KernelTransform, parse_range
from stoker.units import parse_count, parse_list

# Beyond this many sigmas a weight is lost in float32's rounding. `blur.cl` repeats it.
_REACH = 5.75
# Values filtered at a time: they stay in the first-level cache from one tap to the next.
_STRETCH = 1024


class GaussianBlur(KernelTransform):
    """Blur the last two axes, reflecting at the edges.

    Args:
        kernel_size: An odd number of pixels, or two as (width, height). Half of it must be less
            than the image's side.
        sigma: The standard deviation in pixels, or a (min, max) from which each sample draws one.
    """

    device_source = Path(__file__).with_suffix(".cl")
    _suits_masks = False
    device_passes = 2

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)
    ) -> None:
        sides = [
            parse_count(side, "kernel_size") for side in parse_list(kernel_size, "kernel_size")
        ]
        if len(sides) not in (1, 2) or not all(side % 2 for side in sides):
            raise ConfigError(f"kernel_size must be one or two odd numbers, not {kernel_size!r}")
        self._across, self._down = sides[0] // 2, sides[-1] // 2
        sigmas = parse_list(sigma, "sigma")
        bounds = sigmas * 2 if len(sigmas) == 1 else sigma
        self._sigma = parse_range(bounds, "sigma", 1e-6, 1e6)

    def _extend(self, chain: Chain, salt: int) -> None:
        if not chain.is_before_sizing:
            image_size(chain)
        super()._extend(chain, salt)

    def parameters(self, field: Field) -> ArrayLike:
        if self._down >= field.shape[-2] or self._across >= field.shape[-1]:
            raise ConfigError("half the blur's kernel_size must be less than the image's side")
        low, high = self._sigma
        return low, high - low, self._across, self._down

    def scratch_size(self, field: Field) -> int:
        # Weights and two padded planes for the host, or a whole sample for a device.
        _, _, height, width = four_axes(field)
        padded = (height + 2 * self._down) * _aligned(width + 2 * self._across)
        return max(_aligned(self._across + self._down + 2) + 2 * padded, math.prod(field.shape))

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        sigma = parameters[0] + random_uniform(key, 0) * parameters[1]
        across = scratch[: int(min(parameters[2], _REACH * sigma)) + 1]
        down = scratch[len(across) :][: int(min(parameters[3], _REACH * sigma)) + 1]
        planes = scratch[_aligned(len(across) + len(down)) :]
        _weigh(across, sigma)
        _weigh(down, sigma)
        for frame in range(sample.shape[0]):
            for channel in range(sample.shape[1]):
                _blur(sample[frame, channel], across, down, planes)


@array_helper
def _blur(image: Array, x_weights: Array, y_weights: Array, scratch: Array) -> None:
    """With its edges reflected, an image is one long row to both filters, which suits vectors."""
    height, width = image.shape
    across, down = len(x_weights) - 1, len(y_weights) - 1
    filled = width + 2 * across
    pitch = _aligned(filled)
    padded, spare = scratch, scratch[(height + 2 * down) * pitch :]
    for y in range(height + 2 * down):
        row = padded[y * pitch :]
        _copy(row[across:], image[height - 1 - abs(height - 1 - abs(y - down))], width)
        for x in range(across):
            row[x], row[filled - 1 - x] = row[2 * across - x], row[width - 1 + x]
        for x in range(filled, pitch):  # Left as they are, these could be slow denormals.
            row[x] = 0
    _filter(spare, padded, height * pitch, pitch, y_weights)
    _filter(padded, spare, height * pitch - 2 * across, 1, x_weights)
    for y in range(height):
        _copy(image[y], padded[y * pitch :], width)


@array_helper
def _aligned(count: int) -> int:
    """Whole cache lines of float32, so that the loads of the y filter never straddle two."""
    return (count + 15) // 16 * 16


@array_helper
def _weigh(weights: Array, sigma: float) -> None:
    """The weights of the middle value and of those ever further from it."""
    total = -1.0
    for tap in range(len(weights)):
        weights[tap] = math.exp(-0.5 * (tap / sigma) ** 2)
        total += 2 * weights[tap]
    for tap in range(len(weights)):
        weights[tap] /= total


@array_helper
def _filter(target: Array, source: Array, count: int, step: int, weights: Array) -> None:
    """`target[i]` gets the weighted mean of values that lie `step` apart, from `source[i]` on."""
    radius = len(weights) - 1
    for start in range(0, count, _STRETCH):
        sums, middle, length = target[start:], start + radius * step, min(_STRETCH, count - start)
        values, weight = source[middle:], weights[0]
        if radius % 2:
            a, b, outer = source[start:], source[middle + radius * step :], weights[radius]
            for i in range(length):
                sums[i] = weight * values[i] + outer * (a[i] + b[i])
        else:
            for i in range(length):
                sums[i] = weight * values[i]
        for tap in range(1, radius, 2):  # Two taps at a time halve the traffic to `sums`.
            a, b = source[middle - tap * step :], source[middle + tap * step :]
            c, d = source[middle - (tap + 1) * step :], source[middle + (tap + 1) * step :]
            inner, outer = weights[tap], weights[tap + 1]
            for i in range(length):
                sums[i] += inner * (a[i] + b[i]) + outer * (c[i] + d[i])


@array_helper
def _copy(target: Array, source: Array, count: int) -> None:
    copy_bytes(target.ctypes.data, source.ctypes.data, count * source.itemsize)
