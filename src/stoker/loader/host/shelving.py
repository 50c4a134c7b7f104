"""The memory of the shuffle window: which cohorts are in it, and decoding them ahead of need."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stoker.loader.order.orders import Cohort, Draw
from stoker.loader.report.stats import Tally
from stoker.native.program import Program
from stoker.prefetch.cache import Cache
from stoker.prefetch.pool import Pool, ProgramTask
from stoker.sources.reading.reader import Reader


class Shelving:
    """Has room for so many `cohorts`. Draws are released in the order of their admission."""

    def __init__(self, reader: Reader, cohorts: int, pool: Pool, tally: Tally) -> None:
        self._reader, self._pool, self._tally = reader, pool, tally
        self._cache: Cache[Cohort, Any] = Cache(cohorts)
        # Each cohort that is pinned, with the last draw that needs it; None if that is yet to come.
        self._held: dict[Cohort, tuple[Any, Draw | None]] = {}
        self._planned: dict[Cohort, Callable[[], Any]] = {}
        self._latest: Draw | None = None
        self._upcoming: Sequence[Cohort] = ()
        self._cold: dict[Cohort, Iterator[tuple[Program, object]]] = {}
        self._warm_ups: collections.deque[tuple[ProgramTask, Program]] = collections.deque()

    def admit(self, draw: Draw, overdraw: bool) -> list[Any] | None:
        """The draw's cohorts as the reader holds them, or None if earlier draws must go first."""
        for cohort, (_, last) in list(self._held.items()):
            if last is None and cohort not in draw.cohorts and cohort not in draw.upcoming:
                self._drop(cohort)
        if not all(x in self._held or self._hold(x, overdraw) for x in draw.cohorts):
            self._upcoming = ()
            return None
        shelved = [self._held[cohort][0] for cohort in draw.cohorts]
        self._held.update((x, (y, draw)) for x, y in zip(draw.cohorts, shelved, strict=True))
        self._upcoming, self._latest = draw.upcoming, draw
        for cohort in draw.cohorts:  # The jobs decode what is left of these.
            self._cold.pop(cohort, None)
        return shelved

    def release(self, draw: Draw) -> None:
        for cohort in draw.cohorts:
            shelved, last = self._held[cohort]
            if last is draw and draw is self._latest:
                self._held[cohort] = shelved, None
            elif last is draw:
                self._drop(cohort)

    def warm_up(self) -> None:
        """Have workers decode the cohorts that enter next, if there is room for them."""
        self._collect_warm_ups()
        for cohort in self._upcoming:
            if cohort not in self._held and not self._hold(cohort, overdraw=False):
                break
        # No more than can run at once, or batches would queue behind them.
        while self._cold and len(self._warm_ups) < self._pool.threads:
            cohort = next(iter(self._cold))
            if piece := next(self._cold[cohort], None):
                self._warm_ups.append((self._pool.submit_program(*piece), piece[0]))
            else:
                del self._cold[cohort]

    def close(self) -> None:
        """Count the last warm-ups, once the pool is closed."""
        while self._warm_ups:
            self._tally.add(self._warm_ups.popleft()[1].meters)

    def _collect_warm_ups(self) -> None:
        while self._warm_ups and self._warm_ups[0][0].succeeded:
            task, program = self._warm_ups.popleft()
            task.result()
            self._tally.add(program.meters)

    def _hold(self, cohort: Cohort, overdraw: bool) -> bool:
        self._collect_warm_ups()
        shelved = self._cache.pin(cohort, 1, lambda: self._house(cohort), overdraw=overdraw)
        if shelved is None:
            return False
        self._held[cohort] = shelved, None
        self._cold[cohort] = self._reader.warm_ups(shelved, self._pool.stopping)
        return True

    def _house(self, cohort: Cohort) -> Any:
        if cohort not in self._planned:
            intake = cohort.intake
            houses = self._reader.shelve(*intake.samples(), intake.cohort_sizes)
            self._planned = {Cohort(intake, place): x for place, x in enumerate(houses)}
        return self._planned.pop(cohort)()

    def _drop(self, cohort: Cohort) -> None:
        del self._held[cohort]
        self._cold.pop(cohort, None)
        self._cache.unpin(cohort)
