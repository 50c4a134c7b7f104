"""The queues, kernels and memory that take filled batches on to a device."""

import collections
import os
import threading
import time
from typing import NamedTuple

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeMemory, Timestamp
from stoker.errors import StokerError
from stoker.fields import Array, Field
from stoker.loader.device.batches import DeviceBatches, FieldSlot
from stoker.loader.device.field_upload import (
    JOBS_IN_FLIGHT,
    RESIDENT_SLOTS,
    SLOTS,
    FieldUpload,
    LooseUpload,
    Queues,
)
from stoker.loader.device.outputs import DeviceOutput
from stoker.loader.device.placement import Placement, TransferSpec
from stoker.loader.device.resident import ResidentData
from stoker.loader.host.batches import FilledJob
from stoker.loader.host.concurrency import JOB_SAMPLES, Concurrency
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.host.slots import Slots, staging_of
from stoker.loader.marks import ID, VALID
from stoker.loader.options import Options
from stoker.loader.order.memory_plan import MemoryPlan
from stoker.loader.report.stats import Counters
from stoker.native.sample_addresses import SampleAddresses
from stoker.prefetch.ring import Lease, Ring
from stoker.transforms.batch.stage import require_shape

# Enough in one job to hide the cost of queueing it, but a small share of the device's memory.
_JOB_BYTES, _PROCESSOR_JOB_BYTES = 128 << 20, 32 << 20
_JOBS_IN_MEMORY = 256


class _JobInFlight(NamedTuple):
    """A job that the device is working on: its timestamps, and the memory that it needs."""

    times: dict[str, tuple[Timestamp, Timestamp]]
    needs: object


class _Split(NamedTuple):
    """What the host holds of a job's batches, up to the first that has an `error`."""

    sizes: list[int]
    on_host: dict[str, list[Array]]  # The batches of each field that stays there.
    unstaged: dict[str, list[Array]]  # Those that are uploaded from where they lie.
    error: StokerError | None = None


