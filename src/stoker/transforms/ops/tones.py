"""Changes of tone and sharpness, which treat each channel on its own."""

import math
import numbers
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from stoker.errors import ConfigError, warn
from stoker.fields import Array, Field
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.ops import tone_kernels as tones
from stoker.transforms.ops.arguments import image_size, parse_probability
from stoker.transforms.ops.kernel_transform import KernelTransform, white_level
from stoker.transforms.ops.tone_kernels import change_tone
from stoker.units import parse_count


class _ToneChange(KernelTransform):
    """The base of the transforms that make one of the changes in `tone_kernels.py`."""

    device_source = tuple(map(Path(__file__).with_name, ("tone_kernels.cl", "tones.cl")))
    _suits_masks = False
    _change: int

    def __init__(self, p: float = 0.5) -> None:
        self.p = parse_probability(p)
        self.device_passes = tones.DEVICE_PASSES[self._change]
        self._needs_neighbours = self.device_passes > 1

    def _amount(self, white: float) -> float:
        return 0

    def _extend(self, chain: Chain, salt: int) -> None:
        if self._needs_neighbours and not chain.is_before_sizing:
            image_size(chain)
        super()._extend(chain, salt)

    def parameters(self, field: Field) -> ArrayLike:
        white = white_level(field)
        return self._change, self._amount(white), white

    def scratch_size(self, field: Field) -> int:
        return tones.tone_scratch_size(field) if self._needs_neighbours else 0

    @staticmethod
    def kernel(sample: Array, parameters: Array, key: Any, scratch: Array) -> None:
        change_tone(sample, int(parameters[0]), parameters[1], parameters[2], scratch)


class RandomInvert(_ToneChange):
    """Turn some images into their negatives.

    It takes unsigned integers, or floats from 0 to 1.

    Args:
        p: The probability that a sample is changed.
    """

    _change = tones.SOLARIZE

    def _amount(self, white: float) -> float:
        return -math.inf


class RandomSolarize(_ToneChange):
    """Invert the bright values of some images.

    It takes unsigned integers, or floats from 0 to 1.

    Args:
        threshold: The least value that is inverted, in the field's units: 128 for uint8 is about
            0.5 after `ToFloat`.
        p: The probability that a sample is changed.
    """

    _change = tones.SOLARIZE

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self._threshold = _parse_amount(threshold, "threshold")

    def _extend(self, chain: Chain, salt: int) -> None:
        if chain.field.dtype.kind == "u" and 0 < self._threshold < 1:
            warn(
                f"RandomSolarize's threshold of {self._threshold} inverts all but black in field "
                f"{chain.name!r}, which is {chain.field.dtype}; put ToFloat() before it"
            )
        super()._extend(chain, salt)

    def _amount(self, white: float) -> float:
        if self._threshold > white:
            raise ConfigError(f"its threshold of {self._threshold:g} is above white, {white:g}")
        return float(tones.solarize_amount(self._threshold, white))


class RandomPosterize(_ToneChange):
    """Keep only the highest bits of each value, in some images.

    It takes unsigned integers, or floats from 0 to 1.

    Args:
        bits: How many bits remain, from 0 to 8.
        p: The probability that a sample is changed.
    """

    _change = tones.POSTERIZE

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self._bits = parse_count(bits, "bits", minimum=0)
        if self._bits > 8:
            raise ConfigError(f"bits must be from 0 to 8, not {bits!r}")

    def _amount(self, white: float) -> float:
        return 1 << self._bits


class RandomAdjustSharpness(_ToneChange):
    """Sharpen or blur some images.

    It takes unsigned integers, or floats from 0 to 1.

    Args:
        sharpness_factor: 0 blurs, 1 changes nothing and 2 sharpens.
        p: The probability that a sample is changed.
    """

    _change = tones.SHARPEN

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self._factor = _parse_amount(sharpness_factor, "sharpness_factor")

    def _amount(self, white: float) -> float:
        return self._factor


class RandomAutocontrast(_ToneChange):
    """Stretch each channel to reach from black to white, in some images.

    It takes unsigned integers, or floats from 0 to 1.

    Args:
        p: The probability that a sample is changed.
    """

    _change = tones.AUTOCONTRAST


class RandomEqualize(_ToneChange):
    """Flatten each channel's histogram of 256 levels, in some images.

    It takes unsigned integers, or floats from 0 to 1.

    Args:
        p: The probability that a sample is changed.
    """

    _change = tones.EQUALIZE


def _parse_amount(amount: float, name: str) -> float:
    if not (isinstance(amount, numbers.Real) and 0 <= amount <= 2.0**64):
        raise ConfigError(f"{name} must be a number from 0 to 2**64, not {amount!r}")
    return float(amount)
