"""Checks of arguments and fields that several transforms share."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.errors import ConfigError, warn
from stoker.fields import Array, Field
from stoker.transforms.compiler.chain import Chain
from stoker.transforms.images.taps import PADDING_MODES
from stoker.units import parse_array, parse_count, parse_list

_LONGEST_SIDE = 2**20
_LARGEST_BOUND = 1000


def image_size(chain: Chain) -> tuple[int, ...]:
    """The last two axes, with a warning if they look like width and channels."""
    chain.require_axes(2)
    warn_if_channels_last(chain.name, chain.field.shape)
    return chain.field.shape[-2:]


def warn_if_channels_last(name: str, shape: tuple[int, ...]) -> None:
    if looks_channels_last(shape):
        warn(
            f"field {name!r} of shape {shape} looks channels-last, but geometry works on the "
            "last two axes; put ChannelsFirst() before it"
        )


def resizable_size(chain: Chain) -> tuple[int, ...]:
    sides = image_size(chain)
    if not 0 < min(sides) <= max(sides) <= _LONGEST_SIDE:
        raise ConfigError(f"it needs sides of 1 to {_LONGEST_SIDE:,} pixels")
    return sides


def vary(chain: Chain) -> None:
    """Let each of the field's images have a size of its own, if they do not yet."""
    if not chain.varying:
        resizable_size(chain)
        chain.vary()


def check_sides(*sides: int) -> None:
    if max(sides) > _LONGEST_SIDE:
        raise ConfigError(f"a side may have up to {_LONGEST_SIDE:,} pixels")


def parse_bounds(bounds: Any, name: str, lowest: float) -> tuple[float, float]:
    pair = parse_list(bounds, name)
    is_pair = len(pair) == 2 and all(isinstance(bound, numbers.Real) for bound in pair)
    if not (is_pair and lowest <= pair[0] <= pair[1] <= _LARGEST_BOUND):
        raise ConfigError(
            f"{name} must be (lower, upper), from {lowest} to {_LARGEST_BOUND}, not {bounds!r}"
        )
    return float(pair[0]), float(pair[1])


def parse_padding(padding: int | Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """(top, bottom) and (left, right)."""
    sides = [parse_count(side, "padding", minimum=0) for side in parse_list(padding, "padding")]
    if len(sides) not in (1, 2, 4):
        raise ConfigError(f"padding must be 1, 2 or 4 numbers, not {padding!r}")
    left, top, right, bottom = sides * (4 // len(sides))
    return (top, bottom), (left, right)


def parse_padding_mode(mode: str) -> str:
    if not isinstance(mode, str) or mode not in PADDING_MODES:
        raise ConfigError(f"padding_mode must be one of {PADDING_MODES}, not {mode!r}")
    return mode


def looks_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and shape[-1] in (1, 3, 4) and min(shape[-3:-1]) > 4


def parse_size(size: int | Sequence[int]) -> tuple[int, int]:
    """(height, width) from one number or two."""
    sides = [parse_count(side, "size") for side in parse_list(size, "size")]
    if len(sides) not in (1, 2):
        raise ConfigError(f"size must be one number or (height, width), not {size!r}")
    return sides[0], sides[-1]


def parse_axis(axis: Any) -> int:
    if not isinstance(axis, numbers.Integral):
        raise ConfigError(f"axis must be a whole number, not {axis!r}")
    return int(axis)


def parse_probability(p: float) -> float:
    if not (isinstance(p, numbers.Real) and 0 <= p <= 1):
        raise ConfigError(f"p must be between 0 and 1, not {p!r}")
    return float(p)


def parse_fill(fill: float | Sequence[float], field: Field, name: str = "fill") -> Array:
    """One value, or one for each channel, in the field's dtype."""
    values = parse_array(fill, name).ravel()
    if values.dtype.kind not in "biuf":
        raise ConfigError(f"{name} must be a number, or one for each channel, not {fill!r}")
    if len(values) != 1 and field.shape[-3:-2] != values.shape:
        raise ConfigError(f"{name} has {len(values)} values, which is not one for each channel")
    with np.errstate(invalid="ignore"):
        typed = values.astype(field.dtype)
    if field.dtype.kind in "biu" and not np.array_equal(typed, values):
        raise ConfigError(f"{name} {fill!r} does not fit {field.dtype}")
    return typed
