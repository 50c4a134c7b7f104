"""Ships lots to the device as they are filled, ahead of the consumer."""

import functools
import itertools
import operator
import os
import time
from collections.abc import Iterator

from stoker.errors import StokerError
from stoker.fields import Array
from stoker.loader.device.conveyor import Conveyor
from stoker.loader.device.lane import FLIGHTS
from stoker.loader.device.shipment import Shipment
from stoker.loader.host.job import Filling
from stoker.loader.host.run import Run
from stoker.loader.order.schedule import Lot
from stoker.loader.report.stats import Tally
from stoker.prefetch.pool import Pool


class DeviceRun:
    """Like `Run`. Its threads stop when it is closed or garbage collected."""

    def __init__(self, conveyor: Conveyor, lots: Iterator[Lot], tally: Tally, masks: bool) -> None:
        self._conveyor, self._tally = conveyor, tally
        self._host = Run(conveyor.host, lots, tally, masks) if conveyor.host else None
        self._pool = Pool(1)
        self._shipments: Iterator[Shipment | None]
        if self._host:
            filled = iter(self._host.next_job, None)
            ship = functools.partial(_ship_next, conveyor, filled, self._pool.stopping)
            self._shipments = self._pool.ordered(itertools.repeat(ship), ahead=FLIGHTS)
        else:  # Resident data comes so fast that passing the GIL to and fro would halve its rate.
            empty = (Filling(lot, {}, masks, conveyor.unpadded) for lot in lots)
            ship = functools.partial(_ship_next, conveyor, empty, self._pool.stopping)
            shipped = itertools.pairwise(ship() for _ in itertools.count())
            self._shipments = map(operator.itemgetter(0), shipped)

    def next_job(self) -> Shipment | None:
        """The next shipment, or None after the last."""
        asked, held_up = time.perf_counter(), self._conveyor.held_up
        shipment = next(self._shipments)
        while held_up:  # By the consumer's own work, so it has not waited for the loader.
            start, end = held_up.popleft()
            self._tally.waited -= max(end - max(start, asked), 0)
        return shipment

    def close(self) -> None:
        self._pool.stopping[0] = 1
        if self._host:
            self._host.cancel()
        self._pool.close()
        if self._host:
            self._host.close()
        if self._conveyor.pid == os.getpid():
            self._conveyor.make_room(flights=0)


def _ship_next(conveyor: Conveyor, fillings: Iterator[Filling], stopping: Array) -> Shipment | None:
    conveyor.make_room()
    try:
        filling = next(fillings, None)
    except StokerError as error:
        if not stopping[0]:
            raise
        error.__traceback__ = None  # Its cycle would keep the device's memory.
        return None
    return conveyor.ship(filling) if filling and not stopping[0] else None
