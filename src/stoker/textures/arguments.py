"""Checks on the arguments that many functions share."""

from typing import Any

import numpy as np

from stoker import devices
from stoker.devices.gl import GLDevice
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.units import parse_count


def parse_channels(value: Any, name: str, minimum: int = 0) -> int:
    """A channel count or address, which covers whole quads."""
    channels = parse_count(value, name, minimum)
    if channels % 4:
        raise ConfigError(f"{name} must be a multiple of 4 (one RGBA texel), not {channels}")
    return channels


def parse_floats(values: Any, name: str) -> Array:
    """An array of finite float32."""
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise ConfigError(f"{name} must be an array of numbers: {cause}") from cause
    if not np.isfinite(array).all():
        raise ConfigError(f"{name} must be finite, without NaN or infinity")
    return array


def parse_device(device: Any) -> GLDevice:
    """A GL device, from itself, its name or a moderngl context."""
    device = devices.device(device)
    if not isinstance(device, GLDevice):
        raise ConfigError(
            f'textures need the device "gl" or "gles", or a moderngl context, not {device!r}'
        )
    return device


def parse_units(units: Any, device: GLDevice) -> int:
    """The number of texture units to plan for: the device's own, or fewer."""
    count = device.units if units is None else parse_count(units, "units")
    if count > device.units:
        raise ConfigError(f"units is {count}, but the limit on {device.name} is {device.units}")
    return count
