"""The memory of the shuffle window: which cohorts are in it, and decoding them ahead of need."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from stoker.loader.orders import Cohort, Draw
from stoker.loader.stats import Tally
from stoker.native.program import Program
from stoker.prefetch.cache import Cache
from stoker.prefetch.pool import Pool, Task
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
        self._warm_ups: collections.deque[Task[Program]] = collections.deque()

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
        return shelved

    def release(self, draw: Draw) -> None:
        for cohort in draw.cohorts:
            shelved, last = self._held[cohort]
            if last is draw and draw is self._latest:
                self._held[cohort] = shelved, None
            elif last is draw:
                self._drop(cohort)

    def warm_up(self) -> None:
        """Have idle workers decode the cohorts that enter next, if there is room for them."""
        for cohort in self._upcoming:
            if cohort not in self._held and not self._hold(cohort, overdraw=False):
                return

    def count_warm_ups(self) -> None:
        while self._warm_ups and self._warm_ups[0].done:
            if (task := self._warm_ups.popleft()).succeeded:
                self._tally.add(task.result().meters)

    def _hold(self, cohort: Cohort, overdraw: bool) -> bool:
        reader, pool = self._reader, self._pool
        shelved = self._cache.pin(cohort, 1, lambda: self._house(cohort), overdraw=overdraw)
        if shelved is None:
            return False
        self._held[cohort] = shelved, None
        self.count_warm_ups()
        works = reader.warm_ups(shelved, pool.stopping)
        self._warm_ups.extend(pool.submit(work, when_idle=True) for work in works)
        return True

    def _house(self, cohort: Cohort) -> Any:
        if cohort not in self._planned:
            intake = cohort.intake
            houses = self._reader.shelve(*intake.samples(), intake.cohort_sizes)
            self._planned = {Cohort(intake, place): x for place, x in enumerate(houses)}
        return self._planned.pop(cohort)()

    def _drop(self, cohort: Cohort) -> None:
        del self._held[cohort]
        self._cache.unpin(cohort)
