"""The memory of the shuffle window."""

import collections
import sys
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from stoker.io.fetch_queue import FetchQueue
from stoker.loader.host.schedule import Schedule
from stoker.loader.order.window import WindowBlock, WindowPlaces
from stoker.loader.report.stats import Counters
from stoker.native.program import Program
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import ProgramTask, Task
from stoker.sources.reading.reader import (
    LoadedBlock,
    PlannedBlock,
    Reader,
    Request,
    Warming,
    WarmUp,
)

_WARM_UP_BYTES = 4 << 20

# Takes the meters of a warm-up.
_Count: TypeAlias = Callable[["array[int]"], None]


class ShuffleBuffer:
    """The blocks of the shuffle window that are in memory: at most `capacity` of them.

    A job is admitted once all its blocks have room, and jobs are released in the same order. Room
    that is left goes to the blocks that enter next, which idle workers decode ahead of need.
    """

    def __init__(
        self, reader: Reader, capacity: int, pool: Pool, counters: Counters, schedule: Schedule
    ) -> None:
        self._reader, self._capacity, self._pool = reader, capacity, pool
        self._held, self._planned = schedule.held, schedule.planned
        counters.add(schedule.meters)
        self._count: _Count = counters.add
        self._warm_up_bytes = _WARM_UP_BYTES
        # The next epoch, until its reading begins; and from then on.
        self._following = schedule.following
        self._begun: Schedule | None = None
        # Blocks that have left are in memory until their last job is released. This counts them
        # for each admitted job, and in all.
        self._leaving_with: collections.deque[int] = collections.deque()
        self._leaving = 0
        # The latest job's blocks, and their memory.
        self._blocks: Sequence[WindowBlock] = ()
        self._loaded: Sequence[LoadedBlock] = ()
        # Of remote data: the blocks that are asked for but not yet held, and the last job's.
        self._fetching: dict[WindowBlock, PlannedBlock] = {}
        self._last_fetched: Sequence[WindowBlock] = ()
        self._upcoming: Sequence[WindowBlock] = ()
        # The warm-ups that are yet to be submitted, by block, and those that are running.
        self._cold: dict[WindowBlock, Iterator[WarmUp | None]] = {}
        self._warm_ups: collections.deque[tuple[ProgramTask | Task[None], Program, _Count]]
        self._warm_ups = collections.deque()

    def fetch(self, places: WindowPlaces, queue: FetchQueue) -> None:
        """Ask for the blocks that enter with a job. Jobs must come in their order."""
        for block in places.blocks:
            if block not in self._last_fetched:
                self._fetching[block] = self._plan(block)
                self._fetching[block].fetch(queue)
        self._last_fetched = places.blocks

    def admit(self, places: WindowPlaces | None, request: Request, overdraw: bool) -> bool:
        """Give a job its blocks, unless earlier jobs must go first and it may not `overdraw`."""
        assert places
        held, blocks = self._held, places.blocks
        if blocks != self._blocks:
            self._blocks = self._loaded = self._upcoming = ()
            if left := held.keys() - blocks - {*places.upcoming}:
                self._let_go(left)
            for block in blocks:
                if block not in held and not self._hold(block, request.attempt, overdraw):
                    return False
                self._cold.pop(block, None)  # The jobs decode what is left of it.
            self._blocks, self._loaded = blocks, [held[x] for x in blocks]
        self._upcoming, request.blocks = places.upcoming, self._loaded
        self._leaving_with.append(0)
        return True

    def release(self) -> None:
        """The oldest job is done."""
        self._leaving -= self._leaving_with.popleft()

    def begin_next_epoch(self) -> None:
        """After the last job's admission: the blocks that enter next are that epoch's first."""
        following, self._following = self._following, None
        if following and (places := following.first_job().samples.places):
            self._blocks = self._loaded = ()
            self._let_go({*self._held})
            self._upcoming, self._begun, self._count = (
                places.blocks,
                following,
                following.meters.extend,
            )
            self._warm_up_bytes = sys.maxsize  # No job is left that a long one could hold up.

    def warm_up(self, attempt: int) -> None:
        """Have workers decode the blocks that enter next, if there is room for them."""
        for block in self._upcoming:
            if block in self._held:
                continue
            is_unasked = bool(self._last_fetched) and block not in self._fetching
            if is_unasked or not self._hold(block, attempt, overdraw=False):
                break
        if self._cold:
            self._collect_warm_ups()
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
            self._warm_ups.append((task, program, self._count))

    def close(self) -> None:
        """Count the last warm-ups, and pass on the next epoch's blocks, once the pool is closed."""
        while self._warm_ups:
            _, program, count = self._warm_ups.popleft()
            count(program.meters)
        begun, self._begun = self._begun, None
        if begun:
            self._upcoming = ()
            begun.held, begun.planned, self._held, self._planned = self._held, self._planned, {}, {}

    def _collect_warm_ups(self) -> None:
        while self._warm_ups and self._warm_ups[0][0].succeeded:
            task, program, count = self._warm_ups.popleft()
            task.result()
            count(program.meters)

    def _hold(self, block: WindowBlock, attempt: int, overdraw: bool) -> bool:
        if len(self._held) + self._leaving >= self._capacity and not overdraw:
            return False
        self._collect_warm_ups()  # They may still hold the memory of a block that has left.
        self._held[block] = loaded = (self._fetching.pop(block, None) or self._plan(block)).load()
        self._cold[block] = self._reader.warm_ups(
            loaded, Warming(self._pool.stopping, attempt, self._warm_up_bytes)
        )
        return True

    def _plan(self, block: WindowBlock) -> PlannedBlock:
        if block not in self._planned:
            samples = block.samples
            planned = self._reader.plan_blocks(samples.ids, samples.keys, samples.block_sizes)
            self._planned = {WindowBlock(samples, k): x for k, x in enumerate(planned)}
        return self._planned.pop(block)

    def _let_go(self, blocks: set[WindowBlock]) -> None:
        for block in blocks:
            del self._held[block]
            self._cold.pop(block, None)
        if self._leaving_with:
            self._leaving_with[-1] += len(blocks)
            self._leaving += len(blocks)
