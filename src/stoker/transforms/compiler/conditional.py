"""The stages of a `RandomApply` whose transforms cannot skip samples themselves."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Int64s
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.transforms.compiler.fused import copying_stage
from stoker.transforms.compiler.probability import Probability, c_condition
from stoker.transforms.compiler.sample_kernel import SampleKernel
from stoker.transforms.compiler.series import DeviceSeries
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork, Stage, Work

_SOURCE = Path(__file__).with_suffix(".cl")


class ConditionalStage(Stage):
    """A stage that runs `stages` on the samples that `condition` chooses, and copies the others."""

    def __init__(self, stages: list[Stage], condition: Probability) -> None:
        self.input = self.output = stages[0].input
        self.runs_python = self.runs_users_python = any(x.runs_python for x in stages)
        self.scratch_bytes = sum(stage.scratch_bytes for stage in stages)
        self._gate = condition
        self._copy = copying_stage(self.input)
        # Python wants the chosen samples back to back.
        gather, scatter = ([self._copy] if stages[end].runs_python else [] for end in (0, -1))
        self._stages = [*gather, *stages, *scatter]

    def compile(self) -> None:
        _ = _take.address
        for stage in (self._copy, *self._stages):
            stage.compile()

    def add_to(self, program: Program, work: Work) -> None:
        chosen = self._gate.chooses(work.keys[: work.count])
        self._copy.add_to(program, _pick_samples(program, work, np.flatnonzero(~chosen)))
        picks = np.flatnonzero(chosen)
        picked = _pick_samples(program, work, picks)
        if not picked.count:
            return
        fields = [stage.output for stage in self._stages[:-1]]
        between = [SampleAddresses.of(np.empty((picked.count, *f.shape), f.dtype)) for f in fields]
        program.hold(between)
        sources, targets = [picked.source, *between], [*between, picked.target]
        for stage, source, target in zip(self._stages, sources, targets, strict=True):
            stage.add_to(program, replace(picked, source=source, target=target))
        work.faults |= {int(picks[index]): error for index, error in picked.faults.items()}

    def runs_on(self, device: ComputeDevice) -> bool:
        return all(stage.runs_on(device) for stage in self._stages)

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return _DeviceConditionalStage(device, self._stages, self._gate, capacity)


def _pick_samples(program: Program, work: Work, picks: Array) -> Work:
    """A work of only these samples, numbered anew. It has nothing else that goes by their numbers.

    Offsets are picked by a kernel, because one that is still queued may be what finds them.
    """
    source, target = (
        SampleAddresses(rows.base, np.empty_like(picks)) for rows in (work.source, work.target)
    )
    for picked, whole in [(source, work.source), (target, work.target)]:
        program.add(Meter.TRANSFORM, _take, picked.offsets, whole.offsets, picks, len(picks))
    part = Work(len(picks), work.keys[picks], source, target, stopping=work.stopping)
    part.image_memory = work.image_memory
    if work.faults:
        part.faults = {k: work.faults[x] for k, x in enumerate(picks.tolist()) if x in work.faults}
    return part


@Kernel
def _take(taken: Int64s, values: Int64s, picks: Int64s, count: int) -> None:
    for i in range(count):
        taken[i] = values[picks[i]]


class _DeviceConditionalStage(DeviceStage):
    """The device form of a `ConditionalStage`.

    It transforms all samples, then copies the source back over those that were not chosen.
    """

    def __init__(
        self, device: ComputeDevice, stages: list[Stage], condition: Probability, capacity: int
    ) -> None:
        self._series = DeviceSeries(device, stages, capacity)
        word = math.gcd(stages[0].input.nbytes, 8)
        size = stages[0].input.nbytes // word
        defines = {
            "WORD": c_type(f"u{word}"),
            "SIZE": str(size),
            "CHOSEN": c_condition([condition]),
        }
        self._restore = SampleKernel(
            device, (_SOURCE,), "restore", defines, np.empty(0), size, size
        )

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        self._series.launch(queue, work)
        self._restore.launch(queue, work)
