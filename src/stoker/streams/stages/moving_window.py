"""The moving window of live serving, as far as the host and the devices share it."""

import abc
from typing import Any

import numpy as np

from stoker import devices
from stoker.devices.protocol import ComputeDevice, Device
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.stages.chain import StageChain

# In values: the depth plus the history, times the number of fields.
_LARGEST_WINDOW = 1 << 28


class MovingWindow(abc.ABC):
    """The last `chain.span` rows of a feed, and the means to run the stages on them.

    The rows are columns of arrays with room to spare, and the newest is just before `_end`.
    """

    def __init__(self, chain: StageChain) -> None:
        self.chain = chain
        # Room to append for a while. A row length near a power of two would crowd the cache.
        self._capacity = (2 * chain.span + 64) // 16 * 16 + 8
        self._end = chain.span
        self._times = np.zeros(self._capacity, np.int64)
        self._series: list[Array] = []

    def add(self, times: Array, values: Array) -> None:
        """Append up to `chain.span` rows."""
        count, start = len(times), self._end
        if start + count > self._capacity:
            span = self.chain.span
            for array in (self._times, *self._series):
                array[..., :span] = array[..., start - span : start]
            start = span
        self._end = end = start + count
        self._times[start:end] = times
        self._append(self.chain.columns(times, values), start, end)

    @abc.abstractmethod
    def window(self, fresh: int) -> tuple[Any, Any, Any]:
        """The values, loc and scale, in new arrays. `fresh` rows came since the last call."""

    @abc.abstractmethod
    def _append(self, columns: Array, start: int, end: int) -> None: ...


def require_room(chain: StageChain) -> None:
    if chain.span * chain.inputs > _LARGEST_WINDOW:
        raise ConfigError(
            f"a window of {chain.span} rows of {chain.inputs} fields is over the limit of "
            f"{_LARGEST_WINDOW} values"
        )


def stage_device(name: str | Device) -> Device:
    device = devices.device(name)
    if device.kind != "cpu" and not isinstance(device, ComputeDevice):
        raise ConfigError(f"stages run on cpu, opencl or cuda, not on {device.name}")
    return device
