"""The queues, kernels and memory that turn filled lots into shipments. It outlasts epochs."""

import collections
import os
import threading
import time
from typing import NamedTuple

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeMemory, Timestamp
from stoker.errors import StokerError
from stoker.fields import Array, Field
from stoker.loader.device.lane import FLIGHTS, Lane, Queues
from stoker.loader.device.placement import Crossing, Placement
from stoker.loader.device.receivers import Receiver
from stoker.loader.device.resident import Resident
from stoker.loader.device.shipment import Parcel, Shipment
from stoker.loader.host.job import ID, VALID, Filling
from stoker.loader.host.pipeline import JOB_SAMPLES, Pace, Pipeline
from stoker.loader.host.slots import Slots, staging_of
from stoker.loader.options import Options
from stoker.loader.order.budget import Budget
from stoker.loader.recipe import size_field
from stoker.loader.report.stats import Tally
from stoker.native.rows import Rows
from stoker.prefetch.ring import Lease, Ring

# Enough in one lot to hide the cost of queueing it, but a small share of the device's memory.
_LOT_BYTES, _PROCESSOR_LOT_BYTES = 128 << 20, 32 << 20
_LOTS_IN_MEMORY = 256


class _Flight(NamedTuple):
    """The times of a lot's work on the device, and the memory which that work needs."""

    times: dict[str, tuple[Timestamp, Timestamp]]
    needs: object


