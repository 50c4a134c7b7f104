"""The one way to name a device."""

import functools
import importlib
import re

from stoker.devices.protocol import Device
from stoker.errors import DeviceError

# Each module has `open_device(index)`, and is imported only when its kind is asked for.
_BACK_ENDS = {
    "cpu": "stoker.devices.host",
}


def device(name: str | Device) -> Device:
    """The device called `name`: a kind such as "cpu", then perhaps a colon and an index."""
    if isinstance(name, Device):
        return name
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(name).strip().lower())
    if not match or match[1] not in _BACK_ENDS:
        raise DeviceError(f"unknown device {name!r}; the kinds are {', '.join(_BACK_ENDS)}")
    return _open(match[1], int(match[2] or 0))


@functools.cache
def _open(kind: str, index: int) -> Device:
    opened: Device = importlib.import_module(_BACK_ENDS[kind]).open_device(index)
    return opened