class DeviceUploader:
    """All that a loader needs on a device: queues, each field's slots, and its kernels.

    It lasts from epoch to epoch, as does its `host` pipeline, which fills what is not resident.
    """

    def __init__(
        self,
        placement: Placement,
        output: DeviceOutput,
        options: Options,
        plan: MemoryPlan,
        batch_size: int,
        epoch_steps: int,
        threads: int,
        counters: Counters,
    ) -> None:
        device = placement.device
        self.pid = os.getpid()
        kernels = device.new_queue()
        self._queues = queues = Queues(device.new_queue() if placement.host else kernels, kernels)
        self._output, self._options, self._counters = output, options, counters
        self._in_flight: collections.deque[_JobInFlight] = collections.deque()
        # The start and end of each wait for a slot that the consumer's queued work was still using.
        self.held_up: collections.deque[tuple[float, float]] = collections.deque()
        # A closed prefetcher's thread may still be in here, or may be the one that collects it.
        self._lock = threading.RLock()

        self.reports = placement.reports
        added = self.reports.size_fields
        added |= {ID: Field((), np.int64)} if options.ids else {}
        added |= {VALID: Field((), np.bool_)} if options.marks_valid else {}
        transfers = placement.transfers | {name: TransferSpec(x, []) for name, x in added.items()}
        self._names = (*placement.names, *added)

        slots = SLOTS if placement.host else RESIDENT_SLOTS
        batches = _batches_in_a_job(placement, batch_size, slots, options.prefetch)
        self.host, self.concurrency = None, Concurrency(1, JOBS_IN_FLIGHT, batches)
        if placement.host:
            self.host = HostPipeline(
                placement.host,
                plan,
                batch_size,
                epoch_steps,
                threads,
                options.prefetch,
                device,
                batches,
            )
            self.concurrency = self.host.concurrency
        batches = self.concurrency.batches

        self.epoch: int | None = None  # Of this loop's last job.
        self._resident, held = None, {}
        if placement.resident:
            self._resident = ResidentData(placement.resident, queues.uploads, output, counters)
            held = self._resident.memory
        self._uploads = {
            name: FieldUpload(queues, transfer, batch_size, batches, slots, held.get(name))
            for name, transfer in transfers.items()
            if not transfer.is_loose
        }
        self._loose = {
            name: LooseUpload(queues.uploads, transfer.field, batch_size, batches)
            for name, transfer in transfers.items()
            if transfer.is_loose
        }
        self._from_host = [name for name in transfers if name not in held]
        self._staying = [name for name in placement.names if name not in transfers]
        self._added = {
            n: Slots(x, batch_size, batches, JOBS_IN_FLIGHT, device) for n, x in added.items()
        }
        self._runs_kernels = any(upload.runs_kernels for upload in self._uploads.values())
        words = 2 * batches * batch_size
        self._keys = Ring(lambda: _both_sides(device, words), JOBS_IN_FLIGHT * self._runs_kernels)

    def make_room(self, jobs: int = JOBS_IN_FLIGHT - 1) -> None:
        """Wait until only so many jobs are on their way, and so hold host memory."""
        with self._lock:
            while len(self._in_flight) > jobs:
                job = self._in_flight.popleft()
                for stage, (start, end) in job.times.items():
                    self._counters.on_device[stage] += end.seconds_since(start)

    def upload(self, filled: FilledJob) -> DeviceBatches:
        with self._lock:
            return self._upload(filled)

    def _upload(self, filled: FilledJob) -> DeviceBatches:
        start = time.perf_counter()
        slots = {name: upload.slots.lease() for name, upload in self._uploads.items()}
        loose_slots = {name: upload.slots.lease() for name, upload in self._loose.items()}
        self.held_up.append((start, time.perf_counter()))

        keys = self._write_keys(filled) if self._runs_kernels else None
        if self._resident:
            if filled.job.epoch != self.epoch:
                self.epoch = filled.job.epoch
                self._resident.retry_damaged()
            filled.faults |= self._resident.faults(filled.job.samples.ids)
        staged = {name: rows for name, rows in filled.outputs.items() if name in slots}
        staged |= {name: x.lease(filled.job.sizes) for name, x in self._added.items()}
        good_sizes, on_host, unstaged, error = self._split_fields(filled, staged)
        sources = {name: staging_of(rows) for name, rows in staged.items()}
        # What a step on the whole batch has made for the device's stages.
        sources |= {
            x: y[0].reshape(-1).view(np.uint8) for x, y in unstaged.items() if x in slots and y
        }

        sizes, (uploads, kernels) = filled.job.sizes, self._queues
        started = uploads.timestamp()
        if keys:
            words = keys.slot[0][: sum(sizes) * (1 + bool(self._resident))]
            uploads.upload(keys.slot[1], words, kept=True)
        inputs = {
            name: self._uploads[name].upload(source, sizes, slots[name])
            for name, source in sources.items()
        }
        fields: dict[str, FieldSlot | list[Array]] = {
            name: FieldSlot(self._uploads[name].runs(sizes), x) for name, x in slots.items()
        }
        for name, lease in loose_slots.items():
            fields[name] = FieldSlot(self._loose[name].upload(unstaged[name], lease), lease)
        times = {}
        if uploads is not kernels:
            times["transfer"] = started, (uploaded := uploads.timestamp())
            kernels.wait_for(uploaded)
            started = kernels.timestamp()
        if keys and good_sizes:
            for name, upload in self._uploads.items():
                slot = slots[name].slot
                upload.transform(inputs.get(name), sizes, slot, keys.slot[1], filled.tables)
        self._blank_damaged(filled, slots)
        ready = kernels.timestamp()

        scratch = [lease for name, lease in inputs.items() if lease is not slots[name]]
        times["transform"] = started, ready
        needs = (staged, unstaged, keys, scratch, filled.tables)
        self._in_flight.append(_JobInFlight(times, needs))
        ordered = {name: fields.get(name) or on_host[name] for name in self._names}
        return DeviceBatches(ordered, good_sizes, error, ready, self._output)

    def _write_keys(self, filled: FilledJob) -> Lease[tuple[Array, ComputeMemory]]:
        samples, lease = filled.job.samples, self._keys.lease()
        words, count = lease.slot[0], len(samples.ids)
        words[:count] = samples.keys.view(np.int64)
        if self._resident:
            words[count : 2 * count] = self._resident.rows(samples.ids)
        return lease

    def _split_fields(self, filled: FilledJob, staged: dict[str, SampleAddresses]) -> _Split:
        """Split the batches into the fields that are uploaded and those that stay on the host."""
        if not (self.host or staged or filled.faults):
            return _Split(filled.job.sizes, {}, {})
        options, sizes = self._options, []
        on_host: dict[str, list[Array]] = {name: [] for name in self._staying}
        unstaged: dict[str, list[Array]] = {
            name: [] for name in self._from_host if name not in staged
        }
        try:
            for index, (size, batch) in enumerate(filled.batches(options.ids, options.marks_valid)):
                for name, rows in staged.items():
                    values = batch.pop(name)
                    self._output.require_fit(name, values)
                    if name in self._added:
                        self._added[name].batch(rows, index, 0, size)[:] = values
                for name, arrays in unstaged.items():
                    self._output.require_fit(name, batch[name])
                    if name in self._uploads:
                        require_shape(name, batch[name], self._uploads[name].input)
                    arrays.append(batch.pop(name))
                for name, arrays in on_host.items():
                    arrays.append(batch[name])
                sizes.append(size)
        except StokerError as error:
            # If it is never delivered, its traceback would hold this uploader in a cycle.
            return _Split(sizes, on_host, unstaged, error.with_traceback(None))
        return _Split(sizes, on_host, unstaged)

    def _blank_damaged(self, filled: FilledJob, slots: dict[str, Lease[ComputeMemory]]) -> None:
        if not filled.faults:
            return
        starts = np.cumsum([0, *filled.job.sizes])
        for place in filled.damaged:
            index = int(starts.searchsorted(place, side="right")) - 1
            for name in slots.keys() - self._added.keys():
                self._uploads[name].blank(slots[name].slot, index, place - int(starts[index]))


def _batches_in_a_job(
    placement: Placement, batch_size: int, slots: int, prefetch: int | None
) -> int:
    device = placement.device
    job_bytes = _PROCESSOR_JOB_BYTES if device.is_processor else _JOB_BYTES
    job_bytes = min(job_bytes, device.memory_bytes // _JOBS_IN_MEMORY) * SLOTS // slots
    sample_bytes = sum(transfer.output.nbytes for transfer in placement.transfers.values())
    samples = min(job_bytes // max(sample_bytes, 1), JOB_SAMPLES)
    if placement.resident:
        samples = min(samples, len(placement.resident.samples) // JOBS_IN_FLIGHT)
    if prefetch:
        samples = min(samples, prefetch // JOBS_IN_FLIGHT * batch_size)
    return max(samples // batch_size, 1)


def _both_sides(device: ComputeDevice, words: int) -> tuple[Array, ComputeMemory]:
    return device.allocate_staging((words,), np.int64), device.allocate((words,), np.int64)
