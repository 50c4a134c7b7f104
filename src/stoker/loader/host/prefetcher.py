"""Keeps the workers supplied with jobs, and collects them in order."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stoker.io.fetch_queue import FetchQueue
from stoker.loader.host.batches import HostBatches
from stoker.loader.host.job_program import JobProgram
from stoker.loader.host.look_ahead import ComingJob, LookAhead
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.host.shuffle_buffer import ShuffleBuffer
from stoker.loader.order.jobs import Job
from stoker.loader.report.stats import Counters
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import ProgramTask, Task
from stoker.sources.reading.reader import LoadedBlock, Request


class _JobPiece(NamedTuple):
    """What one worker does of a job: usually all of it."""

    program: JobProgram
    task: Task[None] | ProgramTask
    first: int  # The index of its first sample in the job.


class _Submitted(NamedTuple):
    """A job that the workers have."""

    batches: HostBatches
    pieces: list[_JobPiece]


class HostPrefetcher:
    """The threads of one loop over a loader, and the jobs that they fill ahead of the consumer.

    The threads stop when it is closed or garbage collected.
    """

    def __init__(
        self, pipeline: HostPipeline, jobs: Iterator[Job], counters: Counters, masks_errors: bool
    ) -> None:
        self._pipeline, self._counters = pipeline, counters
        self._masks_errors = masks_errors
        self._pool = pool = Pool(pipeline.concurrency.threads)
        self._submitted: collections.deque[_Submitted] = collections.deque()
        self._waiting: ComingJob | None = None  # For room in the shuffle buffer.
        groups, budget = pipeline.plan.streaming, pipeline.plan.fetch_bytes
        self._buffer = groups and ShuffleBuffer(pipeline.reader, groups.held_blocks, pool, counters)
        self._fetches = FetchQueue(budget, pool.stopping) if budget else None
        self._jobs = LookAhead(pipeline, jobs, self._buffer, self._fetches)

    def next_batches(self) -> HostBatches | None:
        """Those of the next job, or None after the last."""
        # The consumer has just let go of a slot. Refill it while it is in the processor's cache.
        self._fill_queue()
        if not self._submitted:
            self._pipeline.reader.warn_of_absent()
            return None
        batches, pieces = self._submitted.popleft()
        while pieces:  # Each is let go of at once, since its memory may serve the next job.
            self._collect(pieces.pop(0), batches)
        if self._buffer and (places := batches.job.samples.places):
            self._buffer.release(places)
        if self._buffer or len(self._submitted) < self._pool.threads:
            self._fill_queue()
        return batches

    def cancel(self) -> None:
        """Cut all jobs short. Unlike `close`, this is safe while another thread collects them."""
        self._pool.stopping[0] = 1

    def close(self) -> None:
        self._pool.close()
        for piece in [x for job in self._submitted.copy() for x in job.pieces]:
            if piece.task.succeeded:
                piece.program.clear_errors()
        if self._buffer:
            self._buffer.close()

    def _collect(self, piece: _JobPiece, batches: HostBatches) -> None:
        program, task, first = piece
        task.result()
        if faults := program.finish():
            batches.faults.update({first + index: x for index, x in faults.items()})
        elif program.program.repeats:
            self._pipeline.idle_programs.append(program)
        self._counters.add(program.program.meters)

    def _fill_queue(self) -> None:
        submitted, buffer, pipeline = self._submitted, self._buffer, self._pipeline
        self._jobs.fetch_more()
        while len(submitted) < pipeline.concurrency.jobs:
            coming, self._waiting = self._waiting or self._jobs.take(), None
            if coming is None:
                break
            blocks: Sequence[LoadedBlock] | None = ()
            if buffer and (places := coming.job.samples.places):
                blocks = buffer.admit(places, coming.attempt, overdraw=not submitted)
            if blocks is None:
                self._waiting = coming
                break
            submitted.append(self._submit(coming, blocks))
        if buffer:
            buffer.warm_up(pipeline.attempt)

    def _submit(self, coming: ComingJob, blocks: Sequence[LoadedBlock]) -> _Submitted:
        pipeline, pool, job = self._pipeline, self._pool, coming.job
        ids, keys, places = job.samples
        request = Request(ids, keys, pool.stopping, coming.attempt, fetched=coming.fetched)
        if self._fetches:
            request.fetches = self._fetches.unfinished_of_first(coming.fetch_count)
        if places:
            request.blocks, request.first_block = blocks, places.first_block
            request.block_of, request.in_block = places.block_of, places.in_block
        batches = HostBatches(job, pipeline.outputs, pipeline.stages.plan, self._masks_errors)
        if pipeline.concurrency.pieces == 1:
            return _Submitted(batches, [self._start(request, batches)])
        size, pieces = pipeline.piece_size, []
        for first in range(0, len(ids), size):
            ends = first, min(first + size, len(ids))
            pieces.append(self._start(request.between(*ends), batches.between(*ends), first))
        return _Submitted(batches, pieces)

    def _start(self, request: Request, batches: HostBatches, first: int = 0) -> _JobPiece:
        pipeline, pool = self._pipeline, self._pool
        if not pipeline.is_quick_to_queue:
            program = JobProgram(pipeline, repeats=False)
            work = functools.partial(program.queue_and_run, pipeline, request, batches)
            return _JobPiece(program, pool.submit(work), first)

        repeats, idle = len(request.ids) == pipeline.repeated_samples, pipeline.idle_programs
        if repeats and idle:
            program = idle.pop()
            program.repeat(request, batches)
        else:
            del idle[-1:]  # The new program takes an idle one's scratch memory.
            program = JobProgram(pipeline, repeats=repeats)
            program.queue(request, batches)
        return _JobPiece(program, pool.submit_program(program.program, (program, batches)), first)
