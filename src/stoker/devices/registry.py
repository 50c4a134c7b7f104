"""The one way to name a device, and the list of those that work here."""

import importlib
import re
import sys
from dataclasses import dataclass
from typing import Any, cast

from stoker.devices.protocol import ComputeDevice, Device
from stoker.errors import DeviceError
from stoker.units import format_bytes

# Each module is imported only when its kind is asked for. It has `open_device(index)` and, if
# there can be several, `count_devices()`. Both raise a DeviceError that says what to install.
_BACK_ENDS = {
    "cpu": "stoker.devices.host",
    "cuda": "stoker.devices.cuda",
    "opencl": "stoker.devices.opencl",
    "gl": "stoker.devices.gl",
    "gles": "stoker.devices.gles",
}

_opened: dict[tuple[str, int], Device] = {}


@dataclass(frozen=True)
class DeviceStatus:
    """One line of the list of devices.

    `detail` says what a working device is, or why one does not work and what to install.
    """

    name: str
    works: bool
    detail: str


def device(name: str | Device | Any) -> Device:
    """Open a device ahead of its use. The result goes wherever a device's name does.

    The command `stoker devices` lists those that work on this machine.

    Args:
        name: "cpu", "cuda", "opencl", "gl" or "gles", then perhaps a colon and an index, which
            is 0 by default. A `pyopencl.CommandQueue` gives a device that works in that queue's
            context and hands over on that queue. A `moderngl.Context` gives that context's device.

    Raises:
        DeviceError: If there is no such device, or its driver or Python package is missing.
    """
    if isinstance(name, Device):
        return name
    pyopencl = sys.modules.get("pyopencl")
    if not isinstance(name, str) and pyopencl and isinstance(name, pyopencl.CommandQueue):
        adopted: Device = _back_end("opencl").adopt_queue(name)
        return adopted
    moderngl = sys.modules.get("moderngl")
    if moderngl and isinstance(name, moderngl.Context):
        return cast(Device, _back_end("gl").device_of(name))
    match = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(name).strip().lower())
    if not match or match[1] not in _BACK_ENDS:
        raise DeviceError(f"unknown device {name!r}; the kinds are {', '.join(_BACK_ENDS)}")
    kind, index = key = match[1], int(match[2] or 0)
    if key not in _opened:
        # Threads that race here all get the first one's device.
        _opened.setdefault(key, _back_end(kind).open_device(index))
    if kind == "cuda" and not match[2]:
        _back_end(kind).warn_if_on_another_gpu()
    return _opened[key]


def survey() -> list[DeviceStatus]:
    """Try every device of every kind. A kind that has none gets one entry that says why."""
    statuses = []
    for kind in _BACK_ENDS:
        try:
            count = getattr(_back_end(kind), "count_devices", lambda: 1)()
        except DeviceError as error:
            statuses.append(DeviceStatus(kind, False, str(error)))
        else:
            statuses += [_status(f"{kind}:{index}") for index in range(count)]
    return statuses


def _back_end(kind: str) -> Any:
    return importlib.import_module(_BACK_ENDS[kind])


def _status(name: str) -> DeviceStatus:
    try:
        opened = device(name)
        if not isinstance(opened, ComputeDevice):
            return DeviceStatus(opened.name, True, opened.description)
        # A driver can be present without its compiler.
        opened.kernel("KERNEL void probe(GLOBAL int32_t *out) { *out = 1; }", "probe")
    except DeviceError as error:
        return DeviceStatus(name, False, str(error))
    return DeviceStatus(name, True, f"{opened.description}, {format_bytes(opened.memory_bytes)}")
