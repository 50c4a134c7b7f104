"""One camera's passes over a scene: which kernels run on each block, and in what order."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from stoker.devices.protocol import Memory
from stoker.fields import Array
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.kernels.launchers import Launcher
from stoker.volume.kernels.parameters import CameraParameters
from stoker.volume.model import colours
from stoker.volume.model.blocks import ArrayKind, Block
from stoker.volume.model.visibility import Partition
from stoker.volume.photos.pixels import is_masked
from stoker.volume.photos.sightlines import Sightlines
from stoker.volume.tracing import folding
from stoker.volume.tracing.block_cache import BlockAccess
from stoker.volume.tracing.folding import Tile
from stoker.volume.tracing.workers import DeviceWorkers, Work

Memories: TypeAlias = dict[ArrayKind, Memory]

_GEOMETRY = (ArrayKind.TREES, ArrayKind.ALPHA)
_APPEARANCE = (*_GEOMETRY, ArrayKind.MIXTURES)
_NOTES = (ArrayKind.SEEN, ArrayKind.FITS)
_OBSERVING = BlockAccess(_APPEARANCE, overwrites=_NOTES, uses_sums=True)
_REVISING = BlockAccess(
    (ArrayKind.TREES, *_NOTES),
    changes=(ArrayKind.ALPHA, ArrayKind.MIXTURES, ArrayKind.COUNTS),
    uses_sums=True,
)


class CameraPasses:
    """The passes of one camera over a scene, such as rendering and updating.

    Photographs are grey or RGB. Images are float64, with the channels that `folding` describes.
    """

    def __init__(
        self, workers: DeviceWorkers, files: BlockFiles, partition: Partition, lines: Sightlines
    ) -> None:
        self.groups = partition.near_to_far(lines)
        self._rects = partition.rects(lines)
        self._visible = [b for group in self.groups for b in group if b in self._rects]
        self._workers = workers
        self._files = files
        self.lines = lines
        self._parameters = CameraParameters(lines, files.appearance.bits)

    def render(self) -> Array:
        return self._picture("render", _APPEARANCE, self._files.appearance.sums)

    def depth(self) -> Array:
        return self._picture("depth", _GEOMETRY, channels=4)

    def explain(self, photo: Array) -> Array:
        return self._picture("explain", _APPEARANCE, photo=_for_kernels(photo))

    def pre_vis(self, photo: Array) -> tuple[Array, list[list[Tile]]]:
        """The image, and the tiles of each of `groups`."""
        tiles: list[list[Tile]] = []
        try:
            return self._fold(_OBSERVING, self._observer(photo), tiles=tiles), tiles
        finally:
            self._forget_seen()

    def update(self, photo: Array, norm_of: Callable[[Array], Array]) -> Array:
        """Gives the image of pre and vis, for which `norm_of` gives the norm, or 0 if masked."""
        prefixes: dict[Block, Array] = {}
        try:
            image = self._fold(_OBSERVING, self._observer(photo), prefixes=prefixes)
            norm = norm_of(image)
            # Any order is right here. Backwards, the blocks used last are still in the caches.
            blocks = self._visible[::-1]
            with self._workers.run(blocks, _REVISING, self._reviser(prefixes, norm)) as tasks:
                for task in tasks.values():
                    task.result()
            return image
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

        return self._fold(BlockAccess(reads), work, channels, is_depth=kernel == "depth")

    def _observer(self, photo: Array) -> Work[Array]:
        pixels = _for_kernels(photo)

        def work(launcher: Launcher, block: Block, arrays: Memories) -> Array:
            rect, cells = self._rects[block], self._files.cells(block)
            params = self._params(launcher, block)
            sums = self._cleared_sums(launcher, block, self._files.appearance.sums)
            trees, alpha, records, seen, fits = (arrays[kind] for kind in _OBSERVING.kinds)
            uploaded = launcher.put("photo", pixels[rect.slices])
            launcher.over_pixels("observe", rect, params, trees, uploaded, sums)
            launcher.over_cells("compare", cells, sums, records, seen, fits)
            return launcher.picture("pre_vis", rect, 2, params, trees, alpha, fits)

        return work

    def _reviser(self, prefixes: dict[Block, Array], norm: Array) -> Work[None]:
        def work(launcher: Launcher, block: Block, arrays: Memories) -> None:
            rect, cells = self._rects[block], self._files.cells(block)
            start = launcher.put("start", np.dstack([prefixes.pop(block), norm[rect.slices]]))
            params, sums = self._params(launcher, block), self._cleared_sums(launcher, block, 2)
            trees, seen, fits, alpha, records, counts = (arrays[kind] for kind in _REVISING.kinds)
            launcher.over_pixels("bayes", rect, params, trees, alpha, fits, start, sums)
            contents = alpha, records, counts
            launcher.over_cells("revise", cells, params, sums, seen, *contents)

        return work

    def _fold(
        self,
        access: BlockAccess,
        work: Work[Array],
        channels: int = 2,
        prefixes: dict[Block, Array] | None = None,
        tiles: list[list[Tile]] | None = None,
        is_depth: bool = False,
    ) -> Array:
        """Trace the blocks on all devices at once, and fold each as soon as its turn has come."""
        with self._workers.run(self._visible, access, work) as tasks:
            image = folding.blank(self.lines, channels)
            for group in self.groups:
                visible = (block for block in group if block in self._rects)
                traced = [Tile(b, self._rects[b], tasks.pop(b).result(), is_depth) for b in visible]
                folding.fold(image, traced, self.lines, prefixes)
                if tiles is not None:
                    tiles.append(traced)
        return image

    def _params(self, launcher: Launcher, block: Block) -> Memory:
        return launcher.put("params", self._parameters.for_block(block, self._rects[block]))

    def _cleared_sums(self, launcher: Launcher, block: Block, each: int) -> Memory:
        pairs = self._files.cells(block) * each // 2
        sums = launcher.scratch("sums", (pairs, 2), np.int64)
        launcher.over_cells("clear", pairs, sums)
        return sums

    def _forget_seen(self) -> None:
        for kind in _NOTES:
            for cache in self._workers.caches:
                cache.forget(kind)
            for block in self._visible:
                self._files.forget(block, kind)


def _for_kernels(photo: Array) -> Array:
    if photo.ndim == 2:
        return photo
    yuv = colours.to_yuv(photo)
    yuv[is_masked(photo)] = -1
    return yuv
