"""Runs ahead of the workers through the jobs, and asks for the remote bytes that they will need."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from stoker.io.fetch_queue import FetchQueue
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.host.shuffle_buffer import ShuffleBuffer
from stoker.loader.order.jobs import Job
from stoker.sources.reading.reader import LoadedBlock

# Jobs that wait take memory for their ids, however few bytes they need.
_MOST_SAMPLES, _MOST_JOBS = 1 << 18, 2048


class ComingJob(NamedTuple):
    """A job whose remote bytes have been asked for."""

    job: Job
    attempt: int
    fetch_count: int = 0  # It needs so many of the queue's first fetches.
    fetched: LoadedBlock | None = None


class LookAhead:
    """The jobs that come next, in order. Without a `queue`, none is worked out before its turn."""

    def __init__(
        self,
        pipeline: HostPipeline,
        jobs: Iterator[Job],
        buffer: ShuffleBuffer | None,
        queue: FetchQueue | None,
    ) -> None:
        self._pipeline, self._jobs, self._buffer, self._queue = pipeline, jobs, buffer, queue
        self._coming: collections.deque[ComingJob] = collections.deque()
        self._samples = 0
        self._epoch: int | None = None

    def take(self) -> ComingJob | None:
        """The next job, or None after the last."""
        if not self._coming:
            return self._plan_next()
        self._samples -= len(self._coming[0].job.samples.ids)
        return self._coming.popleft()

    def fetch_more(self) -> None:
        queue, pipeline = self._queue, self._pipeline
        while (
            queue
            and queue.wants_more
            and self._samples < _MOST_SAMPLES
            and len(self._coming) < _MOST_JOBS
            and (self._buffer or pipeline.reader.lacks_bytes(pipeline.attempt, queue))
            and (coming := self._plan_next())
        ):
            self._coming.append(coming)
            self._samples += len(coming.job.samples.ids)

    def _plan_next(self) -> ComingJob | None:
        pipeline, queue = self._pipeline, self._queue
        if (job := next(self._jobs, None)) is None:
            return None
        if job.epoch != self._epoch:
            self._epoch = job.epoch
            pipeline.attempt += 1
        if not queue:
            return ComingJob(job, pipeline.attempt)
        if self._buffer and (places := job.samples.places):
            self._buffer.fetch(places, queue)
        fetched = pipeline.reader.fetch_ahead(job.samples.ids, pipeline.attempt, queue)
        return ComingJob(job, pipeline.attempt, queue.added, fetched)
