"""The kernel calls that fill one job's batches."""

import itertools
from dataclasses import replace

from stoker.cleanup import clear_own_frames
from stoker.errors import StokerError
from stoker.loader.host.batch_steps import run_steps
from stoker.loader.host.batches import HostBatches, JobMemory, SteppedBatch
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.marks import blank, name_fault
from stoker.native.program import Program, ProgramArgument
from stoker.native.sample_addresses import NO_SAMPLES, SampleAddresses, overwrite
from stoker.sources.reading.assembly import blank_rows
from stoker.sources.reading.reader import Request
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.decoding import decode_together
from stoker.transforms.targets.scene import Scene


class JobProgram:
    """A program that reads a job's samples, and takes each field through its stages to its slot.

    One that `repeats` is queued once, and then aimed at job after job, which is far cheaper.
    """

    def __init__(self, pipeline: HostPipeline, *, repeats: bool) -> None:
        self.program = Program(repeats)
        self._stages, self._reader, self._slots = pipeline.stages, pipeline.reader, pipeline.inputs
        self._images, self._has_stages = pipeline.images, bool(self._stages.plan.stages)
        self._stage_faults: dict[str, dict[int, StokerError]] = {}

    def queue(self, request: Request, memory: JobMemory, masks_errors: bool) -> None:
        """Queue the kernels. A reader or stage that runs Python does its work here and now."""
        stages, program = self._stages, self.program
        sizes, outputs = memory.sizes, memory.outputs
        inputs = {
            name: [x.lease(sizes) if x else None for x in xs] for name, xs in self._slots.items()
        }
        self._ids, self._keys = request.ids, request.keys.copy()
        if program.repeats:
            self._bases = {name: ProgramArgument(rows.base) for name, rows in outputs.items()}
            outputs = {
                x: replace(outputs[x], base=at, memory=None) for x, at in self._bases.items()
            }
        # For each field, where its samples lie before each stage and after the last.
        self._stops = {name: [*stops, outputs[name]] for name, stops in inputs.items()}
        targets = {name: stops[0] for name, stops in self._stops.items() if stops[0]}
        self._read = self._reader.read(program, request, targets)
        if stages.runs_users_python:
            self._keep_damage_from_python(targets, masks_errors)
        self._uncropped = stages.plan.new_uncropped(len(request.ids))
        scene = Scene()
        steps = {name: self._steps(name, request, memory, scene) for name in stages.plan.by_field}
        early, usual, late = (
            {name: steps[name][which] for name, which in x.items()} for x in stages.turns
        )
        for stage, work in itertools.chain(*early.values()):
            stage.add_to(program, work)
        for number, together in enumerate(stages.decoded_together):
            fields = [(x, usual[name].pop(0)[1]) for name, x in together.items()]
            decode_together(program, fields, self._images.keeping(number, request.ids, program))
        for stage, work in itertools.chain(*usual.values(), *late.values()):
            stage.add_to(program, work)
        self._read.add_last_checks(program)

    def queue_and_run(
        self, pipeline: HostPipeline, request: Request, memory: JobMemory, batches: HostBatches
    ) -> SteppedBatch | None:
        """Returns what steps on whole batches have made of `batches`, if there are any."""
        self.queue(request, memory, batches.masks_errors)
        self.program.run()
        if pipeline.stages.steps and not request.stopping[0]:
            return run_steps(pipeline, self.program, request, batches, self._faults())
        return None

    def repeat(self, request: Request, memory: JobMemory) -> None:
        """Aim the program at as many other samples, and at other slots."""
        self.program.zero_meters()
        self._read.repeat(request)
        if self._has_stages:
            overwrite(self._keys, request.keys)
        for name, base in self._bases.items():
            self.program.assign(base, memory.outputs[name].base)

    def finish(self) -> dict[int, StokerError]:
        """Once the program has run: the errors of the damaged samples, by their index."""
        faults = self._faults()
        self._read.release_blocks()
        if faults:
            self.clear_errors()
        return faults

    def clear_errors(self) -> None:
        """Keep the tracebacks of the samples' errors from holding this job's memory."""
        in_stages = (error for x in self._stage_faults.values() for error in x.values())
        for error in (*self._read.failed.values(), *in_stages):
            clear_own_frames(error)

    def _faults(self) -> dict[int, StokerError]:
        if not (self._stages.plan.shared_crops or any(self._stage_faults.values())):
            return {**self._read.faults()}
        view, misaligned = self._stages.view, self._stages.plan.misaligned(self._uncropped)
        faults = {index: name_fault(view, self._ids[index], None, x) for index, x in misaligned}
        for name, failed in self._stage_faults.items():
            for index, cause in failed.items():
                faults[index] = name_fault(view, self._ids[index], name, cause)
        faults.update(self._read.faults())
        return faults

    def _steps(
        self, name: str, request: Request, memory: JobMemory, scene: Scene
    ) -> list[tuple[Stage, Work]]:
        steps, (source, *targets) = [], self._stops[name]
        byte_rows, faults = self._read.byte_rows.get(name), self._stage_faults.setdefault(name, {})
        source = source or self._read.zero_copy.get(name, NO_SAMPLES)
        stages = self._stages.plan.by_field[name]
        is_read_in_python = stages and stages[0].runs_python
        blanks = blank_rows(self._stages.view, name, request.ids) if is_read_in_python else None
        for stage, target in zip(stages, targets, strict=True):
            assert target
            work = Work(
                len(request.ids),
                self._keys,
                source,
                target,
                byte_rows=byte_rows,
                stopping=request.stopping,
                faults=faults,
                unpadded=memory.unpadded.get(name),
                uncropped=self._uncropped.get(name),
                image_memory=self._images.semaphore,
                sizes=memory.sizes,
                blank=blanks,
                scene=scene,
            )
            steps.append((stage, work))
            source, byte_rows, blanks = target, None, None
        return steps

    def _keep_damage_from_python(
        self, targets: dict[str, SampleAddresses], masks_errors: bool
    ) -> None:
        """A user's function must not see, or fail on, memory that nothing was read into."""
        self.program.run()
        faults = self._read.faults()
        if faults and not masks_errors:
            raise faults[min(faults)]
        for name, rows in targets.items() if faults else ():
            values = rows.as_array(self._stages.view.fields[name], len(self._ids))
            for index in faults:
                blank(values, index)
