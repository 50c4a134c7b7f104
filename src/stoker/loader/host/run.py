"""Keeps the workers supplied with jobs, and collects them in order."""

import collections
from collections.abc import Iterator

from stoker.loader.host.job import Job
from stoker.loader.host.pipeline import Pipeline
from stoker.loader.host.shelving import Shelving
from stoker.loader.order.schedule import Lot
from stoker.loader.report.stats import Tally
from stoker.prefetch.pool import Pool, ProgramTask, Task


class Run:
    """Its threads stop when it is closed or garbage collected."""

    def __init__(self, pipeline: Pipeline, lots: Iterator[Lot], tally: Tally, masks: bool) -> None:
        self.pipeline = pipeline
        self._lots, self._tally, self._masks = lots, tally, masks
        self._pool = pool = Pool(pipeline.pace.threads)
        self._pending: collections.deque[tuple[Job, Task[None] | ProgramTask]] = collections.deque()
        self._waiting: Lot | None = None
        groups = pipeline.groups
        self._shelving = groups and Shelving(pipeline.reader, groups.cohorts, pool, tally)

    def next_job(self) -> Job | None:
        """The next finished job, or None after the last."""
        # Not sooner: by now the consumer has let go of a slot, which is still in the cache.
        self._submit()
        if not self._pending:
            return None
        job, task = self._pending.popleft()
        task.result()
        self._tally.add(job.finish())
        if self._shelving:
            self._shelving.release(job.lot.draw)
        if self._shelving or len(self._pending) < self.pipeline.pace.threads:
            self._submit()
        return job

    def cancel(self) -> None:
        """Cut all jobs short. Unlike `close`, this is safe while another thread collects them."""
        self._pool.stopping[0] = 1

    def close(self) -> None:
        self._pool.close()
        if self._shelving:
            self._shelving.close()

    def _submit(self) -> None:
        pending, shelving, pool = self._pending, self._shelving, self._pool
        while len(pending) < self.pipeline.pace.jobs:
            lot, self._waiting = self._waiting or next(self._lots, None), None
            if lot is None:
                break
            shelved = shelving.admit(lot.draw, overdraw=not pending) if shelving else ()
            if shelved is None:
                self._waiting = lot
                break
            job = Job(self.pipeline, lot, self._masks)
            pending.append((job, job.submit(pool, shelved)))
        if shelving:
            shelving.warm_up()
