"""Several stages run as one, handing over through scratch memory."""

from collections.abc import Sequence

import numpy as np

from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.transforms.stage import DeviceStage, DeviceWork, Span, Stage


class DeviceSeries(DeviceStage):
    def __init__(self, device: ComputeDevice, stages: Sequence[Stage], capacity: int) -> None:
        self._stages = [stage.on_device(device, capacity) for stage in stages]
        self._between = [
            Span(device.allocate((capacity, stage.output.nbytes), np.uint8))
            for stage in stages[:-1]
        ]

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        source, rows = work.source, work.rows
        for stage, target in zip(self._stages, [*self._between, work.target], strict=True):
            stage.launch(queue, DeviceWork(work.samples, work.keys, source, target, rows))
            source, rows = target, None
