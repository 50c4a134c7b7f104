"""One camera's passes over a scene: which kernels run on each block, and in what order."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from stoker.devices.protocol import Memory
from stoker.fields import Array
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.kernels.launchers import Launcher
from stoker.volume.kernels.parameters import CameraParameters
from stoker.volume.model.blocks import ArrayKind, Block
from stoker.volume.model.visibility import Partition
from stoker.volume.photos.cameras import Camera
from stoker.volume.tracing import folding
from stoker.volume.tracing.block_cache import BlockAccess
from stoker.volume.tracing.folding import Tile
from stoker.volume.tracing.workers import DeviceWorkers, Work

Memories: TypeAlias = dict[ArrayKind, Memory]

_GEOMETRY = (ArrayKind.TREES, ArrayKind.ALPHA)
_APPEARANCE = (*_GEOMETRY, ArrayKind.MIXTURES)
_OBSERVING = BlockAccess(_APPEARANCE, overwrites=(ArrayKind.SEEN,), uses_sums=True)
_REVISING = BlockAccess(
    (ArrayKind.TREES, ArrayKind.SEEN),
    changes=(ArrayKind.ALPHA, ArrayKind.MIXTURES, ArrayKind.COUNTS),
    uses_sums=True,
)


class CameraPasses:
    """The passes of one camera over a scene, such as rendering and updating.

    Images are float64, with the channels that `folding` describes.
    """

    def __init__(
        self, workers: DeviceWorkers, files: BlockFiles, partition: Partition, camera: Camera
    ) -> None:
        self.groups = partition.near_to_far(camera.centre)
        self._rects = partition.rects(camera)
        self._visible = [b for group in self.groups for b in group if b in self._rects]
        self._workers = workers
        self._files = files
        self._camera = camera
        self._parameters = CameraParameters(camera, files.mixture_bits)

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
            with self._workers.run(blocks, _REVISING, self._reviser(prefixes, norm)) as tasks:
                for task in tasks.values():
                    task.result()
        finally:
            self._forget_seen()

    def _picture(
        self,
        kernel: str,
        reads: tuple[ArrayKind, ...],
        channels: int = 2,
        photo: Array | None = None,
    ) -> Array:
        def work(launcher: Launcher, block: Block, arrays: Memories) -> Array:
            rect = self._rects[block]
            arguments = [self._params(launcher, block), *(arrays[kind] for kind in reads)]
            if photo is not None:
                arguments.append(launcher.put("photo", photo[rect.slices]))
            return launcher.picture(kernel, rect, channels, *arguments)

        return self._fold(BlockAccess(reads), work, channels)

    def _observer(self, photo: Array) -> Work[Array]:
        def work(launcher: Launcher, block: Block, arrays: Memories) -> Array:
            rect = self._rects[block]
            params, sums = self._params(launcher, block), self._cleared_sums(launcher, block)
            trees, alpha, seen = (
                arrays[ArrayKind.TREES],
                arrays[ArrayKind.ALPHA],
                arrays[ArrayKind.SEEN],
            )
            uploaded = launcher.put("photo", photo[rect.slices])
            launcher.over_pixels("observe", rect, params, trees, uploaded, sums)
            launcher.over_cells(
                "compare", self._files.cells(block), sums, arrays[ArrayKind.MIXTURES], seen
            )
            return launcher.picture("pre_vis", rect, 2, params, trees, alpha, seen)

        return work

    def _reviser(self, prefixes: dict[Block, Array], norm: Array) -> Work[None]:
        def work(launcher: Launcher, block: Block, arrays: Memories) -> None:
            rect = self._rects[block]
            start = launcher.put("start", np.dstack([prefixes.pop(block), norm[rect.slices]]))
            params, sums = self._params(launcher, block), self._cleared_sums(launcher, block)
            trees, alpha, seen = (
                arrays[ArrayKind.TREES],
                arrays[ArrayKind.ALPHA],
                arrays[ArrayKind.SEEN],
            )
            launcher.over_pixels("bayes", rect, params, trees, alpha, seen, start, sums)
            contents = alpha, arrays[ArrayKind.MIXTURES], arrays[ArrayKind.COUNTS]
            launcher.over_cells("revise", self._files.cells(block), params, sums, seen, *contents)

        return work

    def _fold(
        self,
        access: BlockAccess,
        work: Work[Array],
        channels: int = 2,
        prefixes: dict[Block, Array] | None = None,
        tiles: list[list[Tile]] | None = None,
    ) -> Array:
        """Trace the blocks on all devices at once, and fold each as soon as its turn has come."""
        with self._workers.run(self._visible, access, work) as tasks:
            image = folding.blank(self._camera, channels)
            for group in self.groups:
                visible = (block for block in group if block in self._rects)
                traced = [Tile(b, self._rects[b], tasks.pop(b).result()) for b in visible]
                folding.fold(image, traced, self._camera, prefixes)
                if tiles is not None:
                    tiles.append(traced)
        return image

    def _params(self, launcher: Launcher, block: Block) -> Memory:
        return launcher.put("params", self._parameters.for_block(block, self._rects[block]))

    def _cleared_sums(self, launcher: Launcher, block: Block) -> Memory:
        cells = self._files.cells(block)
        sums = launcher.scratch("sums", (cells, 2), np.int64)
        launcher.over_cells("clear", cells, sums)
        return sums

    def _forget_seen(self) -> None:
        for cache in self._workers.caches:
            cache.forget(ArrayKind.SEEN)
        for block in self._visible:
            self._files.forget(block, ArrayKind.SEEN)
