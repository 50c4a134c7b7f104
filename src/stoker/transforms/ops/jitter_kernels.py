"""The changes of colour that `ColorJitter` and policies share, with twins in a `.cl` file."""

import functools
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import helper
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.ops.kernel_transform import clamp, plane_of, white_level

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


@helper
def blend(sample: Array, frame: int, change: int, amount: Any, parameters: Array) -> None:
    """Change brightness, contrast or saturation. `parameters` starts with `white_and_luma`."""
    real, white, (_, channels, height, width) = sample.dtype.type, parameters[WHITE], sample.shape
    rest, pixels = real(1) - amount, height * width
    if change == SATURATION and channels == 3:
        to_red, to_green, to_blue = parameters[_LUMA], parameters[_LUMA + 1], parameters[_LUMA + 2]
        red, green, blue = planes(sample, frame)
        for i in range(pixels):
            r, g, b = red[i], green[i], blue[i]
            gray = (to_red * r + to_green * g + to_blue * b) * rest
            red[i] = clamp(r * amount + gray, real(0), white)
            green[i] = clamp(g * amount + gray, real(0), white)
            blue[i] = clamp(b * amount + gray, real(0), white)
    elif change != SATURATION:
        gray, values = real(0), plane_of(sample, frame * channels)
        for channel in range(channels if change == CONTRAST else 0):
            mean = _mean(plane_of(sample, frame * channels + channel), pixels, real)
            gray += parameters[_LUMA + channel] * mean * rest
        for i in range(channels * pixels):
            values[i] = clamp(values[i] * amount + gray, real(0), white)


@helper
def turn_hue(sample: Array, frame: int, turns: Any) -> None:
    """Hue counts in sixths of a turn. A channel is full within 1 of its own, and least beyond 2."""
    real = sample.dtype.type
    zero, one, two, four, six = real(0), real(1), real(2), real(4), real(6)
    red, green, blue = planes(sample, frame)
    for i in range(sample.shape[2] * sample.shape[3]):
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


@functools.partial(helper, fastmath={"reassoc"})
def _mean(values: Any, count: int, real: Any) -> Any:
    total = real(0)
    for i in range(count):
        total += values[i]
    return total / real(count)


@helper
def planes(sample: Array, frame: int) -> tuple[Any, Any, Any]:
    red = 3 * frame
    return plane_of(sample, red), plane_of(sample, red + 1), plane_of(sample, red + 2)
