"""A random gamma curve over each channel's own range, as in nnU-Net."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array, Field
from stoker.native.compile import helper
from stoker.native.memory import pointer
from stoker.transforms.compiler.in_place import four_axes
from stoker.transforms.compiler.random import fast_log, random_uniform
from stoker.transforms.ops.arguments import parse_probability
from stoker.transforms.ops.kernel_transform import KernelTransform, parse_range, plane_of
from stoker.transforms.ops.tone_kernels import LANES, extremes
from stoker.units import parse_flag

_F32, _I32 = np.float32, np.int32
# `gamma.cl` repeats these places in the parameters. Two ranges come first, as (low, width).
_INVERTS, _RETAINS = 4, 5


class RandomGamma3D(KernelTransform):
    """Raise each channel of a volume to a random power, as nnU-Net does.

    It takes (..., depth, height, width) of any range. A channel is scaled from its own extremes to
    [0, 1], raised, and scaled back.

    Args:
        gamma: The (min, max) of the power. If it reaches to both sides of 1, each side is as
            likely.
        p: The probability that a sample is changed.
        invert: Whether to scale to [1, 0], and so count down from the greatest value.
        retain_stats: Whether to restore each channel's mean and deviation.
    """

    device_source = tuple(map(Path(__file__).with_name, ("tone_kernels.cl", "gamma.cl")))
    _suits_masks = False

    def __init__(
        self,
        gamma: Sequence[float] = (0.7, 1.5),
        p: float = 0.5,
        *,
        invert: bool = False,
        retain_stats: bool = False,
    ) -> None:
        self._gamma, self.p = parse_range(gamma, "gamma", 0.001, 1000), parse_probability(p)
        self._inverts = parse_flag(invert, "invert")
        self._retains = parse_flag(retain_stats, "retain_stats")
        self.device_passes = 5 if self._retains else 3

    def parameters(self, field: Field) -> ArrayLike:
        if len(field.shape) < 3:
            raise ConfigError("it needs volumes, as (..., depth, height, width)")
        low, high = self._gamma
        ranges = (low, 1 - low, 1, high - 1) if low < 1 < high else (low, high - low) * 2
        return (*ranges, self._inverts, self._retains)

    def scratch_size(self, field: Field) -> int:
        # For each channel, two extremes and four sums: each in lanes, and in all.
        return max(four_axes(field)[0], 1) * 6 * (LANES + 1)

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        count, real = sample.shape[1] * sample.shape[2] * sample.shape[3], sample.dtype.type
        for channel in range(len(sample)):
            values = plane_of(sample, channel * sample.shape[1])
            low, high = extremes(values, count, pointer(scratch.ctypes.data, real))
            if not low < high:
                continue
            side = 2 * (random_uniform(key, 2 * channel) < 0.5)
            gamma = parameters[side] + random_uniform(key, 2 * channel + 1) * parameters[side + 1]
            start, span = (high, low - high) if parameters[_INVERTS] else (low, high - low)
            mean, spread = _moments(values, count if parameters[_RETAINS] else 0, start)
            for i in range(count):
                values[i] = start + span * _power(_F32((values[i] - start) / span), _F32(gamma))
            if parameters[_RETAINS]:
                new_mean, new_spread = _moments(values, count, start)
                scale = real(spread / new_spread)
                for i in range(count):
                    values[i] = (values[i] - real(new_mean)) * scale + real(mean)


@functools.partial(helper, fastmath={"reassoc"})
def _moments(values: Any, count: int, near: Any) -> tuple[float, float]:
    """The mean and deviation. Sums are taken from a value `near` them, to keep their digits."""
    total = squares = 0.0
    for i in range(count):
        value = np.float64(values[i] - near)
        total, squares = total + value, squares + value * value
    return near + total / count, np.sqrt(squares / count - (total / count) ** 2)


@helper
def _power(base: Any, exponent: Any) -> Any:
    """For a base from 0 to 1, in code that LLVM can vectorise: a power of 2 times a series."""
    y = max(exponent * fast_log(base), _F32(-87))
    twos = np.rint(y * _F32(1.4426950408889634))
    x = y - twos * _F32(0.6931471805599453)
    series = _F32(1 / 6) + x * (_F32(1 / 24) + x * (_F32(1 / 120) + x * _F32(1 / 720)))
    series = _F32(1) + x * (_F32(1) + x * (_F32(1 / 2) + x * series))
    return series * _I32((_I32(twos) + 127) << 23).view(_F32) if base > _F32(0) else base
