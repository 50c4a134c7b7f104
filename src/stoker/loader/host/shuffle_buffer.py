"""The memory of the shuffle window."""

import collections
from collections.abc import Iterator, Sequence

from stoker.io.fetch_queue import FetchQueue
from stoker.loader.order.window import WindowBlock, WindowPlaces
from stoker.loader.report.stats import Counters
from stoker.native.program import Program
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import ProgramTask, Task
from stoker.sources.reading.reader import LoadedBlock, PlannedBlock, Reader, WarmUp


class ShuffleBuffer:
    """The blocks of the shuffle window that are in memory: at most `capacity` of them.

    A job is admitted once all its blocks have room, and jobs are released in the same order. Room
    that is left goes to the blocks that enter next, which idle workers decode ahead of need.
    """

    def __init__(self, reader: Reader, capacity: int, pool: Pool, counters: Counters) -> None:
        self._reader, self._capacity, self._pool, self._counters = reader, capacity, pool, counters
        self._held: dict[WindowBlock, LoadedBlock] = {}
        # The last admitted job that needs each block. One that no such job needs is absent.
        self._last_user: dict[WindowBlock, WindowPlaces] = {}
        self._latest: WindowPlaces | None = None
        self._planned: dict[WindowBlock, PlannedBlock] = {}
        # Of remote data: the blocks that are asked for but not yet held, and the last job's.
        self._fetching: dict[WindowBlock, PlannedBlock] = {}
        self._last_fetched: Sequence[WindowBlock] = ()
        self._upcoming: Sequence[WindowBlock] = ()
        # The warm-ups that are yet to be submitted, by block, and those that are running.
        self._cold: dict[WindowBlock, Iterator[WarmUp | None]] = {}
        self._warm_ups: collections.deque[tuple[ProgramTask | Task[None], Program]]
        self._warm_ups = collections.deque()

    def fetch(self, places: WindowPlaces, queue: FetchQueue) -> None:
        """Ask for the blocks that enter with a job. Jobs must come in their order."""
        for block in places.blocks:
            if block not in self._last_fetched:
                self._fetching[block] = self._plan(block)
                self._fetching[block].fetch(queue)
        self._last_fetched = places.blocks

    def admit(self, places: WindowPlaces, attempt: int, overdraw: bool) -> list[LoadedBlock] | None:
        """The job's blocks, or None if earlier jobs must go first and it may not `overdraw`."""
        for block in [x for x in self._held if x not in self._last_user]:
            if block not in places.blocks and block not in places.upcoming:
                self._drop(block)
        if not all(x in self._held or self._hold(x, attempt, overdraw) for x in places.blocks):
            self._upcoming = ()
            return None
        self._upcoming, self._latest = places.upcoming, places
        for block in places.blocks:
            self._last_user[block] = places
            self._cold.pop(block, None)  # The jobs decode what is left of it.
        return [self._held[block] for block in places.blocks]

    def release(self, places: WindowPlaces) -> None:
        for block in places.blocks:
            if self._last_user[block] is places:
                del self._last_user[block]
                if places is not self._latest:  # If it is, the next job may still need the block.
                    self._drop(block)

    def warm_up(self, attempt: int) -> None:
        """Have workers decode the blocks that enter next, if there is room for them."""
        self._collect_warm_ups()
        for block in self._upcoming:
            if block in self._held:
                continue
            is_unasked = bool(self._last_fetched) and block not in self._fetching
            if is_unasked or not self._hold(block, attempt, overdraw=False):
                break
        # No more than can run at once, or batches would queue behind them.
        while self._cold and len(self._warm_ups) < self._pool.threads:
            block, warm_ups = next(iter(self._cold.items()))
            try:
                warm_up = next(warm_ups)
            except StopIteration:
                del self._cold[block]
                continue
            if warm_up is None:  # Its bytes are still being fetched.
                break
            program, memory, in_python = warm_up
            pool = self._pool
            task = pool.submit(warm_up.run) if in_python else pool.submit_program(program, memory)
            self._warm_ups.append((task, program))

    def close(self) -> None:
        """Count the last warm-ups, once the pool is closed."""
        while self._warm_ups:
            self._counters.add(self._warm_ups.popleft()[1].meters)

    def _collect_warm_ups(self) -> None:
        while self._warm_ups and self._warm_ups[0][0].succeeded:
            task, program = self._warm_ups.popleft()
            task.result()
            self._counters.add(program.meters)

    def _hold(self, block: WindowBlock, attempt: int, overdraw: bool) -> bool:
        if len(self._held) >= self._capacity and not overdraw:
            return False
        self._collect_warm_ups()  # They may still hold the memory of a block that has left.
        self._held[block] = loaded = (self._fetching.pop(block, None) or self._plan(block)).load()
        self._cold[block] = self._reader.warm_ups(loaded, self._pool.stopping, attempt)
        return True

    def _plan(self, block: WindowBlock) -> PlannedBlock:
        if block not in self._planned:
            samples = block.samples
            planned = self._reader.plan_blocks(samples.ids, samples.keys, samples.block_sizes)
            self._planned = {WindowBlock(samples, k): x for k, x in enumerate(planned)}
        return self._planned.pop(block)

    def _drop(self, block: WindowBlock) -> None:
        del self._held[block]
        self._cold.pop(block, None)
