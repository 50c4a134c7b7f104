"""Keeps the workers supplied with jobs, and collects them in order."""

import collections
import functools
from typing import TypeAlias

from stoker.io.fetch_queue import FetchQueue
from stoker.loader.host.batches import FilledJob, HostBatches, JobMemory, SteppedBatch
from stoker.loader.host.job_program import JobProgram
from stoker.loader.host.look_ahead import ComingJob, LookAhead
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.host.schedule import Schedule
from stoker.loader.host.shuffle_buffer import ShuffleBuffer
from stoker.loader.order.jobs import Job
from stoker.loader.report.stats import Counters
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import ProgramTask, Task
from stoker.sources.reading.reader import Request

# What one worker does of a job, usually all of it, and the index of its first sample in the job.
_Piece: TypeAlias = tuple[JobProgram, Task[SteppedBatch | None] | ProgramTask, int]


class HostPrefetcher:
    """The threads of one loop over a loader, and the jobs that they fill ahead of the consumer.

    The threads stop when it is closed or garbage collected.
    """

    def __init__(
        self, pipeline: HostPipeline, schedule: Schedule, counters: Counters, masks_errors: bool
    ) -> None:
        self._pipeline, self._counters = pipeline, counters
        self._masks_errors = masks_errors
        self._pool = pool = Pool(pipeline.concurrency.threads)
        self._submitted: collections.deque[tuple[FilledJob, list[_Piece]]] = collections.deque()
        self._waiting: ComingJob | None = None  # For room in the shuffle buffer.
        groups, budget = pipeline.plan.streaming, pipeline.plan.fetch_bytes
        self._buffer = groups and ShuffleBuffer(
            pipeline.reader, groups.held_blocks, pool, counters, schedule
        )
        self._fetches = FetchQueue(budget, pool.stopping) if budget else None
        self._jobs = LookAhead(pipeline, iter(schedule), self._buffer, self._fetches, pool)

    def next_batches(self) -> FilledJob | None:
        """Those of the next job, or None after the last."""
        pipeline, submitted = self._pipeline, self._submitted
        # The consumer has just let go of a slot. Refill it while it is in the processor's cache.
        if len(submitted) < pipeline.concurrency.jobs and not (submitted and self._waiting):
            self._fill_queue()
        if not submitted:
            pipeline.reader.warn_of_absent()
            return None
        batches, pieces = submitted.popleft()
        while pieces:  # Each is let go of at once, since its memory may serve the next job.
            batches = self._collect(batches, *pieces.pop(0))
        if self._buffer:
            self._buffer.release()
        if self._buffer or len(submitted) < self._pool.threads:
            self._fill_queue()
        return batches

    def cancel(self) -> None:
        """Cut all jobs short. Unlike `close`, this is safe while another thread collects them."""
        self._pool.stopping[0] = 1

    def close(self) -> None:
        self._pool.close()
        for program, task, _ in [x for _, pieces in self._submitted.copy() for x in pieces]:
            if task.succeeded:
                program.clear_errors()
        if self._buffer:
            self._buffer.close()

    def _collect(
        self,
        batches: FilledJob,
        program: JobProgram,
        task: Task[SteppedBatch | None] | ProgramTask,
        first: int,
    ) -> FilledJob:
        batches = task.result() or batches
        if faults := program.finish():
            batches.faults.update({first + index: x for index, x in faults.items()})
        elif program.program.repeats:
            self._pipeline.idle_programs.append(program)
        self._counters.add(program.program.meters)
        return batches

    def _fill_queue(self) -> None:
        submitted, buffer, pipeline = self._submitted, self._buffer, self._pipeline
        if self._fetches:
            self._jobs.fetch_more()
        while len(submitted) < pipeline.concurrency.jobs:
            coming, self._waiting = self._waiting or self._jobs.take(), None
            if coming is None:
                if buffer:
                    buffer.begin_next_epoch()
                break
            job, request, fetch_count = coming
            if buffer and not buffer.admit(job.samples.places, request, overdraw=not submitted):
                self._waiting = coming
                break
            if self._fetches:
                request.fetches = self._fetches.unfinished_of_first(fetch_count)
            submitted.append(self._submit(job, request))
        if buffer:
            buffer.warm_up(pipeline.attempt)

    def _submit(self, job: Job, request: Request) -> tuple[HostBatches, list[_Piece]]:
        pipeline, count = self._pipeline, len(request.ids)
        batches = HostBatches(job, pipeline.outputs, pipeline.stages.plan, self._masks_errors)
        if pipeline.concurrency.pieces == 1:
            return batches, [self._start(request, batches.memory, batches)]
        size, pieces = pipeline.piece_size, []
        for first in range(0, count, size):
            ends = first, min(first + size, count)
            memory = batches.memory.between(*ends)
            pieces.append(self._start(request.between(*ends), memory, batches, first))
        return batches, pieces

    def _start(
        self, request: Request, memory: JobMemory, batches: HostBatches, first: int = 0
    ) -> _Piece:
        pipeline, pool = self._pipeline, self._pool
        if not pipeline.is_quick_to_queue:
            program = JobProgram(pipeline, repeats=False)
            work = functools.partial(program.queue_and_run, pipeline, request, memory, batches)
            return program, pool.submit(work), first

        repeats, idle = len(request.ids) == pipeline.repeated_samples, pipeline.idle_programs
        if repeats and idle:
            program = idle.pop()
            program.repeat(request, memory)
        else:
            del idle[-1:]  # The new program takes an idle one's scratch memory.
            program = JobProgram(pipeline, repeats=repeats)
            program.queue(request, memory, self._masks_errors)
        return program, pool.submit_program(program.program, (program, memory)), first
