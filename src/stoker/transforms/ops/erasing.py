"""A random rectangle, painted over."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import helper
from stoker.native.numbers import is_float
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.compiler.random import random_below, random_normals
from stoker.transforms.ops.arguments import image_size, parse_fill, parse_probability
from stoker.transforms.ops.kernel_transform import KernelTransform, parse_range, plane_of

# `erasing.cl` repeats these. Areas and ratios are looked up as quantiles, because `exp` rounds
# differently from device to device, and a box must not.
_ATTEMPTS, _LEVELS = 10, 1024
_SIDES, _TALLER, _WIDER, _IS_NOISE, _VALUES = 0, 1024, 2048, 3072, 3073  # Places in the parameters.
_TOP, _LEFT, _NOISE = 20, 21, 22  # The numbers of the draws after the attempts' own.


class RandomErasing(KernelTransform):
    """Paint over a random rectangle of the last two axes.

    If none of ten rectangles that it draws fits, the sample stays as it is.

    Args:
        p: The probability that a sample is changed.
        scale: The (min, max) of the rectangle's share of the area.
        ratio: The (min, max) of its height over its width.
        value: A number, one for each channel, or `"random"` for standard normal noise, which needs
            floats.
        inplace: Accepted as in torchvision. It changes nothing: the source is never touched.
    """

    device_source = Path(__file__).with_suffix(".cl")

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,
    ) -> None:
        if isinstance(value, str) and value != "random":
            raise ConfigError(f'value must be numbers or "random", not {value!r}')
        self.p = parse_probability(p)
        self._scale = parse_range(scale, "scale", 0, 1)
        self._ratio = parse_range(ratio, "ratio", 1e-6, 1e6)
        self._value = None if isinstance(value, str) else value

    def _extend(self, chain: Chain, salt: int) -> None:
        if not chain.is_before_sizing:
            height, width = image_size(chain)
            chain.draw_ranges.append((height, width))
        super()._extend(chain, salt)

    def parameters(self, field: Field) -> ArrayLike:
        _, channels, height, width = four_axes(field)
        if self._value is None and not is_float(field.dtype):
            raise ConfigError('value="random" needs floats; put ToFloat() before it')
        values = parse_fill(0 if self._value is None else self._value, field, "value")
        quantiles = (np.arange(_LEVELS) + 0.5) / _LEVELS
        sides = np.sqrt(height * width * np.interp(quantiles, (0, 1), self._scale))
        taller = np.exp(np.interp(quantiles, (0, 1), [math.log(r) / 2 for r in self._ratio]))
        by_channel = np.broadcast_to(values, channels).astype(np.float64)
        return np.concatenate([sides, taller, 1 / taller, [self._value is None], by_channel])

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        frames, channels, full_height, full_width = sample.shape
        height, width = _draw_size(parameters, key, full_height, full_width)
        top = random_below(key, _TOP, full_height - height + 1)
        left = random_below(key, _LEFT, full_width - width + 1)
        for plane in range(frames * channels):
            image, value = plane_of(sample, plane), parameters[_VALUES + plane % channels]
            for y in range(height):
                start, first = (top + y) * full_width + left, _NOISE + (plane * height + y) * width
                if parameters[_IS_NOISE]:
                    for x in range(width):
                        image[start + x] = random_normals(key, first + x)[0]
                else:
                    for x in range(width):
                        image[start + x] = value


@helper
def _draw_size(parameters: Array, key: Any, full_height: int, full_width: int) -> tuple[int, int]:
    """The first box that is smaller than the image both ways, or an empty one."""
    for attempt in range(_ATTEMPTS):
        side = np.float32(parameters[_SIDES + random_below(key, 2 * attempt, _LEVELS)])
        ratio = random_below(key, 2 * attempt + 1, _LEVELS)
        height = np.rint(side * np.float32(parameters[_TALLER + ratio]))
        width = np.rint(side * np.float32(parameters[_WIDER + ratio]))
        if height < full_height and width < full_width:
            return int(height), int(width)
    return 0, 0
