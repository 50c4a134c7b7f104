"""What serving keeps of each series, and the windows that it makes from that."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from stoker.devices.protocol import ComputeDevice, Device
from stoker.errors import DataError
from stoker.streams.clock import DAWN
from stoker.streams.feeds.ids import SeriesIds
from stoker.streams.feeds.start import After
from stoker.streams.stages.chain import StageChain, after_rescaling
from stoker.streams.stages.device import DeviceMovingWindow
from stoker.streams.stages.host import HostMovingWindow, HostSteps
from stoker.streams.stages.moving_window import MovingWindow, require_room, stage_device

# In all the series' windows together.
_MOST_VALUES = 1 << 29


@dataclass(slots=True, eq=False)
class LiveSeries:
    """One series' place in serving."""

    id: Hashable
    key: str
    after: int  # Rows up to this time give no window.
    rows: MovingWindow  # As the stages take them.
    raw: MovingWindow | None  # The known and static fields, if there are any.
    rescaling: Any  # What `Standardize` has done to it, or None.
    time: int = DAWN  # Of its newest row.
    filled: int = 0  # Rows in the window.
    fresh: int = 0  # Rows that count towards the next window.
    unseen: int = 0  # Rows since the stages last ran on it.
    short_runs: int = 0  # Gaps, one after another, that came before the window was full.


class LivePanel:
    """Each series has its own rows. All share the stages, and their memory on a device."""

    def __init__(
        self, chain: StageChain, device: str | Device, ids: SeriesIds, raw_fields: int
    ) -> None:
        require_room(chain)
        self._chain = chain
        self._ids = ids
        self._raw_fields = raw_fields
        found = stage_device(device)
        self._runner = (
            DeviceMovingWindow(chain, found)
            if isinstance(found, ComputeDevice)
            else HostSteps(chain)
        )
        self.start_over(After())

    def start_over(self, after: After) -> None:
        self.series: dict[int, LiveSeries] = {}
        self._after = after
        self._last: LiveSeries | None = None

    def add(self, number: int) -> LiveSeries:
        chain, key = self._chain, self._ids.keys[number]
        if (len(self.series) + 1) * chain.span * chain.inputs > _MOST_VALUES:
            raise DataError(
                f"{self._ids.name(number)} is one too many: {len(self.series) + 1:,} windows of "
                f"{chain.span} rows of {chain.inputs} fields are over the limit of "
                f"{_MOST_VALUES:,} values"
            )
        if isinstance(self._runner, HostSteps):
            rows: MovingWindow = HostMovingWindow(chain, self._runner)
            rescalings = chain.output_rescalings([key])
        else:
            rows, rescalings = (
                MovingWindow(chain.span, [chain.inputs]),
                chain.input_rescalings([key]),
            )
        raw = MovingWindow(chain.span, [self._raw_fields]) if self._raw_fields else None
        rescaling = None if rescalings is None else rescalings[0]
        series = LiveSeries(self._ids.ids[number], key, self._after.of(key), rows, raw, rescaling)
        self.series[number] = series
        return series

    def empty(self, series: LiveSeries) -> None:
        """Its window has to fill again."""
        series.filled = series.fresh = 0
        self._last = None
        self._chain.clear()

    def compute(self, series: LiveSeries) -> tuple[Any, Any, Any]:
        """The values, loc and scale of its window, in new arrays."""
        span, rows, runner = self._chain.span, series.rows, self._runner
        # The stages can build on their last run only if that was on this series.
        switched, self._last = series is not self._last, series
        unseen = span if switched or series.unseen > span else series.unseen
        series.fresh = series.unseen = 0
        if isinstance(rows, HostMovingWindow):
            window = rows.window(unseen)
            if series.rescaling is not None:
                after_rescaling(series.rescaling, *window[1:])
            return window
        assert isinstance(runner, DeviceMovingWindow)
        if switched and series.rescaling is not None:
            runner.start_from(series.rescaling)
        runner.add(*rows.newest(unseen))
        return runner.window(unseen)