class Conveyor:
    def __init__(
        self,
        placement: Placement,
        receiver: Receiver,
        options: Options,
        budget: Budget,
        batch_size: int,
        threads: int,
        tally: Tally,
    ) -> None:
        device = placement.device
        self.pid, self.groups = os.getpid(), budget.groups
        self._queues = queues = Queues(device.new_queue(), device.new_queue())
        self._receiver, self._options, self._tally = receiver, options, tally
        self._flights: collections.deque[_Flight] = collections.deque()
        # From when to when it waited for slots on which the consumer's queued work was pending.
        self.held_up: collections.deque[tuple[float, float]] = collections.deque()
        # A closed run's thread may still be here, or be the one on which the run is collected.
        self._shipping = threading.RLock()

        self.unpadded = placement.unpadded
        added = {size_field(name): Field((2,), np.int64) for name in placement.unpadded}
        added |= {ID: Field((), np.int64)} if options.ids else {}
        added |= {VALID: Field((), np.bool_)} if options.marks_valid else {}
        crossings = placement.crossings | {name: Crossing(x, []) for name, x in added.items()}
        self._names = (*placement.names, *added)

        batches = _batches_in_a_lot(placement, batch_size, options.prefetch)
        self.host, self.pace = None, Pace(1, FLIGHTS, batches)
        if placement.host:
            self.host = Pipeline(
                placement.host, budget, batch_size, threads, options.prefetch, device, batches
            )
            self.pace = self.host.pace
        batches = self.pace.batches

        self._resident, held = None, {}
        if placement.resident:
            self._resident = Resident(placement.resident, queues.uploads, receiver, tally)
            held = self._resident.memory
        self._lanes = {
            name: Lane(queues, crossing, batch_size, batches, held.get(name))
            for name, crossing in crossings.items()
        }
        self._added = {n: Slots(x, batch_size, batches, FLIGHTS, device) for n, x in added.items()}
        self._runs_kernels = any(lane.runs_kernels for lane in self._lanes.values())
        words = 2 * batches * batch_size
        self._draws = Ring(lambda: _both_sides(device, words), FLIGHTS * self._runs_kernels)

    def make_room(self, flights: int = FLIGHTS - 1) -> None:
        """Wait until only so many lots are on their way, and so hold host memory."""
        with self._shipping:
            while len(self._flights) > flights:
                flight = self._flights.popleft()
                for stage, (start, end) in flight.times.items():
                    self._tally.on_device[stage] += end.seconds_since(start)

    def ship(self, filling: Filling) -> Shipment:
        with self._shipping:
            return self._ship(filling)

    def _ship(self, filling: Filling) -> Shipment:
        start = time.perf_counter()
        slots = {name: lane.slots.lease() for name, lane in self._lanes.items()}
        self.held_up.append((start, time.perf_counter()))

        draws = self._write_draws(filling) if self._runs_kernels else None
        if self._resident:
            filling.faults |= self._resident.faults(filling.lot.draw.ids)
        staged = {name: rows for name, rows in filling.outputs.items() if name in slots}
        staged |= {name: x.lease(filling.lot.sizes) for name, x in self._added.items()}
        on_host, error = self._sort_out(filling, staged)

        sizes, (uploads, kernels) = filling.lot.sizes, self._queues
        started = uploads.timestamp()
        if draws:
            uploads.upload(draws.slot[1], draws.slot[0][: sum(sizes) * (1 + bool(self._resident))])
        inputs = {
            name: self._lanes[name].upload(staging_of(rows), sizes, slots[name])
            for name, rows in staged.items()
        }
        uploaded = uploads.timestamp()
        kernels.wait_for(uploaded)
        launched = kernels.timestamp()
        if draws:
            for name, lane in self._lanes.items():
                lane.transform(inputs.get(name), sizes, slots[name].slot, draws.slot[1])
        self._blank_damaged(filling, slots)
        ready = kernels.timestamp()

        scratch = [lease for name, lease in inputs.items() if lease is not slots[name]]
        times = {"transfer": (started, uploaded), "transform": (launched, ready)}
        self._flights.append(_Flight(times, needs=(staged, draws, scratch)))
        fields = {n: Parcel(self._lanes[n], slots[n]) if n in slots else None for n in self._names}
        return Shipment(fields, on_host, error, ready, self._receiver)

    def _write_draws(self, filling: Filling) -> Lease[tuple[Array, ComputeMemory]]:
        draw, lease = filling.lot.draw, self._draws.lease()
        words, count = lease.slot[0], len(draw.ids)
        words[:count] = draw.keys.view(np.int64)
        if self._resident:
            words[count : 2 * count] = self._resident.rows(draw.ids)
        return lease

    def _sort_out(
        self, filling: Filling, staged: dict[str, Rows]
    ) -> tuple[list[tuple[int, dict[str, Array]]], StokerError | None]:
        """Each batch's size and the fields that stay behind, up to the first error, and that."""
        options, batches = self._options, []
        filled = filling.batches(options.ids, options.marks_valid)
        try:
            for index, (size, batch) in enumerate(filled):
                for name, rows in staged.items():
                    values = batch.pop(name)
                    self._receiver.require_fit(name, values)
                    if name in self._added:
                        self._added[name].batch(rows, index, 0, size)[:] = values
                batches.append((size, batch))
        except StokerError as error:
            return batches, error
        return batches, None

    def _blank_damaged(self, filling: Filling, slots: dict[str, Lease[ComputeMemory]]) -> None:
        if not filling.faults:
            return
        starts = np.cumsum([0, *filling.lot.sizes])
        for place in filling.faults:
            index = int(starts.searchsorted(place, side="right")) - 1
            for name in slots.keys() - self._added.keys():
                self._lanes[name].blank(slots[name].slot, index, place - int(starts[index]))


def _batches_in_a_lot(placement: Placement, batch_size: int, prefetch: int | None) -> int:
    device = placement.device
    lot_bytes = _PROCESSOR_LOT_BYTES if device.is_processor else _LOT_BYTES
    lot_bytes = min(lot_bytes, device.memory_bytes // _LOTS_IN_MEMORY)
    sample_bytes = sum(crossing.output.nbytes for crossing in placement.crossings.values())
    samples = min(lot_bytes // max(sample_bytes, 1), JOB_SAMPLES)
    if placement.resident:
        samples = min(samples, len(placement.resident.samples) // FLIGHTS)
    if prefetch:
        samples = min(samples, prefetch // FLIGHTS * batch_size)
    return max(samples // batch_size, 1)


def _both_sides(device: ComputeDevice, words: int) -> tuple[Array, ComputeMemory]:
    return device.allocate_staging((words,), np.int64), device.allocate((words,), np.int64)
