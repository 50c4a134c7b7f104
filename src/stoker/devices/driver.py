"""The one way into a driver, so that its failures are `DeviceError`s and a fork cannot hang."""

import os

from stoker.errors import DeviceError

# The process that first called each kind of driver. Its threads do not survive a fork.
_owners: dict[str, int] = {}


class DriverCall:
    """A `with` block that calls a driver, and whose `errors` say what `device` could not do."""

    __slots__ = ("_action", "_device", "_errors")

    def __init__(self, device: str, action: str, errors: tuple[type[Exception], ...]) -> None:
        self._device = device
        self._action = action
        self._errors = errors

    def __enter__(self) -> None:
        kind, process = self._device.partition(":")[0], os.getpid()
        if _owners.setdefault(kind, process) != process:
            raise DeviceError(
                f"{self._device} cannot be used here: its driver was started before this process "
                'was forked; start processes with the "spawn" method'
            )

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, self._errors):
            raise self.failure(error) from error

    def failure(self, error: Exception) -> DeviceError:
        return DeviceError(f"{self._device} could not {self._action}: {error}")


def require_index(kind: str, index: int, count: int) -> None:
    if index >= count:
        known = ", ".join(f"{kind}:{number}" for number in range(count))
        raise DeviceError(f"there is no {kind}:{index}; this machine has {known}")
