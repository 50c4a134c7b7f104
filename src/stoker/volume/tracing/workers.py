"""Blocks dealt out to devices, each of which works on one while its next ones are fetched."""

import collections
import contextlib
import functools
import heapq
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from stoker.devices.buffer import Buffer
from stoker.devices.protocol import Device, Memory
from stoker.errors import warn
from stoker.prefetch.pool import Pool
from stoker.prefetch.work_queue import Task
from stoker.threads import ThreadEvent
from stoker.units import format_bytes
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.kernels.launchers import Launcher, open_launcher
from stoker.volume.model.blocks import ArrayKind, Block
from stoker.volume.tracing.block_cache import BlockAccess, BlockCache

Result = TypeVar("Result")
Work: TypeAlias = Callable[[Launcher, Block, dict[ArrayKind, Memory]], Result]

_BLOCKS_AHEAD = 2
_SUM_BYTES = 8  # Each cell of the block that is being traced needs a few sums as working memory.


@dataclass(frozen=True)
class DeviceStats:
    """The totals of one device's work so far, as `Tracer.stats` gives them.

    Attributes:
        device: Its name.
        compute_seconds: The time in kernels.
        transfer_seconds: The time spent moving blocks and images, which overlaps with that.
        loaded_bytes: Those of the blocks that it has fetched.
        written_bytes: Those of the changed blocks that it has written back.
        peak_bytes: The most that it has held at once, in blocks and their working memory.
    """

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


class DeviceWorker:
    """One device at work, with a thread that drives its kernels and one that moves its blocks."""

    def __init__(self, files: BlockFiles, device: Device, memory: int, threads: int) -> None:
        self._launcher = open_launcher(device, threads, files.appearance)
        self.cache = BlockCache(files, device, memory)
        self.driver = Pool(1)
        self._mover = Pool(1)
        self._files = files
        self._memory = memory
        self._sums_bytes = 0
        self._peak_bytes = 0

    def make_room(self, blocks: Sequence[Block], access: BlockAccess) -> int:
        """Set working memory aside for a pass, and return the least memory that it needs."""
        if access.uses_sums:
            cells = max(map(self._files.cells, blocks), default=0)
            sums = self._files.appearance.sums * cells
            self._sums_bytes = max(self._sums_bytes, _SUM_BYTES * sums)
        self.cache.entries.budget = self._memory - self._sums_bytes
        return self._sums_bytes + max((self.cache.nbytes(b, access) for b in blocks), default=0)

    def results(
        self,
        blocks: Sequence[Block],
        access: BlockAccess,
        work: Work[Result],
        stop: ThreadEvent,
    ) -> Generator[Result, None, None]:
        """The result of `work` on each block. Only the `driver` thread may advance it."""
        upcoming = collections.deque(blocks)
        fetched: collections.deque[Task[dict[ArrayKind, Buffer]]] = collections.deque()
        room = self.cache.entries.budget
        try:
            for block in blocks:
                if stop.is_set():
                    return
                while upcoming and len(fetched) <= _BLOCKS_AHEAD:
                    nbytes = self.cache.nbytes(upcoming[0], access)
                    if fetched and nbytes > room:
                        break
                    room -= nbytes
                    hold = functools.partial(self.cache.hold, upcoming.popleft(), access)
                    fetched.append(self._mover.submit(hold))
                result = self._work_on(block, fetched.popleft().result(), access, work)
                self._mover.submit(functools.partial(self.cache.release, block))
                room += self.cache.nbytes(block, access)
                yield result
        finally:
            self._mover.submit(self.cache.release_all).result()

    def stats(self) -> DeviceStats:
        return DeviceStats(
            device=self._launcher.device.name,
            compute_seconds=self._launcher.compute_seconds,
            transfer_seconds=self._launcher.transfer_seconds + self.cache.transfer_seconds,
            loaded_bytes=self.cache.loaded_bytes,
            written_bytes=self.cache.written_bytes,
            peak_bytes=self._peak_bytes,
        )

    def close(self) -> None:
        self.driver.close()
        self._mover.close()
        self._launcher.close()

    def _work_on(
        self,
        block: Block,
        buffers: dict[ArrayKind, Buffer],
        access: BlockAccess,
        work: Work[Result],
    ) -> Result:
        memories = {kind: buffers[kind].read_device(self._launcher.queue) for kind in access.reads}
        for kind in access.changes + access.overwrites:
            memories[kind] = buffers[kind].write_device()
            self.cache.mark_changed(block, kind, buffers[kind])
        try:
            return work(self._launcher, block, memories)
        finally:
            self._launcher.finish()
            self._peak_bytes = max(self._peak_bytes, self.cache.entries.nbytes + self._sums_bytes)


class DeviceWorkers:
    """All of a tracer's workers. Each block belongs to one, so no two hold copies of it."""

    def __init__(
        self, files: BlockFiles, devices: Sequence[Device], memory: int, threads: int
    ) -> None:
        self._workers = [DeviceWorker(files, device, memory, threads) for device in devices]
        self.caches = [worker.cache for worker in self._workers]
        self._files = files
        self._memory = memory
        self._owners: dict[Block, DeviceWorker] = {}
        self._has_warned = False

    def deal(self, blocks: Sequence[Block]) -> None:
        """Empty the caches, and give each device about as many cells, from all over the scene."""
        for cache in self.caches:
            cache.clear()
        loads = [(0, place) for place in range(len(self._workers))]
        for block in sorted(blocks, key=self._files.cells, reverse=True):
            load, place = loads[0]
            heapq.heapreplace(loads, (load + self._files.cells(block), place))
            self._owners[block] = self._workers[place]

    @contextlib.contextmanager
    def run(
        self, blocks: Sequence[Block], access: BlockAccess, work: Work[Result]
    ) -> Iterator[dict[Block, Task[Result]]]:
        """Start `work` on each block, in this order on each device. Leaving stops what is left."""
        shares = {
            worker: [b for b in blocks if self._owners[b] is worker] for worker in self._workers
        }
        self._warn_if_short(
            max(worker.make_room(share, access) for worker, share in shares.items())
        )
        stop = ThreadEvent()
        streams = {
            worker: worker.results(share, access, work, stop) for worker, share in shares.items()
        }
        try:
            owners = ((block, self._owners[block]) for block in blocks)
            yield {
                block: worker.driver.submit(streams[worker].__next__) for block, worker in owners
            }
        finally:
            stop.set()
            for ending in [
                worker.driver.submit(stream.close) for worker, stream in streams.items()
            ]:
                ending.wait()

    def stats(self) -> list[DeviceStats]:
        return [worker.stats() for worker in self._workers]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _warn_if_short(self, needed: int) -> None:
        if needed > self._memory and not self._has_warned:
            self._has_warned = True
            warn(
                f"one block alone needs {format_bytes(needed)}, so the tracer exceeds "
                f"memory={format_bytes(self._memory)}; allow more, or use more blocks"
            )
