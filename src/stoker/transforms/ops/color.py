"""Changes of brightness, contrast and colour."""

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
from stoker.native.hashing import make_key
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.compiler.random import random_below, random_uniform
from stoker.transforms.compiler.transform import Transform
from stoker.transforms.ops.arguments import parse_probability
from stoker.transforms.ops.jitter_kernels import (
    BRIGHTNESS,
    CONTRAST,
    HUE,
    LUMA_WEIGHTS,
    NOTHING,
    SATURATION,
    blend,
    count_channels,
    jitter_scratch_size,
    planes,
    turn_hue,
    white_and_luma,
)
from stoker.transforms.ops.kernel_transform import KernelTransform, parse_range, plane_of
from stoker.units import parse_array, parse_count

Jitter: TypeAlias = float | Sequence[float] | None

# `jitter.cl` repeats these.
_LOWS, _WIDTHS, _CHANCE, _ORDERS = 4, 8, 12, 13  # Places in the parameters.
_ORDER, _HAPPENS = 4, 5  # The numbers of the draws after those of the four amounts.


class RandomGrayscale(KernelTransform):
    """Set all three channels to the pixel's luma, in some samples.

    An image of one channel stays as it is.

    Args:
        p: The probability that a sample is changed.
    """

    device_source = Path(__file__).with_name("grayscale.cl")

    def __init__(self, p: float = 0.1) -> None:
        self.p = parse_probability(p)

    def parameters(self, field: Field) -> ArrayLike:
        count_channels(field)
        return LUMA_WEIGHTS

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        to_red, to_green, to_blue = parameters[0], parameters[1], parameters[2]
        for frame in range(len(sample) if sample.shape[1] == 3 else 0):
            red, green, blue = planes(sample, frame)
            for i in range(sample.shape[2] * sample.shape[3]):
                red[i] = green[i] = blue[i] = (
                    to_red * red[i] + to_green * green[i] + to_blue * blue[i]
                )


class Grayscale(Transform):
    """Turn an image of 1 or 3 channels into its luma.

    Args:
        num_output_channels: 1, or 3 for three equal channels.
    """

    _can_be_conditional = _keeps_targets = True

    def __init__(self, num_output_channels: int = 1) -> None:
        self._channels = parse_count(num_output_channels, "num_output_channels")
        if self._channels not in (1, 3):
            raise ConfigError(f"num_output_channels must be 1 or 3, not {num_output_channels!r}")

    def _extend(self, chain: Chain, salt: int) -> None:
        channels = count_channels(chain.field)
        if chain.conditions and channels != self._channels:
            raise ConfigError(f"for some samples only, it must keep their {channels} channels")
        if channels == 3:
            RandomGrayscale(1)._extend(chain, salt)
        if channels != self._channels:
            chain.repeat_first_channel(self._channels)


class ColorJitter(KernelTransform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    It takes 1 or 3 channels, of unsigned integers or of floats from 0 to 1. Each argument is a
    (min, max), one number for how far the range reaches on both sides of no change, or None for no
    change.

    Args:
        brightness: Factors, where 0 gives black and 1 changes nothing.
        contrast: Factors, where 0 gives an even grey and 1 changes nothing.
        saturation: Factors, where 0 takes all colour out and 1 changes nothing.
        hue: Turns of the colour wheel, from -0.5 to 0.5.
    """

    device_source = tuple(map(Path(__file__).with_name, ("jitter_kernels.cl", "jitter.cl")))
    _suits_masks = False

    # The 24 orders to draw from, and the probability of each change.
    _orders: Sequence[Sequence[int]] = tuple(itertools.permutations(range(4)))
    _chance = 1.0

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
        self.device_passes = 3 if self._ranges[CONTRAST] else 1

    def parameters(self, field: Field) -> ArrayLike:
        in_color = count_channels(field) == 3
        changes = [
            change if bounds and (in_color or change < SATURATION) else NOTHING
            for change, bounds in enumerate(self._ranges)
        ]
        lows, highs = np.array([bounds or (0, 0) for bounds in self._ranges]).T
        orders = np.take(changes, self._orders).ravel()
        return [*white_and_luma(field), *lows, *(highs - lows), self._chance, *orders]

    def scratch_size(self, field: Field) -> int:
        return jitter_scratch_size(field)

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        order = _ORDERS + 4 * random_below(key, _ORDER, 24)
        for frame in range(len(sample)):
            for place in range(order, order + 4):
                change = int(parameters[place])
                happens = random_uniform(key, _HAPPENS + change) < parameters[_CHANCE]
                if happens and change != NOTHING:
                    amount = random_uniform(key, change) * parameters[_WIDTHS + change]
                    amount += parameters[_LOWS + change]
                    if change == HUE:
                        turn_hue(sample, frame, amount)
                    else:
                        blend(sample, frame, change, amount, parameters)


class RandomPhotometricDistort(ColorJitter):
    """Apply SSD's four jitters and its shuffle of the channels, each by chance.

    Contrast changes right after brightness, or else after saturation and hue. The ranges are given
    as for `ColorJitter`.

    Args:
        brightness: The range of factors for brightness.
        contrast: The range of factors for contrast.
        saturation: The range of factors for saturation.
        hue: The range of turns of the colour wheel, from -0.5 to 0.5.
        p: The probability of each of the five changes.
    """

    _orders = (
        (BRIGHTNESS, CONTRAST, SATURATION, HUE),
        (BRIGHTNESS, SATURATION, HUE, CONTRAST),
    ) * 12

    def __init__(
        self,
        brightness: Jitter = (0.875, 1.125),
        contrast: Jitter = (0.5, 1.5),
        saturation: Jitter = (0.5, 1.5),
        hue: Jitter = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__(brightness, contrast, saturation, hue)
        self._chance = parse_probability(p)

    def _extend(self, chain: Chain, salt: int) -> None:
        super()._extend(chain, salt)
        if count_channels(chain.field) == 3:
            _ShuffleChannels(self._chance)._extend(chain, make_key(salt, "channels"))


class _ShuffleChannels(KernelTransform):
    """With probability `p`, put three channels in any of their six orders."""

    device_source = Path(__file__).with_name("shuffle_channels.cl")

    def __init__(self, p: float) -> None:
        self.p = p

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        for last in range(2, 0, -1):  # Fisher and Yates's shuffle.
            other = random_below(key, last, last + 1)
            for frame in range(len(sample) if other != last else 0):
                first, second = (
                    plane_of(sample, 3 * frame + other),
                    plane_of(sample, 3 * frame + last),
                )
                for i in range(sample.shape[2] * sample.shape[3]):
                    first[i], second[i] = second[i], first[i]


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
