"""Everything that a loader works out from its arguments, and the batches that follow from it."""

import functools
import os
import time
from collections.abc import Generator
from typing import Any

from stoker.devices import device
from stoker.errors import ConfigError, warn
from stoker.loader.budget import Planner
from stoker.loader.cursor import Cursor
from stoker.loader.job import ID, VALID
from stoker.loader.options import Options
from stoker.loader.outputs import hand_over
from stoker.loader.pipeline import Pipeline
from stoker.loader.recipe import Recipe
from stoker.loader.run import Run
from stoker.loader.schedule import Schedule
from stoker.loader.sharding import default_threads, resolve_shard
from stoker.loader.stats import Stats, Tally
from stoker.loader.terms import Terms
from stoker.sources.view import View
from stoker.units import format_bytes


class Feeder:
    def __init__(self, view: View, options: Options) -> None:
        self.view, self._options = view, options
        self.total = len(view.samples)
        if not self.total:
            raise ConfigError("the source has no samples")
        for name, added in ((ID, options.ids), (VALID, options.marks_valid)):
            if added and name in view.fields:
                raise ConfigError(f"the loader adds the field {name!r}; rename yours with select()")
        if device(options.device).kind != "cpu":
            raise ConfigError(f"the loader cannot fill batches on {options.device}")
        self._hand_over = hand_over(options.output or "numpy")
        self._recipe = Recipe.of(view, options.transform)
        size = options.batch_size
        held = size if options.ending in ("pad", "loop") else min(size, self.total)
        self._held_batch = held
        self._planner = Planner(view, size, held * self._recipe.sample_bytes, options.shuffle)
        self._budget = self._planner.plan(options.memory)
        self._tally = Tally()
        self._pipeline: Pipeline | None = None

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
        run = Run(pipeline, schedule.lots(cursor, pipeline.pace.batches), tally, options.masks)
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
                    yield tuple(batch.values()) if options.as_tuple else batch
                del job, batch
                asked = time.perf_counter()
        finally:
            tally.elapsed += time.perf_counter() - marked
            run.close()

    def release(self) -> None:
        """Let go of the ring, the kept data and the files."""
        self._pipeline = None

    def stats(self) -> Stats:
        remedies = {}
        if self._budget.groups:
            enough = format_bytes(self._planner.memory_to_hold_all())
            remedies["decode"] = f'pass memory="{enough}" to decode each chunk only once'
        elif not self.view.store.read and len(self._budget.residency.kept) < sum(
            not column.in_memory for column in self.view.store.columns
        ):
            remedies["read"] = "raise memory until the data fits, or move it to faster storage"
        if self._recipe.runs_python:
            remedies["transform"] = "replace Map with built-in transforms, which hold no GIL"
        sample_bytes = sum(field.nbytes for field in self.view.fields.values())
        threads = self._pipeline.pace.threads if self._pipeline else 1
        return self._tally.report(sample_bytes, threads, remedies)

    def _open_pipeline(self) -> Pipeline:
        # A fork leaves behind the threads that were filling the parent's shelves.
        if self._pipeline is None or self._pipeline.pid != os.getpid():
            threads, prefetch = self._options.threads or default_threads(), self._options.prefetch
            self._pipeline = Pipeline(
                self._recipe, self._budget, self._held_batch, threads, prefetch
            )
        return self._pipeline
