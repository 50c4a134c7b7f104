"""One camera's passes over a scene: which kernels run on each block, and in what order."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from stoker.devices.protocol import Memory
from stoker.fields import Array
from stoker.volume import folding
from stoker.volume.blocks import Block, Part
from stoker.volume.cameras import Camera
from stoker.volume.engines import Engine
from stoker.volume.folding import Tile
from stoker.volume.frames import Framer
from stoker.volume.lanes import Lanes, Work
from stoker.volume.shelf import Access
from stoker.volume.store import Store
from stoker.volume.visibility import Partition

Parts: TypeAlias = dict[Part, Memory]

_GEOMETRY = (Part.TREES, Part.ALPHA)
_APPEARANCE = (*_GEOMETRY, Part.MIXTURES)
_OBSERVING = Access(_APPEARANCE, overwrites=(Part.SEEN,), uses_sums=True)
_REVISING = Access(
    (Part.TREES, Part.SEEN), changes=(Part.ALPHA, Part.MIXTURES, Part.COUNTS), uses_sums=True
)


class Passes:
    """Each pass returns a float64 image with the channels that `folding` describes."""

    def __init__(self, lanes: Lanes, store: Store, partition: Partition, camera: Camera) -> None:
        self.groups = partition.near_to_far(camera.centre)
        self._windows = partition.windows(camera)
        self._visible = [b for group in self.groups for b in group if b in self._windows]
        self._lanes = lanes
        self._store = store
        self._camera = camera
        self._framer = Framer(camera, store.mixture_bits)

    def render(self) -> Array:
        return self._picture("render", _APPEARANCE)

    def depth(self) -> Array:
        return self._picture("depth", _GEOMETRY, channels=4)

    def explain(self, photo: Array) -> Array:
        return self._picture("explain", _APPEARANCE, photo=photo)

    def pre_vis(self, photo: Array) -> tuple[Array, list[list[Tile]]]:
        """The image, and the tiles of each of `groups`."""
        tiles: list[list[Tile]] = []
        try:
            return self._fold(_OBSERVING, self._observer(photo), tiles=tiles), tiles
        finally:
            self._forget_seen()

    def update(self, photo: Array, norm_of: Callable[[Array], Array]) -> None:
        prefixes: dict[Block, Array] = {}
        try:
            image = self._fold(_OBSERVING, self._observer(photo), prefixes=prefixes)
            norm = np.where(photo < 0, 0, norm_of(image))
            # Any order is right here. Backwards, the blocks used last are still in the caches.
            blocks = self._visible[::-1]
            with self._lanes.run(blocks, _REVISING, self._reviser(prefixes, norm)) as tasks:
                for task in tasks.values():
                    task.result()
        finally:
            self._forget_seen()

    def _picture(
        self, kernel: str, reads: tuple[Part, ...], channels: int = 2, photo: Array | None = None
    ) -> Array:
        def work(engine: Engine, block: Block, parts: Parts) -> Array:
            window = self._windows[block]
            arguments = [self._frame(engine, block), *(parts[part] for part in reads)]
            if photo is not None:
                arguments.append(engine.put("photo", photo[window.slices]))
            return engine.picture(kernel, window, channels, *arguments)

        return self._fold(Access(reads), work, channels)

    def _observer(self, photo: Array) -> Work[Array]:
        def work(engine: Engine, block: Block, parts: Parts) -> Array:
            window = self._windows[block]
            frame, sums = self._frame(engine, block), self._cleared_sums(engine, block)
            trees, alpha, seen = parts[Part.TREES], parts[Part.ALPHA], parts[Part.SEEN]
            uploaded = engine.put("photo", photo[window.slices])
            engine.over_pixels("observe", window, frame, trees, uploaded, sums)
            engine.over_cells("compare", self._store.cells(block), sums, parts[Part.MIXTURES], seen)
            return engine.picture("pre_vis", window, 2, frame, trees, alpha, seen)

        return work

    def _reviser(self, prefixes: dict[Block, Array], norm: Array) -> Work[None]:
        def work(engine: Engine, block: Block, parts: Parts) -> None:
            window = self._windows[block]
            start = engine.put("start", np.dstack([prefixes.pop(block), norm[window.slices]]))
            frame, sums = self._frame(engine, block), self._cleared_sums(engine, block)
            trees, alpha, seen = parts[Part.TREES], parts[Part.ALPHA], parts[Part.SEEN]
            engine.over_pixels("bayes", window, frame, trees, alpha, seen, start, sums)
            contents = alpha, parts[Part.MIXTURES], parts[Part.COUNTS]
            engine.over_cells("revise", self._store.cells(block), frame, sums, seen, *contents)

        return work

    def _fold(
        self,
        access: Access,
        work: Work[Array],
        channels: int = 2,
        prefixes: dict[Block, Array] | None = None,
        tiles: list[list[Tile]] | None = None,
    ) -> Array:
        """Trace the blocks on all devices at once, and fold each as soon as its turn has come."""
        with self._lanes.run(self._visible, access, work) as tasks:
            image = folding.blank(self._camera, channels)
            for group in self.groups:
                visible = (block for block in group if block in self._windows)
                traced = [Tile(b, self._windows[b], tasks.pop(b).result()) for b in visible]
                folding.fold(image, traced, self._camera, prefixes)
                if tiles is not None:
                    tiles.append(traced)
        return image

    def _frame(self, engine: Engine, block: Block) -> Memory:
        return engine.put("frame", self._framer.frame(block, self._windows[block]))

    def _cleared_sums(self, engine: Engine, block: Block) -> Memory:
        cells = self._store.cells(block)
        sums = engine.scratch("sums", (cells, 2), np.int64)
        engine.over_cells("clear", cells, sums)
        return sums

    def _forget_seen(self) -> None:
        for shelf in self._lanes.shelves:
            shelf.forget(Part.SEEN)
        for block in self._visible:
            self._store.forget(block, Part.SEEN)
