"""Normal noise on every value."""

import math
import numbers
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.transforms.compiler.random import random_normals
from stoker.transforms.ops.kernel_transform import KernelTransform, clamp, white_level
from stoker.units import parse_array, parse_flag


class GaussianNoise(KernelTransform):
    """Add normal noise to every value, on a scale where white is 1.

    It takes unsigned integers or floats.

    Args:
        mean: The mean of the noise.
        sigma: Its standard deviation.
        clip: Whether floats are then clipped to [0, 1]. Integers always keep to their range.
    """

    device_source = Path(__file__).with_suffix(".cl")
    _suits_masks = False

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        real = all(isinstance(x, numbers.Real) for x in (mean, sigma))
        finite = real and np.isfinite(parse_array((mean, sigma), "mean and sigma", float)).all()
        if not finite or sigma < 0:
            raise ConfigError(f"mean and sigma must be finite, sigma >= 0; got {mean!r}, {sigma!r}")
        self._mean, self._sigma, self._clip = float(mean), float(sigma), parse_flag(clip, "clip")

    def parameters(self, field: Field) -> ArrayLike:
        white = white_level(field)
        bounds = (0, white) if self._clip or field.dtype.kind == "u" else (-math.inf, math.inf)
        return (self._mean * white, self._sigma * white, *bounds)

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        mean, sigma, low, high = parameters[0], parameters[1], parameters[2], parameters[3]
        values, pairs = sample.ravel(), sample.size // 2
        later = values[pairs:]
        for i in range(pairs):
            first, second = random_normals(key, i)
            values[i] = clamp(values[i] + (mean + sigma * first), low, high)
            later[i] = clamp(later[i] + (mean + sigma * second), low, high)
        if sample.size % 2:
            values[-1] = clamp(
                values[-1] + (mean + sigma * random_normals(key, pairs)[0]), low, high
            )
