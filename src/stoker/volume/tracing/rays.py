"""What a photograph's rays have met, over the whole scene and in front of each block."""

import numpy as np

from stoker.fields import Array
from stoker.volume.model.blocks import Block, BlockId
from stoker.volume.model.visibility import Group, Rect
from stoker.volume.photos.sightlines import Sightlines
from stoker.volume.scene import find_block
from stoker.volume.tracing import folding
from stoker.volume.tracing.folding import Tile


class Rays:
    """What a photograph's rays have met, as `Tracer.pre_vis` gives it: three float32 images.

    Attributes:
        pre: The density of a pixel given that its ray stops in the scene, times the chance of that.
        vis: The chance that the ray passes through.
        norm: `pre + vis * background`, the pixel's whole density.
    """

    def __init__(
        self, lines: Sightlines, image: Array, norm: Array, traced: list[tuple[Group, list[Tile]]]
    ) -> None:
        self.pre, self.vis = _split(image)
        self.norm = norm.astype(np.float32)
        self._lines = lines
        self._traced = traced

    def prefix(self, block: Block | BlockId) -> tuple[Array, Array]:
        """The `pre` and `vis` images of all the blocks that come before one, from near to far.

        Args:
            block: One of the scene's blocks, or its id.
        """
        block = find_block({b.id: b for group, _ in self._traced for b in group}, block)
        image = folding.blank(self._lines)
        for group, tiles in self._traced:
            if block in group:
                break
            folding.fold(image, tiles, self._lines)
        unseen = Tile(block, Rect(0, 0, 0, 0), np.empty((0, 0, 2)))
        own = next((tile for tile in tiles if tile.block == block), unseen)
        peers = [tile for tile in tiles if tile is not own]
        prefixes: dict[Block, Array] = {}
        folding.fold(image, [folding.widened(own, self._lines), *peers], self._lines, prefixes)
        return _split(prefixes[block])


def _split(image: Array) -> tuple[Array, Array]:
    return image[..., 0].astype(np.float32), image[..., 1].astype(np.float32)
