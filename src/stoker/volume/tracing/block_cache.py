"""The arrays of blocks that one device keeps, within a budget."""

import time
from typing import NamedTuple, TypeAlias

from stoker.devices.buffer import Buffer
from stoker.devices.protocol import Device
from stoker.prefetch.cache import Cache
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.model.blocks import ArrayKind, Block

Key: TypeAlias = tuple[Block, ArrayKind]


class BlockAccess(NamedTuple):
    """The arrays of a block that a pass reads, changes and overwrites."""

    reads: tuple[ArrayKind, ...]
    changes: tuple[ArrayKind, ...] = ()
    overwrites: tuple[ArrayKind, ...] = ()
    uses_sums: bool = False

    @property
    def kinds(self) -> tuple[ArrayKind, ...]:
        return self.reads + self.changes + self.overwrites


class BlockCache:
    """One device's cache of blocks' arrays.

    It loads them on demand, and writes changed ones back before it evicts them.
    """

    def __init__(self, files: BlockFiles, device: Device, budget: int) -> None:
        self.transfer_seconds = 0.0
        self.loaded_bytes = 0
        self.written_bytes = 0
        self.entries: Cache[Key, Buffer] = Cache(budget, self._evict)
        self._files = files
        self._device = device
        self._queue = device.new_queue()  # Transfers run beside the kernels.
        self._held: dict[Block, list[Key]] = {}
        self._changed: dict[Key, Buffer] = {}

    def nbytes(self, block: Block, access: BlockAccess) -> int:
        return sum(self._files.nbytes(block, kind) for kind in access.kinds)

    def hold(self, block: Block, access: BlockAccess) -> dict[ArrayKind, Buffer]:
        """Bring a block's arrays to the device, and keep them there until `release`."""
        buffers, held = {}, self._held.setdefault(block, [])
        # Cached arrays are pinned first, or making room for the others might evict them.
        for kind in sorted(access.kinds, key=lambda kind: (block, kind) not in self.entries):
            buffers[kind] = self._pin(block, kind, load=kind not in access.overwrites)
            held.append((block, kind))
        return buffers

    def release(self, block: Block) -> None:
        for key in self._held.pop(block):
            self.entries.unpin(key)

    def release_all(self) -> None:
        for block in list(self._held):
            self.release(block)

    def mark_changed(self, block: Block, kind: ArrayKind, buffer: Buffer) -> None:
        self._changed[block, kind] = buffer

    def forget(self, kind: ArrayKind) -> None:
        """Drop the changes to this array of every block, so that they are not written back."""
        self._changed = {key: buffer for key, buffer in self._changed.items() if key[1] != kind}

    def write_back(self) -> None:
        for key in list(self._changed):
            self._write_back(key)

    def clear(self) -> None:
        self.entries.clear()

    def _pin(self, block: Block, kind: ArrayKind, load: bool) -> Buffer:
        def make() -> Buffer:
            buffer = Buffer(self._device, *self._files.layout(block, kind))
            if load:
                start = time.perf_counter()
                self._files.read(block, kind, buffer.write_host())
                buffer.read_device(self._queue)
                self._queue.record().wait()
                self.transfer_seconds += time.perf_counter() - start
                self.loaded_bytes += buffer.nbytes
            return buffer

        pinned = self.entries.pin(
            (block, kind), self._files.nbytes(block, kind), make, overdraw=True
        )
        assert pinned is not None
        return pinned

    def _evict(self, key: Key, buffer: Buffer) -> None:
        if key in self._changed:
            self._write_back(key)
        buffer.free()

    def _write_back(self, key: Key) -> None:
        start = time.perf_counter()
        (block, kind), buffer = key, self._changed[key]
        self._files.write(block, {kind: buffer.read_host(self._queue)})
        del self._changed[key]
        self.transfer_seconds += time.perf_counter() - start
        self.written_bytes += buffer.nbytes
