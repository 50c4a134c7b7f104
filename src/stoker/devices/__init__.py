"""Devices behind one protocol, and `Buffer`. No driver is loaded until a device is asked for."""

from stoker.devices.registry import device

__all__ = ["device"]
