"""Keeps the workers supplied with jobs, and collects them in order."""

import collections
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.loader.job import Job
from stoker.loader.orders import Cohort
from stoker.loader.pipeline import Pipeline
from stoker.loader.schedule import Lot
from stoker.loader.stats import Tally
from stoker.native.program import Program
from stoker.prefetch.cache import Cache
from stoker.prefetch.pool import Pool, Task


class _Pending(NamedTuple):
    job: Job
    task: Task[None]
    lot: Lot


class Run:
    """Its threads stop when it is closed or garbage collected."""

    def __init__(self, pipeline: Pipeline, lots: Iterator[Lot], tally: Tally, masks: bool) -> None:
        self.pipeline = pipeline
        self._lots, self._tally, self._masks = lots, tally, masks
        self._pool = Pool(pipeline.pace.threads)
        self._pending: collections.deque[_Pending] = collections.deque()
        self._waiting: Lot | None = None
        # The shuffle window, counted in cohorts.
        self._window: Cache[Cohort, Any] = Cache(pipeline.groups.cohorts if pipeline.groups else 0)
        self._warm_ups: collections.deque[Task[Program]] = collections.deque()

    @property
    def has_finished_job(self) -> bool:
        """Whether `next_job` would give one at once."""
        return bool(self._pending) and self._pending[0].task.succeeded

    def next_job(self) -> Job | None:
        """The next finished job, or None after the last."""
        if not self._pending:
            self._submit()
            if not self._pending:
                return None
        job, task, lot = self._pending.popleft()
        task.result()
        self._tally.add(job.meters)
        for cohort in lot.draw.cohorts:
            self._window.unpin(cohort)
        self._submit()
        return job

    def close(self) -> None:
        self._pool.close()
        self._count_warm_ups()

    def _submit(self) -> None:
        while len(self._pending) < self.pipeline.pace.jobs:
            lot, self._waiting = self._waiting or next(self._lots, None), None
            if lot is None:
                return
            shelved = self._admit(lot) if lot.draw.cohorts else []
            if shelved is None:
                self._waiting = lot
                return
            job = Job(self.pipeline, lot, shelved, self._pool.stopping, self._masks)
            self._pending.append(_Pending(job, self._pool.submit(job.run), lot))
            if lot.draw.upcoming:
                self._warm_up(lot.draw.upcoming)

    def _admit(self, lot: Lot) -> list[Any] | None:
        """Pin a lot's cohorts, unless earlier jobs must leave the window first."""
        # Those already there come first, lest a newcomer push one of them out.
        cohorts = sorted(lot.draw.cohorts, key=lambda cohort: cohort not in self._window)
        pinned: dict[Cohort, Any] = {}
        for cohort in cohorts:
            if (shelved := self._pin(cohort, overdraw=not self._pending)) is None:
                for earlier in pinned:
                    self._window.unpin(earlier)
                return None
            pinned[cohort] = shelved
        return [pinned[cohort] for cohort in lot.draw.cohorts]

    def _pin(self, cohort: Cohort, overdraw: bool) -> Any:
        shelve = functools.partial(_shelve, self.pipeline, cohort)
        return self._window.pin(cohort, 1, shelve, overdraw=overdraw)

    def _warm_up(self, cohort: Cohort) -> None:
        """Have idle workers decode the cohort that enters next."""
        if cohort in self._window or (shelved := self._pin(cohort, overdraw=False)) is None:
            return
        self._window.unpin(cohort)
        self._count_warm_ups()
        for work in self.pipeline.reader.warm_ups(shelved, self._pool.stopping):
            self._warm_ups.append(self._pool.submit(work, when_idle=True))

    def _count_warm_ups(self) -> None:
        while self._warm_ups and self._warm_ups[0].done:
            if (task := self._warm_ups.popleft()).succeeded:
                self._tally.add(task.result().meters)


def _shelve(pipeline: Pipeline, cohort: Cohort) -> Any:
    return pipeline.reader.shelve(*cohort.samples())
