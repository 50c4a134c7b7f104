"""Ships filled lots to the device ahead of the consumer, and gives them out in order."""

import collections
import os
from collections.abc import Iterator

from stoker.loader.job import Filling
from stoker.loader.ondevice.conveyor import Conveyor
from stoker.loader.ondevice.lane import FLIGHTS
from stoker.loader.ondevice.shipment import Shipment
from stoker.loader.run import Run
from stoker.loader.schedule import Lot
from stoker.loader.stats import Tally


class DeviceRun:
    """Like `Run`. If all fields lie on the device, it needs no threads."""

    def __init__(self, conveyor: Conveyor, lots: Iterator[Lot], tally: Tally, masks: bool) -> None:
        self._conveyor, self._lots, self._masks = conveyor, lots, masks
        self._host = Run(conveyor.host, lots, tally, masks) if conveyor.host else None
        self._shipped: collections.deque[Shipment] = collections.deque()

    def next_job(self) -> Shipment | None:
        """The next shipment, or None after the last."""
        while not self._shipped or self._can_ship_ahead():
            self._conveyor.make_room()
            if (filling := self._next_filling()) is None:
                break
            self._shipped.append(self._conveyor.ship(filling))
        return self._shipped.popleft() if self._shipped else None

    def close(self) -> None:
        if self._host:
            self._host.close()
        if self._conveyor.pid == os.getpid():
            self._conveyor.make_room(flights=0)

    def _can_ship_ahead(self) -> bool:
        """A batch that is ready is never held up for a later one."""
        filled = self._host is None or self._host.has_finished_job
        return len(self._shipped) < FLIGHTS and filled and self._conveyor.has_room()

    def _next_filling(self) -> Filling | None:
        if self._host:
            return self._host.next_job()
        lot = next(self._lots, None)
        return Filling(lot, {}, self._masks, self._conveyor.unpadded) if lot else None
