"""Stoker keeps accelerators fed."""

from stoker.devices import device
from stoker.errors import ConfigError, DataError, DeviceError, StokerError, StokerWarning

__all__ = ["ConfigError", "DataError", "DeviceError", "StokerError", "StokerWarning", "device"]
