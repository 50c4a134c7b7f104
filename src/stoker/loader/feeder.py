"""Everything that a loader works out from its arguments, and the batches that follow from it."""

import functools
import os
import time
from collections.abc import Generator
from typing import Any

from stoker.devices import device
from stoker.devices.protocol import ComputeDevice
from stoker.errors import ConfigError, warn
from stoker.loader.device.conveyor import Conveyor
from stoker.loader.device.placement import Placement, place
from stoker.loader.device.receivers import receiver_for
from stoker.loader.device.run import DeviceRun
from stoker.loader.host.job import ID, VALID
from stoker.loader.host.pipeline import Pipeline
from stoker.loader.host.run import Run
from stoker.loader.options import Options
from stoker.loader.order.budget import Planner
from stoker.loader.order.cursor import Cursor
from stoker.loader.order.schedule import Schedule
from stoker.loader.order.terms import Terms
from stoker.loader.outputs import hand_over
from stoker.loader.recipe import Recipe
from stoker.loader.report.remedies import remedies_for
from stoker.loader.report.stats import Stats, Tally
from stoker.loader.sharding import default_threads, resolve_shard
from stoker.sources.model.view import View


class Feeder:
    def __init__(self, view: View, options: Options) -> None:
        self._options = options
        self.total = len(view.samples)
        if not self.total:
            raise ConfigError("the source has no samples")
        for name, added in ((ID, options.ids), (VALID, options.marks_valid)):
            if added and name in view.fields:
                raise ConfigError(f"the loader adds the field {name!r}; rename yours with select()")
        self.device = device(options.device)
        self._recipe = Recipe.of(view, options.transform)
        self.view = view = self._recipe.view
        size = options.batch_size
        held = size if options.ending in ("pad", "loop") else min(size, self.total)
        self._held_batch = held
        self._planner = Planner(view, size, held * self._recipe.sample_bytes, options.shuffle)
        self._budget = self._planner.plan(options.memory)
        self._tally = Tally()
        self._pipeline: Pipeline | Conveyor | None = None
        self._placement: Placement | None = None
        self._hand_over = None
        if isinstance(self.device, ComputeDevice):
            self._receiver = receiver_for(options.output, self.device)
            room = self._budget.ring_bytes // (3 * held)
            self._placement = place(self._recipe, self.device, options.device_memory or 0, room)
        elif self.device.kind == "cpu":
            self._hand_over = hand_over(options.output or "numpy")
        else:
            raise ConfigError(
                f'the loader fills batches on "cpu", "cuda" or "opencl", not on {self.device.name}'
            )

    @functools.cached_property
    def shard(self) -> tuple[int, int]:
        return resolve_shard(self._options.shard, self._options.shuffle)

    @functools.cached_property
    def terms(self) -> Terms:
        options, budget = self._options, self._budget
        window = budget.data_bytes if budget.groups else 0
        terms = Terms(self.shard[1], options.batch_size, window, options.ending)
        terms.require_no_empty_batch(self.total)
        if not terms.length(self.total):
            warn(f'last="drop" leaves no batch of these {self.total} samples')
        return terms

    def batches(self, cursor: Cursor, seed: int) -> Generator[Any, None, None]:
        """The batches from `cursor` on, which it follows. They end early in a forked child."""
        options, tally, convert = self._options, self._tally, self._hand_over
        pipeline = self._open_pipeline()
        asked = marked = time.perf_counter()
        for file in () if options.masks else self.view.store.files:
            file.check()
        schedule = Schedule(self.view, pipeline.groups, seed, options.shuffle, self.shard[0])
        lots = schedule.lots(cursor, pipeline.pace.batches)
        run = (
            Run(pipeline, lots, tally, options.masks)
            if isinstance(pipeline, Pipeline)
            else DeviceRun(pipeline, lots, tally, options.masks)
        )
        try:
            while pipeline.pid == os.getpid() and (job := run.next_job()):
                now = time.perf_counter()
                tally.waited += now - asked
                tally.elapsed, marked = tally.elapsed + now - marked, now
                for size, batch in job.batches(options.ids, options.marks_valid):
                    if convert:
                        batch = {name: convert(name, values) for name, values in batch.items()}
                    cursor.step()
                    tally.batches += 1
                    tally.samples += size
                    yield batch
                del job, batch
                asked = time.perf_counter()
        finally:
            tally.elapsed += time.perf_counter() - marked
            run.close()

    def release(self) -> None:
        """Let go of the ring, the kept data and the files."""
        self._pipeline = None

    def stats(self) -> Stats:
        threads = self._pipeline.pace.threads if self._pipeline else None
        remedies = remedies_for(
            self._options, self._recipe, self._planner, self._budget, self._placement, threads
        )
        sample_bytes = sum(field.nbytes for field in self.view.fields.values())
        return self._tally.report(sample_bytes, threads or 1, remedies)

    def _open_pipeline(self) -> Pipeline | Conveyor:
        # A fork leaves behind the threads that were filling the parent's shelves.
        if self._pipeline is None or self._pipeline.pid != os.getpid():
            options = self._options
            sizes = (self._budget, self._held_batch, options.threads or default_threads())
            self._pipeline = (
                Conveyor(self._placement, self._receiver, options, *sizes, self._tally)
                if self._placement
                else Pipeline(self._recipe, *sizes, options.prefetch)
            )
        return self._pipeline
