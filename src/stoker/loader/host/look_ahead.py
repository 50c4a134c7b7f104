"""Runs ahead of the workers through the jobs, and asks for any remote bytes that they will need."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stoker.io.fetch_queue import FetchQueue
from stoker.loader.host.pipeline import HostPipeline
from stoker.loader.host.shuffle_buffer import ShuffleBuffer
from stoker.loader.order.errand import Errand
from stoker.loader.order.jobs import Job
from stoker.prefetch.pool import Pool
from stoker.sources.model.positions import Positions
from stoker.sources.reading.reader import Request

# Jobs that wait take memory for their ids, however few bytes they need.
_MOST_SAMPLES, _MOST_JOBS = 1 << 18, 2048
# Python is several times as quick while its code is still in the processor's cache.
_SAMPLES_AT_ONCE, _JOBS_AT_ONCE = 1 << 14, 32


class ComingJob(NamedTuple):
    """A job whose remote bytes have been asked for. Its `request` has no blocks or fetches yet."""

    job: Job
    request: Request
    fetch_count: int = 0  # It needs so many of the queue's first fetches.


class LookAhead:
    """The jobs that come next, in order."""

    def __init__(
        self,
        pipeline: HostPipeline,
        jobs: Iterator[Job],
        buffer: ShuffleBuffer | None,
        queue: FetchQueue | None,
        pool: Pool,
    ) -> None:
        self._pipeline, self._jobs, self._buffer, self._queue = pipeline, jobs, buffer, queue
        self._coming: collections.deque[ComingJob] = collections.deque()
        self._pool, self._samples = pool, 0
        self._errand: Errand | None = None
        self._epoch: int | None = None

    def take(self) -> ComingJob | None:
        """The next job, or None after the last."""
        coming = self._coming
        if not coming:
            most = 1 if self._queue else _JOBS_AT_ONCE  # Bytes are asked for only as they fit.
            while len(coming) < most and self._samples < _SAMPLES_AT_ONCE and self._plan_next():
                pass
            if not coming:
                return None
            if len(coming) > 1 and self._pipeline.is_quick_to_queue:
                self._locate([x.request for x in coming])
        self._samples -= len(coming[0].request.ids)
        return coming.popleft()

    def fetch_more(self) -> None:
        queue, pipeline = self._queue, self._pipeline
        while (
            queue
            and queue.wants_more
            and self._samples < _MOST_SAMPLES
            and len(self._coming) < _MOST_JOBS
            and (self._buffer or pipeline.reader.lacks_bytes(pipeline.attempt, queue))
            and self._plan_next()
        ):
            pass

    def _locate(self, requests: list[Request]) -> None:
        """For sources that were put together, many samples cost little more than a few."""
        ids, end = np.concatenate([request.ids for request in requests]), 0
        positions = Positions.of(self._pipeline.reader.view.samples, ids)
        for request in requests:
            first, end = end, end + len(request.ids)
            request.positions = positions.between(first, end)

    def _plan_next(self) -> bool:
        pipeline, queue = self._pipeline, self._queue
        if (job := next(self._jobs, None)) is None:
            return False
        if job.epoch != self._epoch:
            self._epoch = job.epoch
            pipeline.attempt += 1
        ids, keys, places, errand = job.samples
        if errand:
            if self._errand:  # The pool would keep one for ever that the order had no use for.
                self._errand.finish()
            self._errand = errand
            errand.task = self._pool.submit_program(errand.program, None)
        request = Request(ids, keys, self._pool.stopping, pipeline.attempt)
        if places:
            _, request.block_of, request.in_block, request.first_block, _ = places
        if queue:
            if self._buffer and places:
                self._buffer.fetch(places, queue)
            request.fetched = pipeline.reader.fetch_ahead(ids, pipeline.attempt, queue)
        self._coming.append(ComingJob(job, request, queue.added if queue else 0))
        self._samples += len(ids)
        return True
