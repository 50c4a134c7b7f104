"""Blocks dealt out to devices, each of which works on one while its next ones are fetched."""

import collections
import contextlib
import functools
import heapq
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from stoker.devices.buffer import Buffer
from stoker.devices.protocol import Device, Memory
from stoker.errors import warn
from stoker.prefetch.pool import Pool, Task
from stoker.units import format_bytes
from stoker.volume.blocks import Block, Part
from stoker.volume.engines import Engine, open_engine
from stoker.volume.shelf import Access, Shelf
from stoker.volume.store import Store

Result = TypeVar("Result")
Work: TypeAlias = Callable[[Engine, Block, dict[Part, Memory]], Result]

_BLOCKS_AHEAD = 2
_SUM_BYTES = 16  # For each cell of the block in hand.


@dataclass(frozen=True)
class DeviceStats:
    """What one device has done so far. Transfers overlap with computing."""

    device: str
    compute_seconds: float
    transfer_seconds: float
    loaded_bytes: int
    written_bytes: int
    peak_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.device}: computed for {self.compute_seconds:.2f} s, transferred for "
            f"{self.transfer_seconds:.2f} s ({format_bytes(self.loaded_bytes)} loaded, "
            f"{format_bytes(self.written_bytes)} written back), "
            f"held at most {format_bytes(self.peak_bytes)}"
        )


class Lane:
    """One device, with a thread that drives its kernels and a thread that moves its blocks."""

    def __init__(self, store: Store, device: Device, memory: int, threads: int) -> None:
        self._engine = open_engine(device, threads)
        self.shelf = Shelf(store, device, memory)
        self.driver = Pool(1)
        self._mover = Pool(1)
        self._store = store
        self._memory = memory
        self._sums_bytes = 0
        self._peak_bytes = 0

    def make_room(self, blocks: Sequence[Block], access: Access) -> int:
        """Set working memory aside for a pass, and return the least memory that it needs."""
        if access.uses_sums:
            cells = max(map(self._store.cells, blocks), default=0)
            self._sums_bytes = max(self._sums_bytes, _SUM_BYTES * cells)
        self.shelf.cache.budget = self._memory - self._sums_bytes
        return self._sums_bytes + max((self.shelf.nbytes(b, access) for b in blocks), default=0)

    def results(
        self, blocks: Sequence[Block], access: Access, work: Work[Result], stop: threading.Event
    ) -> Generator[Result, None, None]:
        """The result of `work` on each block. Only the driver may advance it."""
        upcoming = collections.deque(blocks)
        fetched: collections.deque[Task[dict[Part, Buffer]]] = collections.deque()
        room = self.shelf.cache.budget
        try:
            for block in blocks:
                if stop.is_set():
                    return
                while upcoming and len(fetched) <= _BLOCKS_AHEAD:
                    nbytes = self.shelf.nbytes(upcoming[0], access)
                    if fetched and nbytes > room:
                        break
                    room -= nbytes
                    hold = functools.partial(self.shelf.hold, upcoming.popleft(), access)
                    fetched.append(self._mover.submit(hold))
                result = self._work_on(block, fetched.popleft().result(), access, work)
                self._mover.submit(functools.partial(self.shelf.release, block))
                room += self.shelf.nbytes(block, access)
                yield result
        finally:
            self._mover.submit(self.shelf.release_all).result()

    def stats(self) -> DeviceStats:
        return DeviceStats(
            device=self._engine.device.name,
            compute_seconds=self._engine.compute_seconds,
            transfer_seconds=self._engine.transfer_seconds + self.shelf.transfer_seconds,
            loaded_bytes=self.shelf.loaded_bytes,
            written_bytes=self.shelf.written_bytes,
            peak_bytes=self._peak_bytes,
        )

    def close(self) -> None:
        self.driver.close()
        self._mover.close()
        self._engine.close()

    def _work_on(
        self, block: Block, buffers: dict[Part, Buffer], access: Access, work: Work[Result]
    ) -> Result:
        memories = {part: buffers[part].read_device(self._engine.queue) for part in access.reads}
        for part in access.changes + access.overwrites:
            memories[part] = buffers[part].write_device()
            self.shelf.mark_changed(block, part, buffers[part])
        try:
            return work(self._engine, block, memories)
        finally:
            self._engine.finish()
            self._peak_bytes = max(self._peak_bytes, self.shelf.cache.nbytes + self._sums_bytes)


class Lanes:
    """All of a tracer's devices. Each block belongs to one, so no two hold copies of it."""

    def __init__(self, store: Store, devices: Sequence[Device], memory: int, threads: int) -> None:
        self._lanes = [Lane(store, device, memory, threads) for device in devices]
        self.shelves = [lane.shelf for lane in self._lanes]
        self._store = store
        self._memory = memory
        self._owners: dict[Block, Lane] = {}
        self._has_warned = False

    def deal(self, blocks: Sequence[Block]) -> None:
        """Empty the caches, and give each device about as many cells, from all over the scene."""
        for shelf in self.shelves:
            shelf.clear()
        loads = [(0, place) for place in range(len(self._lanes))]
        for block in sorted(blocks, key=self._store.cells, reverse=True):
            load, place = loads[0]
            heapq.heapreplace(loads, (load + self._store.cells(block), place))
            self._owners[block] = self._lanes[place]

    @contextlib.contextmanager
    def run(
        self, blocks: Sequence[Block], access: Access, work: Work[Result]
    ) -> Iterator[dict[Block, Task[Result]]]:
        """Start `work` on each block, in this order on each device. Leaving stops what is left."""
        shares = {lane: [b for b in blocks if self._owners[b] is lane] for lane in self._lanes}
        self._warn_if_short(max(lane.make_room(share, access) for lane, share in shares.items()))
        stop = threading.Event()
        streams = {lane: lane.results(share, access, work, stop) for lane, share in shares.items()}
        try:
            owners = ((block, self._owners[block]) for block in blocks)
            yield {block: lane.driver.submit(streams[lane].__next__) for block, lane in owners}
        finally:
            stop.set()
            for ending in [lane.driver.submit(stream.close) for lane, stream in streams.items()]:
                ending.wait()

    def stats(self) -> list[DeviceStats]:
        return [lane.stats() for lane in self._lanes]

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()

    def _warn_if_short(self, needed: int) -> None:
        if needed > self._memory and not self._has_warned:
            self._has_warned = True
            warn(
                f"one block alone needs {format_bytes(needed)}, so the tracer exceeds "
                f"memory={format_bytes(self._memory)}; allow more, or use more blocks"
            )
