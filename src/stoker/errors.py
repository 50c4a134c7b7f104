"""The one family of errors and warnings."""

import importlib
import sys
import warnings
from types import FrameType
from typing import Any

_warned: set[str] = set()


class StokerError(Exception):
    """The base of every error that Stoker raises."""


class ConfigError(StokerError, ValueError):
    """An argument, or a combination of them, cannot work. It is also a `ValueError`."""


class DataError(StokerError):
    """Data is missing, damaged or inconsistent. The message says where."""


class DeviceError(StokerError):
    """A device is missing, out of memory or failed."""


class StokerWarning(UserWarning):
    """Something works, but probably not as intended."""


def warn(message: str) -> None:
    """Issue a `StokerWarning` that points at the caller's own code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "stoker":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, StokerWarning, stacklevel=level)


def warn_once(message: str) -> None:
    """As `warn`, for what is true of the whole process."""
    if message not in _warned:
        warn(message)
        _warned.add(message)


def install_hint(extra: str) -> str:
    return f'in Stoker\'s source folder, run: pip install ".[{extra}]"'


def import_extra(module: str, extra: str, error: type[StokerError] = StokerError) -> Any:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise error(f"{module} cannot be imported; {install_hint(extra)}") from cause
