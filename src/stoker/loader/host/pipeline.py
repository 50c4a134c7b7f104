"""The reader, the stages and the memory that turn lots into batches. It outlasts epochs."""

import bisect
import os
from dataclasses import dataclass

from stoker.codecs.images.allowance import OWN_BYTES, Allowance
from stoker.devices.protocol import ComputeDevice
from stoker.fields import Field
from stoker.loader.host.frame import Frame
from stoker.loader.host.slots import HELD_SLOTS, Slots
from stoker.loader.order.budget import Budget
from stoker.loader.outputs import tensor_kind
from stoker.loader.recipe import Recipe
from stoker.sources.reading.immediate import open_reader

# Python runs for each job, so cheap batches are filled several at a time.
_JOB_BYTES = 4 << 20
JOB_SAMPLES = 16384
# The budget leaves out a job's own records, which take a few kilobytes.
_MOST_JOBS = 1024
# Too little to count, so that a small budget does not cost threads.
_FREE_SCRATCH = 8 << 20
# A device takes the smaller amount in less time than Python needs to queue it.
_DEVICE_JOB_BYTES = 32 << 20


@dataclass(frozen=True)
class Pace:
    """The work that is under way at once."""

    threads: int
    jobs: int
    batches: int  # In each job.


class Pipeline:
    """With a `device`, batches are staged for it, at most `most_batches` to a job."""

    def __init__(
        self,
        recipe: Recipe,
        budget: Budget,
        batch_size: int,
        threads: int,
        prefetch: int | None,
        device: ComputeDevice | None = None,
        most_batches: int = JOB_SAMPLES,
    ) -> None:
        self.pid = os.getpid()
        self._most_batches = most_batches
        self._job_bytes = _DEVICE_JOB_BYTES if device else _JOB_BYTES
        self.recipe, self.groups = recipe, budget.groups
        self.reader = reader = open_reader(recipe.view, budget.residency, budget.groups)
        self.runs_python = reader.runs_python or recipe.runs_python
        # What goes into each stage, unless the stage can take the samples where they lie.
        inputs = {
            name: [
                None
                if k == 0 and name in reader.in_place and not stage.runs_python
                else stage.input
                for k, stage in enumerate(stages)
            ]
            for name, stages in recipe.stages.items()
        }
        between = sum(x.nbytes for fields in inputs.values() for x in fields if x)
        self.pace = pace = self._fit(budget.ring_bytes, between, batch_size, threads, prefetch)
        taken = self._slot_bytes(pace.jobs, pace.batches * batch_size, between)
        spare = max(budget.ring_bytes - taken, pace.threads * OWN_BYTES)
        self.allowance = Allowance(spare, warns=True)

        def slots(field: Field, count: int, device: ComputeDevice | None = None) -> Slots:
            return Slots(field, batch_size, pace.batches, count, device)

        self.inputs = {
            name: [slots(x, pace.jobs) if x else None for x in xs] for name, xs in inputs.items()
        }
        self.outputs = {
            name: slots(x, pace.jobs + HELD_SLOTS, device if tensor_kind(x.dtype) else None)
            for name, x in recipe.outputs.items()
        }
        all_stages = [stage for stages in recipe.stages.values() for stage in stages]
        repeats = all(x.is_repeatable for x in all_stages) and not recipe.unpadded
        # A lot of this many samples can be filled by a frame that filled another.
        self.repeated_samples = pace.batches * batch_size if repeats else 0
        self.idle_frames: list[Frame] = []
        reader.prepare(pace.jobs + pace.threads * bool(self.groups), pace.batches * batch_size)
        for stage in all_stages:
            stage.compile()

    def _slot_bytes(self, jobs: int, samples: int, between: int) -> int:
        return samples * ((jobs + HELD_SLOTS) * self.recipe.sample_bytes + jobs * between)

    def _fit(
        self, ring_bytes: int, between: int, batch_size: int, threads: int, prefetch: int | None
    ) -> Pace:
        """As much as is wanted, less what does not fit."""
        delivered, steps = self.recipe.sample_bytes, len(self.recipe.view.samples) // batch_size
        jobs = threads + max(threads // 2, 1)
        samples = min(self._job_bytes // max(delivered + between, 1), JOB_SAMPLES)
        samples = min(samples, self._most_batches * batch_size)
        if groups := self.groups:  # A job holds the stored rows too, however little it keeps.
            samples = min(samples, int(max(groups.cohort_bytes, _JOB_BYTES) / groups.sample_bytes))
        batches = 1 if self.runs_python else max(min(samples // batch_size, steps // jobs), 1)
        if prefetch:
            batches = max(min(batches, prefetch // jobs), 1)
            jobs = min(prefetch // batches, max(jobs, _MOST_JOBS))

        def scratch(batches: int) -> int:
            return self.reader.scratch_bytes(batches * batch_size) + self.recipe.scratch_bytes

        def fits(jobs: int, batches: int) -> bool:
            slots = self._slot_bytes(jobs, batches * batch_size, between)
            return slots + max(jobs * scratch(batches) - _FREE_SCRATCH, 0) <= ring_bytes

        while batches > 1 and not fits(jobs, batches):
            batches //= 2
        jobs = max(bisect.bisect(range(1, jobs + 1), False, key=lambda n: not fits(n, batches)), 1)
        # Threads that have no job decode ahead, if data is streamed.
        decoders = (_FREE_SCRATCH + ring_bytes // 8) // scratch(batches) if self.groups else 0
        return Pace(min(threads, max(jobs, decoders)), jobs, batches)
