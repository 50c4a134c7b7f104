"""The reader, the stages and the memory that fill batches on the host."""

import functools
import os
from typing import TYPE_CHECKING, NamedTuple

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
from stoker.loader.host.image_memory import ImageMemory
from stoker.loader.host.image_threads import ImageThreads
from stoker.loader.host.schedule import Schedule
from stoker.loader.host.slots import HELD_SLOTS, LooseSlots, Slots
from stoker.loader.order.memory_plan import MemoryPlan
from stoker.loader.outputs import tensor_kind
from stoker.loader.stages import FieldStages
from stoker.sources.reading.reader import Reader, open_reader
from stoker.transforms.batch.stage import BatchStage
from stoker.transforms.compiler.stage import Stage

if TYPE_CHECKING:
    from stoker.loader.host.job_program import JobProgram


class HostPipeline:
    """All that workers need to fill a loader's batches: open files, kept data, kernels and slots.

    It lasts from epoch to epoch, each of about `epoch_steps` for this rank, and has no threads.
    With a `device`, its slots are that device's staging memory, and a job has at most
    `most_batches`.
    """

    def __init__(
        self,
        stages: FieldStages,
        plan: MemoryPlan,
        batch_size: int,
        epoch_steps: int,
        threads: int,
        prefetch: int | None,
        device: ComputeDevice | None = None,
        most_batches: int = JOB_SAMPLES,
    ) -> None:
        self.pid = os.getpid()
        self.stages, self.epoch_steps = stages, epoch_steps
        self.reader = reader = open_reader(stages.view, plan.for_reader)
        by_field, all_stages, steps = stages.plan.by_field, stages.plan.stages, stages.steps
        runs_python = reader.runs_python or any(x.runs_python for x in all_stages) or bool(steps)
        # If not, each job is queued by the worker that runs it.
        self.is_quick_to_queue = reader.is_quick_to_queue and not runs_python

        inputs = {name: _inputs(reader, name, listed) for name, listed in by_field.items()}
        workers: list[Stage | BatchStage] = [*all_stages, *steps]
        stage_scratch = sum(x.scratch_bytes for x in workers)
        between = sum(x.field.nbytes for fields in inputs.values() for x in fields if x)
        costs = JobCosts(
            batch_size,
            delivered=stages.sample_bytes,
            between=between + sum(x.working_bytes for x in workers),
            scratch=lambda samples: reader.scratch_bytes(samples) + stage_scratch,
        )
        fit = functools.partial(
            fit_concurrency,
            costs=costs,
            threads=threads,
            prefetch=prefetch,
            steps=epoch_steps,
            most_batches=1 if _needs_one_batch(reader, stages) else most_batches,
            job_bytes=DEVICE_JOB_BYTES if device else JOB_BYTES,
            can_share=_can_share(reader, stages),
        )
        # With a single job, the threads idle at each batch's end. Fetching can better spare memory,
        # but only beside the slow decoding of images: arrays need all their bytes under way.
        lent = plan.lending(plan.fetch_bytes // 2)
        if stages.decoded_together and threads > 1 and fit(plan).jobs == 1 and fit(lent).jobs > 1:
            plan = lent
        self.plan, self.concurrency = plan, fit(plan)
        # Images get what the data leaves: first for more threads, then to be kept.
        room = plan.ring_bytes + plan.for_reader.spare_bytes - reader.held_bytes
        self.image_threads = None
        if decoding := sum(x.scratch_bytes for y in stages.decoded_together for x in y.values()):
            can_share = _can_share(reader, stages)
            self.image_threads = ImageThreads(costs, threads, decoding, can_share, prefetch)
            self.concurrency = self.image_threads.widened(self.concurrency, room)
        threads, jobs, batches, pieces = self.concurrency
        self.piece_size = piece_size = -(-batch_size // pieces)
        spare = room - slot_bytes(costs, jobs, batches)
        self.images = ImageMemory(stages, spare, threads, plan.for_reader.sharing)

        def delivered(field: Field) -> tuple[Field, int, int, int, ComputeDevice | None]:
            staging = device if tensor_kind(field.dtype) else None
            return field, batch_size, batches, jobs + HELD_SLOTS, staging

        self.inputs = {
            name: [x and x.kind(x.field, piece_size, batches, jobs * pieces) for x in stops]
            for name, stops in inputs.items()
        }
        self.outputs = {
            name: (LooseSlots if name in stages.loose else Slots)(*delivered(field))
            for name, field in stages.filled.items()
        }
        self.buffers = {
            key: LooseSlots(*delivered(field)) for x in steps for key, field in x.buffers.items()
        }
        repeats = all(stage.is_repeatable for stage in all_stages) and not stages.plan.unpadded
        # A job or piece of this many samples can be filled by a program that filled another.
        self.repeated_samples = batches * piece_size if repeats else 0
        self.idle_programs: list[JobProgram] = []
        # Rises with each loop and epoch, so that a chunk that failed to load is tried again.
        self.attempt = 0
        self.next_epoch: Schedule | None = None  # The last loop may have begun to read it.
        reader.prepare(jobs * pieces + threads * bool(plan.streaming), batches * piece_size)
        for worker in workers:
            worker.compile()


class _Stop(NamedTuple):
    """The memory that a stage reads from."""

    field: Field
    kind: type[Slots] = Slots


def _inputs(reader: Reader, name: str, stages: list[Stage]) -> list[_Stop | None]:
    """What goes into each stage. None if the first can take the samples as the reader has them."""
    if not stages:
        return []
    takes_rows = name in reader.zero_copy and not stages[0].runs_python
    takes_bytes = name in reader.byte_fields and stages[0].takes_bytes
    later = [_Stop(x.planned, LooseSlots if x.is_loose else Slots) for x in stages[:-1]]
    return [None if takes_rows or takes_bytes else _Stop(stages[0].input), *later]


def _can_share(reader: Reader, stages: FieldStages) -> bool:
    """Whether nothing needs to see a batch whole, so that threads can each fill a piece of it."""
    if stages.steps or stages.runs_users_python or reader.needs_one_batch:
        return False
    return not any(stage.is_loose for stage in stages.plan.stages)


def _needs_one_batch(reader: Reader, stages: FieldStages) -> bool:
    """Python takes one batch at a time, unless it only pads rows, whose sizes are planned for."""
    plan = stages.plan
    if stages.steps or any(x.runs_python and not x.takes_several_batches for x in plan.stages):
        return True
    objects = [plan.by_field[name] for name, x in stages.view.fields.items() if x.dtype.hasobject]
    only_pads = bool(objects) and all(objects) and not reader.needs_one_batch
    return reader.runs_python and not only_pads
