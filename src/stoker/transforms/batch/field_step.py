"""The dicts of transforms that come after a step on the whole batch."""

import functools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from stoker.devices.protocol import ComputeDevice
from stoker.errors import StokerError
from stoker.fields import Array, Field
from stoker.native.program import Program
from stoker.native.sample_addresses import NO_SAMPLES
from stoker.transforms.batch.stage import Batch, BatchStage, Examples, require_shape
from stoker.transforms.compiler.entries import build_chains
from stoker.transforms.compiler.pipeline import split_stages
from stoker.transforms.compiler.plan import FieldPlan
from stoker.transforms.compiler.probing import PROBED_SAMPLES, undamaged
from stoker.transforms.compiler.runner import run_plan, run_stages, stand_in_for_failed
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.compiler.uses import Dicts, size_field, targets_by_image


class FieldStep(BatchStage):
    """The stage that takes each field of a batch through stages of its own.

    `inputs` has the fields that any stage was compiled for, here or on a device.
    """

    def __init__(self, plan: FieldPlan, inputs: Mapping[str, Field]) -> None:
        self._plan, self._inputs, stages = plan, inputs, plan.stages
        self.buffers = {stage: stage.planned for stage in stages}
        self.runs_users_python = any(stage.runs_users_python for stage in stages)
        self.scratch_bytes = sum(stage.scratch_bytes for stage in stages)
        self.working_bytes = sum(stage.working_bytes for stage in stages)

    @classmethod
    def of(cls, dicts: Dicts, examples: Examples, *, is_last: bool) -> "FieldStep":
        fields, probe = examples.fields, functools.partial(_probe, examples.batches)
        chains = build_chains(dicts, fields, probe, examples.boxes, examples.planned)
        plan = FieldPlan.of(chains, keeps_boxes=not is_last)
        step = cls(plan, {name: fields[name] for name, stages in plan.by_field.items() if stages})
        examples.fields = plan.outputs(fields) | plan.size_fields
        examples.planned = plan.planned(examples.planned) | plan.size_fields
        examples.padded |= plan.unpadded.keys()
        examples.targets = examples.targets | targets_by_image(dicts)
        examples.boxes = {name: chain.boxes for name, chain in chains.items() if chain.boxes}
        for batch in () if is_last else examples.batches:
            step.run(Program(), batch)
            stand_in_for_failed(batch.arrays.values(), batch.faults)
            batch.faults.clear()
        return step

    def compile(self) -> None:
        for stage in self._plan.stages:
            stage.compile()

    def split(
        self, device: ComputeDevice, names: Collection[str]
    ) -> tuple[BatchStage, dict[str, list[Stage]]]:
        halves = {
            name: split_stages(x, device) if name in names else (x, [])
            for name, x in self._plan.by_field.items()
        }
        on_host = self._plan._replace(by_field={name: x for name, (x, _) in halves.items()})
        return FieldStep(on_host, self._inputs), {name: x for name, (_, x) in halves.items()}

    def run(self, program: Program, batch: Batch) -> None:
        plan, count = self._plan, len(batch.keys)
        unpadded, uncropped = plan.new_unpadded(count), plan.new_uncropped(count)
        works = {}
        for name, field in self._inputs.items():
            values = batch.arrays[name]
            require_shape(name, values, field)
            work = Work(count, batch.keys, NO_SAMPLES, NO_SAMPLES, stopping=batch.stopping)
            work.unpadded, work.uncropped = unpadded.get(name), uncropped.get(name)
            work.image_memory = batch.image_memory
            works[name] = work
        batch.arrays |= run_plan(program, plan, batch.arrays, works, batch.buffer)
        for name, work in works.items():
            batch.faults |= {index: (name, error) for index, error in work.faults.items()}
        batch.faults |= {index: (None, error) for index, error in plan.misaligned(uncropped)}
        batch.arrays |= {size_field(name): sizes for name, sizes in unpadded.items()}


def _probe(batches: list[Batch], name: str, stages: list[Stage]) -> Iterator[Array]:
    def attempt(batch: Batch, first: int) -> Array | StokerError:
        picks = np.arange(first, first + PROBED_SAMPLES) % len(batch.keys)
        work = Work(len(picks), batch.keys[picks], NO_SAMPLES, NO_SAMPLES)
        values = run_stages(Program(), stages, batch.arrays[name][picks], work)
        if not work.faults:
            return values
        error = work.faults[min(work.faults)]
        return type(error)(f"field {name!r}: {error}")

    return undamaged(
        attempt(x, at) for x in batches for at in range(0, len(x.keys), PROBED_SAMPLES)
    )
