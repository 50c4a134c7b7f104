"""One field's way to the device: its memory there, its upload and its kernels."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stoker.devices.protocol import ComputeMemory, ComputeQueue
from stoker.fields import Array, Field
from stoker.loader.device.outputs import Run
from stoker.loader.device.placement import TransferSpec
from stoker.loader.host.slots import HELD_SLOTS, pitch_of
from stoker.prefetch.ring import Lease, Ring
from stoker.transforms.compiler.pipeline import DevicePipeline
from stoker.transforms.compiler.stage import DevicePointer, DeviceWork, Stage

# Jobs on their way at once: one is uploaded while the other is transformed.
JOBS_IN_FLIGHT = HELD_SLOTS
# One more waits for the consumer's queued work.
SLOTS = JOBS_IN_FLIGHT + HELD_SLOTS + 1
# With nothing to upload, a single job is on its way.
RESIDENT_SLOTS = SLOTS - 1
# A slot that must grow takes this part more, so that it seldom has to again.
_SPARE_SHARE = 4


class Queues(NamedTuple):
    """The loader's queues on a device: two, if there are copies to overlap with kernels."""

    uploads: ComputeQueue
    kernels: ComputeQueue


class FieldUpload:
    """The device memory, the copy and the kernels of one field.

    Each of the `slots` holds one job's `batches`, each of which starts at the device's alignment.
    """

    def __init__(
        self,
        queues: Queues,
        transfer: TransferSpec,
        batch_size: int,
        batches: int,
        slots: int,
        resident: ComputeMemory | None,
    ) -> None:
        device = queues.kernels.device
        self.input, self.output = transfer.field, transfer.output
        self.pitch = pitch_of(self.output, batch_size, device)
        self._input_pitch = pitch_of(self.input, batch_size, device)
        self._queues, self._batch_size, self._resident = queues, batch_size, resident
        self._gap = self.pitch - batch_size * self.output.nbytes
        self._input_gap = self._input_pitch - batch_size * self.input.nbytes

        def ring(pitch: int, size: int) -> Ring[ComputeMemory]:
            return Ring(functools.partial(device.allocate, (batches, pitch), np.uint8), size)

        self.slots = ring(self.pitch, slots)
        self._inputs = ring(
            self._input_pitch, JOBS_IN_FLIGHT if transfer.stages and not resident else 0
        )
        self._transforms: DevicePipeline | None = None
        if transfer.stages or resident:
            self._transforms = DevicePipeline(
                queues.kernels, self.input, transfer.stages, batches * batch_size
            )

    @property
    def runs_kernels(self) -> bool:
        return self._transforms is not None

    def runs(self, sizes: list[int]) -> list[Run]:
        """Where batches of these sizes lie in a slot."""
        shape, dtype = self.output.shape, self.output.dtype
        if not self.pitch:  # Samples of no bytes.
            return [Run(range(1), (size, *shape), dtype) for size in sizes]
        runs, first = [], 0
        for size, alike in itertools.groupby(sizes):
            end = first + len(list(alike)) * self.pitch
            runs.append(Run(range(first, end, self.pitch), (size, *shape), dtype))
            first = end
        return runs

    def upload(
        self, staging: Array, sizes: list[int], slot: Lease[ComputeMemory]
    ) -> Lease[ComputeMemory]:
        """Queue the copy of a job, into `slot` or else into memory that `transform` reads."""
        target = self._inputs.lease() if self._transforms else slot
        used = (len(sizes) - 1) * self._input_pitch + sizes[-1] * self.input.nbytes
        self._queues.uploads.upload(target.slot, staging[:used])
        return target

    def transform(
        self,
        uploaded: Lease[ComputeMemory] | None,
        sizes: list[int],
        slot: ComputeMemory,
        keys: ComputeMemory,
        tables: Mapping[Stage, Array],
    ) -> None:
        """Queue the kernels. `keys` holds each sample's key, then each one's resident row."""
        if self._transforms is None:
            return
        count = sum(sizes)
        # Only the last batch of a launch may be short.
        at_once = count - sizes[-1] == (len(sizes) - 1) * self._batch_size
        counts = [count] if at_once else sizes
        for index, first in enumerate(itertools.accumulate(counts[:-1], initial=0)):
            own_keys = DevicePointer(keys, 8 * first)
            target = DevicePointer(slot, index * self.pitch, self._gap)
            if uploaded:
                source = DevicePointer(uploaded.slot, index * self._input_pitch, self._input_gap)
                rows = None
            else:
                assert self._resident
                source = DevicePointer(self._resident)
                rows = DevicePointer(keys, 8 * (count + first))
            self._transforms.launch(
                DeviceWork(counts[index], own_keys, source, target, rows, tables, self._batch_size)
            )

    def blank(self, slot: ComputeMemory, index: int, sample: int) -> None:
        """Queue zeroing one sample of batch `index`."""
        nbytes = self.output.nbytes
        self._queues.kernels.fill(slot, 0, index * self.pitch + sample * nbytes, nbytes)


class LooseUpload:
    """The device memory and the copies of a field whose batches each have their own shape.

    A slot grows when a job needs more, and stays that large, since freeing stalls a device.
    """

    def __init__(self, queue: ComputeQueue, planned: Field, batch_size: int, batches: int) -> None:
        self._queue, device = queue, queue.device
        shape = (batches, pitch_of(planned, batch_size, device))
        self.slots = Ring(functools.partial(device.allocate, shape, np.uint8), SLOTS)

    def upload(self, batches: list[Array], lease: Lease[ComputeMemory]) -> list[Run]:
        """Queue the copies. Returns where each batch lies in the slot."""
        device, fields = self._queue.device, [Field(x.shape[1:], x.dtype) for x in batches]
        room = (pitch_of(x, len(y), device) for x, y in zip(fields, batches, strict=True))
        *starts, end = itertools.accumulate(room, initial=0)
        if end > lease.slot.nbytes:
            lease.substitute(device.allocate((end + end // _SPARE_SHARE,), np.uint8))
        for values, start in zip(batches, starts, strict=True):
            self._queue.upload(lease.slot, values, start)
        return [
            Run(range(at, at + 1), x.shape, x.dtype) for at, x in zip(starts, batches, strict=True)
        ]
