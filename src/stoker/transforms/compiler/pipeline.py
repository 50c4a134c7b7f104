"""Runs the trailing stages of one field on a device."""

import math
import threading
from collections.abc import Sequence

from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import DeviceError
from stoker.fields import Field
from stoker.transforms.compiler.fused import copying_stage
from stoker.transforms.compiler.series import DeviceSeries
from stoker.transforms.compiler.stage import DevicePointer, DeviceWork, Stage


def split_stages(stages: Sequence[Stage], device: ComputeDevice) -> tuple[list[Stage], list[Stage]]:
    """The stages that stay on the host, and those after them, which `device` can run."""
    stages = [single for stage in stages for single in stage.unmerged()]
    first = len(stages)
    while first and stages[first - 1].runs_on(device):
        first -= 1
    return list(stages[:first]), list(stages[first:])


class DevicePipeline:
    """One field's stages, compiled for the device of `queue`. With none, it only gathers samples.

    `field` describes the samples as they lie on the device. All memory is allocated here, for up to
    `capacity` samples a launch. Threads may share a pipeline.
    """

    def __init__(
        self, queue: ComputeQueue, field: Field, stages: Sequence[Stage], capacity: int
    ) -> None:
        self.input = field
        self.output = stages[-1].output if stages else field
        self._queue = queue
        self._capacity = capacity
        self._series = DeviceSeries(queue.device, stages or [copying_stage(field)], capacity)
        # The stages of one batch hand over through scratch memory, so batches must not interleave.
        self._launching = threading.Lock()

    def launch(self, work: DeviceWork) -> None:
        """Queue the kernels that turn `work.source` into `work.target`."""
        count = work.samples
        if not 0 <= count <= self._capacity:
            raise DeviceError(f"{count} samples do not fit transforms made for {self._capacity}")
        gaps = max(count - 1, 0) // work.batch_size
        _require_room(work.keys, count, 8, "keys")
        _require_room(work.source, 1 if work.rows else count, self.input.nbytes, "source", gaps)
        _require_room(work.target, count, self.output.nbytes, "target", gaps)
        if work.rows:
            _require_room(work.rows, count, 8, "rows")
        with self._launching:
            self._series.launch(self._queue, work)


def _require_room(
    pointer: DevicePointer, count: int, sample_bytes: int, name: str, gaps: int = 0
) -> None:
    alignment, nbytes = math.gcd(sample_bytes, 8), count * sample_bytes + gaps * pointer.gap
    if not 0 <= pointer.offset <= pointer.memory.nbytes - nbytes:
        raise DeviceError(
            f"the {name} needs {nbytes} bytes from byte {pointer.offset}, "
            f"in memory of {pointer.memory.nbytes}"
        )
    if pointer.offset % alignment:
        raise DeviceError(f"the {name} starts at byte {pointer.offset}: no multiple of {alignment}")
