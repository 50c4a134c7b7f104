"""The changes of colour that `ColorJitter` and policies share, with twins in a `.cl` file."""

import functools
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import array_helper
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.ops.kernel_transform import clamp, white_level

BRIGHTNESS, CONTRAST, SATURATION, HUE, NOTHING = range(5)
WHITE, _LUMA = 0, 1  # Places in the parameters.
_PIXELS_PER_SUBTOTAL, _SUMS = 32, 16

LUMA_WEIGHTS = (0.2989, 0.587, 0.114)


def count_channels(field: Field) -> int:
    channels = four_axes(field)[1]
    if len(field.shape) < 2 or channels not in (1, 3):
        hint = "; put ChannelsFirst() before it" if field.shape[-1:] in [(1,), (3,)] else ""
        raise ConfigError(f"it needs images of 1 or 3 channels, as (..., C, H, W){hint}")
    return channels


def white_and_luma(field: Field) -> list[float]:
    luma = LUMA_WEIGHTS if count_channels(field) == 3 else (1, 0, 0)
    return [white_level(field), *luma]


def jitter_scratch_size(field: Field) -> int:
    frames, _, height, width = four_axes(field)
    return frames * (_SUMS + -(-height * width // _PIXELS_PER_SUBTOTAL))


@array_helper
def blend(image: Array, change: int, amount: Any, parameters: Array) -> None:
    """Change brightness, contrast or saturation. `parameters` starts with `white_and_luma`."""
    real, white = image.dtype.type, parameters[WHITE]
    if change == SATURATION:
        rest = real(1) - amount
        to_red, to_green, to_blue = parameters[_LUMA], parameters[_LUMA + 1], parameters[_LUMA + 2]
        red, green, blue = planes(image)
        for i in range(len(red)):
            r, g, b = red[i], green[i], blue[i]
            gray = (to_red * r + to_green * g + to_blue * b) * rest
            red[i] = clamp(r * amount + gray, real(0), white)
            green[i] = clamp(g * amount + gray, real(0), white)
            blue[i] = clamp(b * amount + gray, real(0), white)
    else:
        gray, values = real(0), image.ravel()
        for channel in range(len(image) if change == CONTRAST else 0):
            gray += parameters[_LUMA + channel] * _mean(image[channel].ravel()) * (real(1) - amount)
        for i in range(len(values)):
            values[i] = clamp(values[i] * amount + gray, real(0), white)


@array_helper
def turn_hue(image: Array, turns: Any) -> None:
    """Hue counts in sixths of a turn. A channel is full within 1 of its own, and least beyond 2."""
    real = image.dtype.type
    zero, one, two, four, six = real(0), real(1), real(2), real(4), real(6)
    red, green, blue = planes(image)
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
def planes(image: Array) -> tuple[Array, Array, Array]:
    return image[0].ravel(), image[1].ravel(), image[2].ravel()
