"""Transforms that are applied to some samples only."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stoker.devices.kernel_source import c_type
from stoker.devices.protocol import ComputeDevice, ComputeQueue
from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.hashing import make_key
from stoker.native.memory import Int64s
from stoker.native.program import Meter, Program
from stoker.native.rows import Rows
from stoker.transforms.compiler.chain import Chain, Transform, require_transform
from stoker.transforms.compiler.fused import copying_stage
from stoker.transforms.compiler.gates import Gate, c_condition
from stoker.transforms.compiler.launch import SampleKernel
from stoker.transforms.compiler.series import DeviceSeries
from stoker.transforms.compiler.stage import DeviceStage, DeviceWork, Stage, Work
from stoker.transforms.ops.geometry import parse_probability

_SOURCE = Path(__file__).with_suffix(".cl")


class RandomApply(Transform):
    """With probability `p`, apply all of `transforms`, which together keep shape and dtype."""

    def __init__(self, transforms: Iterable[Transform], p: float = 0.5) -> None:
        self._transforms = list(transforms) if isinstance(transforms, Iterable) else [transforms]
        for transform in self._transforms:
            require_transform(transform)
        self._p = parse_probability(p)
        self._takes_gates = all(transform._takes_gates for transform in self._transforms)
        self._takes_gates_early = all(
            x._takes_gates or x._takes_gates_early for x in self._transforms
        )

    def __repr__(self) -> str:
        return f"RandomApply({self._transforms})"

    def _extend(self, chain: Chain, salt: int) -> None:
        gate = Gate.of(self._p, salt)
        if self._takes_gates or (self._takes_gates_early and chain.keeps_sizes):
            outer, chain.gates = chain.gates, (*chain.gates, gate)
            self._extend_with_each(chain, salt)
            chain.gates = outer
            return
        chain.require_axes(0)
        field, branch = chain.field, chain.branch()
        self._extend_with_each(branch, salt)
        if stages := branch.finish():
            if stages[-1].output != field:
                raise ConfigError(f"it must keep shape and dtype, but gives {stages[-1].output}")
            chain.append(_ChoiceStage(stages, gate))

    def _check_sharing(self, shapes: Sequence[tuple[int, ...]]) -> None:
        for transform in self._transforms:
            transform._check_sharing(shapes)

    def _extend_with_each(self, chain: Chain, salt: int) -> None:
        for place, transform in enumerate(self._transforms):
            transform._extend(chain, make_key(salt, place))


class _ChoiceStage(Stage):
    """Runs `stages` on the samples that pass `gate`, and copies the others."""

    def __init__(self, stages: list[Stage], gate: Gate) -> None:
        self.input = self.output = stages[0].input
        self.runs_python = any(stage.runs_python for stage in stages)
        self.scratch_bytes = sum(stage.scratch_bytes for stage in stages)
        self._gate = gate
        self._copy = copying_stage(self.input)
        # Python wants the chosen samples back to back.
        gather, scatter = ([self._copy] if stages[end].runs_python else [] for end in (0, -1))
        self._stages = [*gather, *stages, *scatter]

    def compile(self) -> None:
        _ = _take.address
        for stage in (self._copy, *self._stages):
            stage.compile()

    def add_to(self, program: Program, work: Work) -> None:
        chosen = self._gate.passed_by(work.keys[: work.count])
        self._copy.add_to(program, _part(program, work, np.flatnonzero(~chosen)))
        part = _part(program, work, np.flatnonzero(chosen))
        if not part.count:
            return
        fields = [stage.output for stage in self._stages[:-1]]
        between = [Rows.of(np.empty((part.count, *f.shape), f.dtype)) for f in fields]
        program.hold(between)
        sources, targets = [part.source, *between], [*between, part.target]
        for stage, source, target in zip(self._stages, sources, targets, strict=True):
            stage.add_to(program, replace(part, source=source, target=target))

    def runs_on(self, device: ComputeDevice) -> bool:
        return all(stage.runs_on(device) for stage in self._stages)

    def on_device(self, device: ComputeDevice, capacity: int) -> DeviceStage:
        return _DeviceChoice(device, self._stages, self._gate, capacity)


def _part(program: Program, work: Work, picks: Array) -> Work:
    """Offsets are picked by a kernel, because one that is still queued may be what finds them."""
    source, target = (Rows(rows.base, np.empty_like(picks)) for rows in (work.source, work.target))
    for part, whole in [(source, work.source), (target, work.target)]:
        program.add(Meter.TRANSFORM, _take, part.offsets, whole.offsets, picks, len(picks))
    return replace(work, count=len(picks), keys=work.keys[picks], source=source, target=target)


@Kernel
def _take(taken: Int64s, values: Int64s, picks: Int64s, count: int) -> None:
    for i in range(count):
        taken[i] = values[picks[i]]


class _DeviceChoice(DeviceStage):
    """Transforms all samples, then copies the source back over those that were not chosen."""

    def __init__(
        self, device: ComputeDevice, stages: list[Stage], gate: Gate, capacity: int
    ) -> None:
        self._series = DeviceSeries(device, stages, capacity)
        word = math.gcd(stages[0].input.nbytes, 8)
        size = stages[0].input.nbytes // word
        defines = {"WORD": c_type(f"u{word}"), "SIZE": str(size), "CHOSEN": c_condition([gate])}
        self._restore = SampleKernel(
            device, (_SOURCE,), "restore", defines, np.empty(0), size, size
        )

    def launch(self, queue: ComputeQueue, work: DeviceWork) -> None:
        self._series.launch(queue, work)
        self._restore.launch(queue, work)
