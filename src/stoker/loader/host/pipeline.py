"""The reader, the stages and the memory that fill batches on the host."""

import os
from typing import TYPE_CHECKING

from stoker.codecs.images.semaphore import OWN_BYTES, ByteSemaphore
from stoker.devices.protocol import ComputeDevice
from stoker.fields import Field
from stoker.loader.host.concurrency import (
    DEVICE_JOB_BYTES,
    JOB_BYTES,
    JOB_SAMPLES,
    JobCosts,
    fit_concurrency,
    slot_bytes,
)
from stoker.loader.host.slots import HELD_SLOTS, Slots
from stoker.loader.order.memory_plan import MemoryPlan
from stoker.loader.outputs import tensor_kind
from stoker.loader.stages import FieldStages
from stoker.sources.reading.reader import Reader, open_reader
from stoker.transforms.compiler.stage import Stage

if TYPE_CHECKING:
    from stoker.loader.host.job_program import JobProgram


class HostPipeline:
    """All that workers need to fill a loader's batches: open files, kept data, kernels and slots.

    It lasts from epoch to epoch, and has no threads. With a `device`, its slots are that device's
    staging memory, and a job has at most `most_batches`.
    """

    def __init__(
        self,
        stages: FieldStages,
        plan: MemoryPlan,
        batch_size: int,
        threads: int,
        prefetch: int | None,
        device: ComputeDevice | None = None,
        most_batches: int = JOB_SAMPLES,
    ) -> None:
        self.pid = os.getpid()
        self.stages, self.plan = stages, plan
        self.reader = reader = open_reader(stages.view, plan.for_reader)
        all_stages = [stage for listed in stages.by_field.values() for stage in listed]
        runs_python = reader.runs_python or any(stage.runs_python for stage in all_stages)
        # If not, each job is queued by the worker that runs it.
        self.is_quick_to_queue = reader.is_quick_to_queue and not runs_python

        inputs = {name: _inputs(reader, name, listed) for name, listed in stages.by_field.items()}
        stage_scratch = sum(stage.scratch_bytes for stage in all_stages)
        costs = JobCosts(
            batch_size,
            delivered=sum(field.nbytes for field in stages.outputs.values()),
            between=sum(x.nbytes for fields in inputs.values() for x in fields if x),
            scratch=lambda samples: reader.scratch_bytes(samples) + stage_scratch,
        )
        self.concurrency = threads, jobs, batches = fit_concurrency(
            plan,
            costs,
            threads=threads,
            prefetch=prefetch,
            steps=len(stages.view.samples) // batch_size,
            most_batches=1 if runs_python else most_batches,
            job_bytes=DEVICE_JOB_BYTES if device else JOB_BYTES,
        )
        # Large images are decoded in what the slots leave.
        spare = max(plan.ring_bytes - slot_bytes(costs, jobs, batches), threads * OWN_BYTES)
        self.image_memory = ByteSemaphore(spare, warns=True) if runs_python else None

        def slots(field: Field, count: int, device: ComputeDevice | None = None) -> Slots:
            return Slots(field, batch_size, batches, count, device)

        self.inputs = {
            name: [slots(x, jobs) if x else None for x in xs] for name, xs in inputs.items()
        }
        self.outputs = {
            name: slots(x, jobs + HELD_SLOTS, device if tensor_kind(x.dtype) else None)
            for name, x in stages.outputs.items()
        }
        repeats = all(stage.is_repeatable for stage in all_stages) and not stages.unpadded
        # A job of this many samples can be filled by a program that filled another.
        self.repeated_samples = batches * batch_size if repeats else 0
        # If memory allows fewer jobs than there are threads, several share the filling of each.
        can_share = plan.streaming and self.is_quick_to_queue and not stages.unpadded
        large_pieces = batches * batch_size * (costs.delivered + costs.between) // JOB_BYTES
        self.pieces = max(min(threads // jobs, large_pieces), 1) if can_share else 1
        self.idle_programs: list[JobProgram] = []
        # Rises with each loop and epoch, so that a chunk that failed to load is tried again.
        self.attempt = 0
        reader.prepare(jobs * self.pieces + threads * bool(plan.streaming), batches * batch_size)
        for stage in all_stages:
            stage.compile()


def _inputs(reader: Reader, name: str, stages: list[Stage]) -> list[Field | None]:
    """What goes into each stage. None if the first can take the samples as the reader has them."""
    inputs: list[Field | None] = [stage.input for stage in stages]
    if stages:
        takes_rows = name in reader.zero_copy and not stages[0].runs_python
        if takes_rows or (name in reader.byte_fields and stages[0].takes_bytes):
            inputs[0] = None
    return inputs
