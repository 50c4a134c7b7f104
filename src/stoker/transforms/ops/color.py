"""Changes of brightness, contrast and colour."""

import functools
import itertools
import math
import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import array_helper
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.compiler.random import random_below, random_uniform
from stoker.transforms.ops.arguments import parse_probability
from stoker.transforms.ops.kernel_transform import KernelTransform, clamp, parse_range, white_level
from stoker.units import parse_array

Jitter: TypeAlias = float | Sequence[float] | None

# `jitter.cl` repeats these.
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE, _NOTHING = range(5)
_WHITE, _LUMA, _LOWS, _WIDTHS, _ORDERS = 0, 1, 4, 8, 12  # Places in the parameters.
_PIXELS_PER_SUBTOTAL, _SUMS = 32, 16

_LUMA_WEIGHTS = (0.2989, 0.587, 0.114)


class RandomGrayscale(KernelTransform):
    """With probability `p`, set all three channels to the pixel's luma."""

    device_source = Path(__file__).with_name("grayscale.cl")

    def __init__(self, p: float = 0.1) -> None:
        self.p = parse_probability(p)

    def parameters(self, field: Field) -> ArrayLike:
        _count_channels(field)
        return _LUMA_WEIGHTS

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        to_red, to_green, to_blue = parameters[0], parameters[1], parameters[2]
        for frame in range(len(sample) if sample.shape[1] == 3 else 0):
            red, green, blue = _planes(sample[frame])
            for i in range(len(red)):
                red[i] = green[i] = blue[i] = (
                    to_red * red[i] + to_green * green[i] + to_blue * blue[i]
                )


class ColorJitter(KernelTransform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is a (min, max) range of factors, or of turns for the hue, or one number for how far the
    range reaches on both sides of no change.
    """

    device_source = Path(__file__).with_name("jitter.cl")

    def __init__(
        self,
        brightness: Jitter = None,
        contrast: Jitter = None,
        saturation: Jitter = None,
        hue: Jitter = None,
    ) -> None:
        self._ranges = [
            _parse_jitter(brightness, "brightness", 1, 0, math.inf),
            _parse_jitter(contrast, "contrast", 1, 0, math.inf),
            _parse_jitter(saturation, "saturation", 1, 0, math.inf),
            _parse_jitter(hue, "hue", 0, -0.5, 0.5),
        ]
        # Contrast needs the image's mean, which takes a device two passes more.
        self.device_passes = 3 if self._ranges[_CONTRAST] else 1

    def parameters(self, field: Field) -> ArrayLike:
        in_color = _count_channels(field) == 3
        changes = [
            change if bounds and (in_color or change < _SATURATION) else _NOTHING
            for change, bounds in enumerate(self._ranges)
        ]
        lows, highs = np.array([bounds or (0, 0) for bounds in self._ranges]).T
        luma = _LUMA_WEIGHTS if in_color else (1, 0, 0)
        orders = np.ravel(list(itertools.permutations(changes)))
        return [white_level(field), *luma, *lows, *(highs - lows), *orders]

    def scratch_size(self, field: Field) -> int:
        frames, _, height, width = four_axes(field)
        return frames * (_SUMS + -(-height * width // _PIXELS_PER_SUBTOTAL))

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        order = _ORDERS + 4 * random_below(key, 4, 24)
        for frame in range(len(sample)):
            for place in range(order, order + 4):
                change = int(parameters[place])
                if change != _NOTHING:
                    amount = random_uniform(key, change) * parameters[_WIDTHS + change]
                    _apply(sample[frame], change, parameters[_LOWS + change] + amount, parameters)


@array_helper
def _apply(image: Array, change: int, amount: Any, parameters: Array) -> None:
    real, white = image.dtype.type, parameters[_WHITE]
    if change == _HUE:
        _turn_hue(image, amount)
    elif change == _SATURATION:
        rest = real(1) - amount
        to_red, to_green, to_blue = parameters[_LUMA], parameters[_LUMA + 1], parameters[_LUMA + 2]
        red, green, blue = _planes(image)
        for i in range(len(red)):
            r, g, b = red[i], green[i], blue[i]
            gray = (to_red * r + to_green * g + to_blue * b) * rest
            red[i] = clamp(r * amount + gray, real(0), white)
            green[i] = clamp(g * amount + gray, real(0), white)
            blue[i] = clamp(b * amount + gray, real(0), white)
    else:
        gray, values = real(0), image.ravel()
        for channel in range(len(image) if change == _CONTRAST else 0):
            gray += parameters[_LUMA + channel] * _mean(image[channel].ravel()) * (real(1) - amount)
        for i in range(len(values)):
            values[i] = clamp(values[i] * amount + gray, real(0), white)


@array_helper
def _turn_hue(image: Array, turns: Any) -> None:
    """Hue counts in sixths of a turn. A channel is full within 1 of its own, and least beyond 2."""
    real = image.dtype.type
    zero, one, two, four, six = real(0), real(1), real(2), real(4), real(6)
    red, green, blue = _planes(image)
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        most = max(r, g, b)
        chroma = most - min(r, g, b)
        lean = g - b if most == r else b - r if most == g else r - g
        hue = zero if most == r else two if most == g else four
        hue += lean / (chroma if chroma > zero else one) + six * turns
        hue -= six * np.rint(hue * real(1 / 6))
        red[i] = most - chroma * clamp(abs(hue) - one, zero, one)
        green[i] = most - chroma * clamp(min(abs(hue - two), hue + four) - one, zero, one)
        blue[i] = most - chroma * clamp(min(abs(hue + two), four - hue) - one, zero, one)


@functools.partial(array_helper, fastmath={"reassoc"})
def _mean(values: Array) -> Any:
    total = values.dtype.type(0)
    for i in range(len(values)):
        total += values[i]
    return total / values.dtype.type(len(values))


@array_helper
def _planes(image: Array) -> tuple[Array, Array, Array]:
    return image[0].ravel(), image[1].ravel(), image[2].ravel()


def _count_channels(field: Field) -> int:
    channels = four_axes(field)[1]
    if len(field.shape) < 2 or channels not in (1, 3):
        hint = "; put ChannelsFirst() before it" if field.shape[-1:] in [(1,), (3,)] else ""
        raise ConfigError(f"it needs images of 1 or 3 channels, as (..., C, H, W){hint}")
    return channels


def _parse_jitter(
    jitter: Jitter, name: str, neutral: float, lowest: float, highest: float
) -> tuple[float, float] | None:
    if jitter is None:
        return None
    if isinstance(jitter, numbers.Real):
        reach = float(parse_array(jitter, name, np.float64))
        if not 0 <= reach <= highest:
            raise ConfigError(f"{name} must be from 0 to {highest}, not {jitter!r}")
        jitter = (max(neutral - reach, lowest), neutral + reach)
    bounds = parse_range(jitter, name, lowest, highest)
    return None if bounds == (neutral, neutral) else bounds
