"""Checks of the numbers that users pass in."""

import math
from numbers import Real
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array


def parse_array(value: Any, shape: tuple[int, ...], name: str) -> Array:
    """A read-only float64 copy of `value`, which must have this shape and be finite."""
    try:
        array = np.array(value, np.float64).reshape(shape)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        size = "x".join(map(str, shape))
        raise ConfigError(f"{name} must be {size} finite numbers, not {value!r}")
    array.flags.writeable = False
    return array


def parse_point(value: Any, name: str) -> Array:
    return parse_array(value, (3,), name)


def parse_points(value: Any) -> Array:
    points = np.asarray(value, np.float64)
    if points.shape[-1:] != (3,):
        raise ConfigError(f"points must have 3 numbers each, not the shape {points.shape}")
    return points


def parse_positive(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ConfigError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def parse_probability(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ConfigError(f"{name} must lie between 0 and 1, not {value!r}")
    return float(value)
