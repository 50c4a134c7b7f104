"""The moving window of live serving, as far as the host and the devices share it."""

from collections.abc import Sequence

import numpy as np

from stoker import devices
from stoker.devices.protocol import ComputeDevice, Device
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.streams.stages.chain import StageChain

# In values: the depth plus the history, times the number of fields.
_LARGEST_WINDOW = 1 << 28


class MovingWindow:
    """The last `span` rows of a series, as columns of arrays with room to spare.

    There is an array for each of `fields`. Rows come into the first; the newest is before `_end`.
    """

    def __init__(self, span: int, fields: Sequence[int]) -> None:
        self._span = span
        # Room to append for a while. A row length near a power of two would crowd the cache.
        self._capacity = (2 * span + 16) // 16 * 16 + 8
        self._end = span
        self._times = np.zeros(self._capacity, np.int64)
        self._series = [np.zeros((count, self._capacity)) for count in fields]

    def add(self, times: Array, columns: Array) -> None:
        """Append up to `span` rows."""
        count, start = len(times), self._end
        if start + count > self._capacity:
            span = self._span
            for array in (self._times, *self._series):
                array[..., :span] = array[..., start - span : start]
            start = span
        self._end = end = start + count
        self._times[start:end] = times
        self._append(columns, start, end)

    def newest(self, count: int) -> tuple[Array, Array]:
        """The times and the columns of so many rows, until the next `add`."""
        rows = slice(self._end - count, self._end)
        return self._times[rows], self._series[0][:, rows]

    def _append(self, columns: Array, start: int, end: int) -> None:
        self._series[0][:, start:end] = columns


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
