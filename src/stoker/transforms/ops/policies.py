"""torchvision's three policies, each as the list of all that it can draw."""

import itertools
from typing import Any, TypeAlias

from stoker.errors import ConfigError
from stoker.transforms.ops.policy import Operation, Policy
from stoker.transforms.ops.sub_policies import SUB_POLICIES
from stoker.units import parse_count

# Each operation's magnitude in the first bin and in the last. Those from 0 go either way.
_Space: TypeAlias = dict[str, tuple[float, float]]

_MOST_BINS = _MOST_OPS = 1000


def _space(shear: float, translation: float, degrees: float, factor: float, bits: int) -> _Space:
    return {
        **dict.fromkeys(["Identity", "AutoContrast", "Equalize"], (0, 0)),
        **dict.fromkeys(["ShearX", "ShearY"], (0, shear)),
        **dict.fromkeys(["TranslateX", "TranslateY"], (0, translation)),
        **dict.fromkeys(["Brightness", "Color", "Contrast", "Sharpness"], (0, factor)),
        "Rotate": (0, degrees),
        "Posterize": (8, bits),
        "Solarize": (1, 0),
    }


_USUAL, _WIDE = _space(0.3, 150 / 331, 30, 0.9, 4), _space(0.99, 32, 135, 0.99, 2)


class RandAugment(Policy):
    """Apply several operations, each drawn from 14, at one magnitude.

    It takes 1 or 3 channels, of unsigned integers or of floats from 0 to 1. It refuses masks and
    boxes.

    Args:
        num_ops: How many operations each sample gets.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: How many magnitudes there are, from the weakest to the strongest.
        interpolation: That of its warps: `"nearest"`, `"bilinear"` or `"bicubic"`.
        fill: The value of pixels that a warp brings in: a number, or one for each channel. None
            gives 0.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Any = None,
    ) -> None:
        last = _parse_between(num_magnitude_bins, "num_magnitude_bins", 2, _MOST_BINS) - 1
        strength = _parse_between(magnitude, "magnitude", 0, last) / last
        choices = [[x] for name in _USUAL for x in _both_ways(_USUAL, name, strength)]
        rounds = _parse_between(num_ops, "num_ops", 0, _MOST_OPS)
        super().__init__(choices, rounds, interpolation, fill, is_relative=True)


class TrivialAugmentWide(Policy):
    """Apply one operation of 14, at any of its magnitudes, which reach far.

    It takes 1 or 3 channels, of unsigned integers or of floats from 0 to 1. It refuses masks and
    boxes.

    Args:
        num_magnitude_bins: How many magnitudes there are, from the weakest to the strongest.
        interpolation: That of its warps: `"nearest"`, `"bilinear"` or `"bicubic"`.
        fill: The value of pixels that a warp brings in: a number, or one for each channel. None
            gives 0.
    """

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Any = None
    ) -> None:
        bins = _parse_between(num_magnitude_bins, "num_magnitude_bins", 2, _MOST_BINS)
        choices = [
            [operation]
            for name, magnitude in itertools.product(_WIDE, range(bins))
            for operation in _both_ways(_WIDE, name, magnitude / (bins - 1))
        ]
        super().__init__(choices, 1, interpolation, fill, is_relative=False)


class AutoAugment(Policy):
    """Apply one of the 25 pairs of operations that were found best for a data set.

    It takes 1 or 3 channels, of unsigned integers or of floats from 0 to 1. It refuses masks and
    boxes.

    Args:
        policy: The data set: `"imagenet"`, `"cifar10"` or `"svhn"`.
        interpolation: That of its warps: `"nearest"`, `"bilinear"` or `"bicubic"`.
        fill: The value of pixels that a warp brings in: a number, or one for each channel. None
            gives 0.
    """

    def __init__(
        self, policy: Any = "imagenet", interpolation: Any = "nearest", fill: Any = None
    ) -> None:
        name = getattr(policy, "value", policy)
        if not (isinstance(name, str) and name in SUB_POLICIES):
            raise ConfigError(f"policy must be one of {list(SUB_POLICIES)}, not {policy!r}")
        pairs = (line.split(",") for line in SUB_POLICIES[name].strip().splitlines())
        choices = [x for pair in pairs for x in itertools.product(*map(_read_operation, pair))]
        super().__init__(choices, 1, interpolation, fill, is_relative=True)


def _both_ways(space: _Space, name: str, strength: float, p: float = 1.0) -> list[Operation]:
    """An operation without a sign comes twice too, so that all are as likely."""
    first, last = space[name]
    magnitude = first + (last - first) * strength
    return [Operation(name, x, p) for x in (magnitude, magnitude if first else -magnitude)]


def _read_operation(text: str) -> list[Operation]:
    name, probability, magnitude, *_ = *text.split(), "0"
    return _both_ways(_USUAL | {"Invert": (0, 0)}, name, int(magnitude) / 9, float(probability))


def _parse_between(value: int, name: str, lowest: int, highest: int) -> int:
    count = parse_count(value, name, lowest)
    if count > highest:
        raise ConfigError(f"{name} must be from {lowest} to {highest}, not {value!r}")
    return count
