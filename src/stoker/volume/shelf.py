"""The parts of blocks that one device keeps, within a budget."""

import time
from typing import NamedTuple, TypeAlias

from stoker.devices.buffer import Buffer
from stoker.devices.protocol import Device
from stoker.prefetch.cache import Cache
from stoker.volume.blocks import Block, Part, part_layout
from stoker.volume.store import Store

Key: TypeAlias = tuple[Block, Part]


class Access(NamedTuple):
    """What a pass does with a block's parts."""

    reads: tuple[Part, ...]
    changes: tuple[Part, ...] = ()
    overwrites: tuple[Part, ...] = ()
    uses_sums: bool = False

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.reads + self.changes + self.overwrites


class Shelf:
    """Loads parts on demand, and writes changed ones back before it lets them go."""

    def __init__(self, store: Store, device: Device, budget: int) -> None:
        self.transfer_seconds = 0.0
        self.loaded_bytes = 0
        self.written_bytes = 0
        self.cache: Cache[Key, Buffer] = Cache(budget, self._evict)
        self._store = store
        self._device = device
        self._queue = device.new_queue()  # Transfers run beside the kernels.
        self._held: dict[Block, list[Key]] = {}
        self._changed: dict[Key, Buffer] = {}

    def nbytes(self, block: Block, access: Access) -> int:
        return sum(self._store.nbytes(block, part) for part in access.parts)

    def hold(self, block: Block, access: Access) -> dict[Part, Buffer]:
        """Bring a block's parts to the device, and keep them there until `release`."""
        buffers, held = {}, self._held.setdefault(block, [])
        # Those that are here go first, or making room for the others might evict them.
        for part in sorted(access.parts, key=lambda part: (block, part) not in self.cache):
            buffers[part] = self._pin(block, part, load=part not in access.overwrites)
            held.append((block, part))
        return buffers

    def release(self, block: Block) -> None:
        for key in self._held.pop(block):
            self.cache.unpin(key)

    def release_all(self) -> None:
        for block in list(self._held):
            self.release(block)

    def mark_changed(self, block: Block, part: Part, buffer: Buffer) -> None:
        self._changed[block, part] = buffer

    def forget(self, part: Part) -> None:
        """Spare this part of every block from being written back."""
        self._changed = {key: buffer for key, buffer in self._changed.items() if key[1] != part}

    def write_back(self) -> None:
        for key in list(self._changed):
            self._write_back(key)

    def clear(self) -> None:
        self.cache.clear()

    def _pin(self, block: Block, part: Part, load: bool) -> Buffer:
        def make() -> Buffer:
            buffer = Buffer(self._device, *part_layout(part, block, self._store.cells(block)))
            if load:
                start = time.perf_counter()
                self._store.read(block, part, buffer.write_host())
                buffer.read_device(self._queue)
                self._queue.record().wait()
                self.transfer_seconds += time.perf_counter() - start
                self.loaded_bytes += buffer.nbytes
            return buffer

        pinned = self.cache.pin((block, part), self._store.nbytes(block, part), make, overdraw=True)
        assert pinned is not None
        return pinned

    def _evict(self, key: Key, buffer: Buffer) -> None:
        if key in self._changed:
            self._write_back(key)
        buffer.free()

    def _write_back(self, key: Key) -> None:
        start = time.perf_counter()
        (block, part), buffer = key, self._changed[key]
        self._store.write(block, {part: buffer.read_host(self._queue)})
        del self._changed[key]
        self.transfer_seconds += time.perf_counter() - start
        self.written_bytes += buffer.nbytes
