"""Where each quad of channels lies in a stack of textures."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.textures.arguments import parse_channels
from stoker.textures.tensors.size import Size


@dataclass(frozen=True)
class Layout:
    """The arrangement of a tensor's channels in a stack of textures, as `Storage.layout` gives it.

    A tile is one quad: four consecutive channels, as RGBA.

    Attributes:
        size: The tensor's.
        pad: The width of the zero gutter around each tile. Neighbours share it.
        pack: The tiles in each texture, across and down.
    """

    size: Size
    pad: int
    pack: tuple[int, int]

    @property
    def texture_count(self) -> int:
        """The number of textures in the stack."""
        return -(-self.size.depth // (4 * math.prod(self.pack)))

    @property
    def texture_size(self) -> tuple[int, int]:
        """Width and height, the same for every texture."""
        return self._corner(*self.pack)

    @property
    def nbytes(self) -> int:
        """The bytes on one side, host or GPU, gutters included."""
        return 4 * math.prod(self.texture_size) * self.texture_count

    def texture_index(self, channel: int) -> int:
        """The place in the stack of the texture that holds a quad.

        Args:
            channel: The quad's first, a multiple of 4.
        """
        return quad_at(channel, self.size.depth) // math.prod(self.pack)

    def origin(self, channel: int) -> tuple[int, int]:
        """The first texel (x, y) of a quad, in its texture.

        Args:
            channel: The quad's first, a multiple of 4.
        """
        tile = quad_at(channel, self.size.depth) % math.prod(self.pack)
        row, column = divmod(tile, self.pack[0])
        return self._corner(column, row)

    def _corner(self, column: int, row: int) -> tuple[int, int]:
        pad = self.pad
        return pad + column * (self.size.width + pad), pad + row * (self.size.height + pad)


def packed_layout(size: Size, pad: int, reserved: int, units: int) -> Layout:
    """The fewest tiles per texture that leave room in `units` for `reserved` more channels."""
    tiles = -(-(size.depth + reserved) // (4 * units))
    across = next(count for count in range(math.isqrt(tiles), 0, -1) if tiles % count == 0)
    return Layout(size, pad, (across, tiles // across))


def stack_shape(layout: Layout) -> tuple[int, int, int, int]:
    width, height = layout.texture_size
    return layout.texture_count, height, width, 4


def quad_at(channel: int, depth: int) -> int:
    if parse_channels(channel, "channel") >= depth:
        raise ConfigError(f"there is no channel {channel} in a depth of {depth}")
    return channel // 4


@dataclass(frozen=True, eq=False)
class TileMap:
    """The textures and positions of some quads of a layout, as kernels and shaders need them."""

    size: Size
    quads: tuple[int, ...]
    texture_size: tuple[int, int]
    textures: tuple[int, ...]  # Those that the quads touch, in the storage's order.
    samplers: tuple[int, ...]  # Each quad's texture, as an index into `textures`.
    origins: tuple[tuple[int, int], ...]
    offsets: Array  # Each quad's first texel, counted through the whole stack.


@functools.lru_cache(maxsize=4096)
def locate(layout: Layout, quads: tuple[int, ...]) -> TileMap:
    width, height = layout.texture_size
    indices = [layout.texture_index(4 * quad) for quad in quads]
    origins = tuple(layout.origin(4 * quad) for quad in quads)
    textures = tuple(sorted(set(indices)))
    offsets = [(t * height + y) * width + x for t, (x, y) in zip(indices, origins, strict=True)]
    return TileMap(
        size=Size(layout.size.width, layout.size.height, 4 * len(quads)),
        quads=quads,
        texture_size=(width, height),
        textures=textures,
        samplers=tuple(map(textures.index, indices)),
        origins=origins,
        offsets=np.array(offsets, np.int64),
    )
