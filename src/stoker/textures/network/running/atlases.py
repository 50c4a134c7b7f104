"""Where a network's tensors lie: each within one texture, which others use before and after it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import DeviceError
from stoker.fields import Array
from stoker.textures.network.graph import Graph, Levels, Shape

# A texture may be this much larger than the smallest that would do, if that makes it squarer.
_SLACK = 1.05


class Atlas(NamedTuple):
    """A tensor at the corner of a texture, as a grid with a tile for each quad, without gutters.

    A value of two bytes takes two texels side by side, with the high byte first.
    """

    shape: Shape
    nbytes: int
    texture: int = 0
    columns: int = 1

    @property
    def quads(self) -> int:
        return -(-self.shape[0] // 4)

    @property
    def rows(self) -> int:
        return -(-self.quads // self.columns)

    @property
    def tile(self) -> tuple[int, int]:
        return self.shape[2] * self.nbytes, self.shape[1]

    @property
    def viewport(self) -> tuple[int, int, int, int]:
        return 0, 0, self.columns * self.tile[0], self.rows * self.tile[1]

    def origin(self, quad: int) -> tuple[int, int]:
        row, column = divmod(quad, self.columns)
        return column * self.tile[0], row * self.tile[1]

    def runs(self, longest: int) -> Iterator[tuple[range, tuple[int, int, int, int]]]:
        """The quads in runs of at most `longest` that are rectangles, with those rectangles."""
        whole_rows, first = longest - longest % self.columns, 0
        while first < self.quads:
            part_of_row = min(longest, self.columns - first % self.columns)
            count = min(whole_rows or part_of_row, self.quads - first)
            across, down = min(count, self.columns), -(-count // self.columns)
            extent = across * self.tile[0], down * self.tile[1]
            yield range(first, first + count), self.origin(first) + extent
            first += count

    def pack(self, shares: Array) -> Array:
        """The texels of the viewport, from the tensor as values from 0 to 1."""
        channels, height, width = self.shape
        values = np.zeros((4 * self.rows * self.columns, height, width), f">u{self.nbytes}")
        values[:channels] = np.rint(shares * (256**self.nbytes - 1))
        grid = values.view(np.uint8).reshape(self.rows, self.columns, 4, height, -1)
        return np.ascontiguousarray(grid.transpose(0, 3, 1, 4, 2))

    def unpack(self, texels: Array) -> Array:
        channels, height, width = self.shape
        grid = texels.reshape(self.rows, height, self.columns, -1, 4).transpose(0, 2, 4, 1, 3)
        values = np.ascontiguousarray(grid).view(f">u{self.nbytes}")
        return np.asarray(values.reshape(-1, height, width)[:channels] / (256**self.nbytes - 1))


def place(
    graph: Graph, levels: Sequence[Levels], limit: int
) -> tuple[list[tuple[int, int]], list[Atlas]]:
    """The size of each texture, and each tensor's atlas.

    From the largest down, a tensor joins the free texture that must grow least for it.
    """
    atlases = [Atlas(shape, x.nbytes) for shape, x in zip(graph.shapes, levels, strict=True)]
    lifetimes = [set(steps) for steps in graph.lifetimes()]
    tenants: list[list[int]] = []
    sizes: list[tuple[int, int]] = []
    for tensor in sorted(range(len(atlases)), key=lambda x: -_area(atlases[x].viewport[2:])):
        alone = _texture_size([atlases[tensor]], limit)
        if not alone:
            name = repr(graph.layers[tensor - 1].name) if tensor else "the input"
            raise DeviceError(
                f"the {graph.shapes[tensor]} values of {name} do not fit into one texture: "
                f"the limit is {limit} texels a side"
            )
        offers = [(_area(alone), len(sizes), alone)]
        for texture, others in enumerate(tenants):
            if all(lifetimes[tensor].isdisjoint(lifetimes[x]) for x in others):
                size = _texture_size([atlases[x] for x in (*others, tensor)], limit)
                if size:
                    offers.append((max(_area(size) - _area(sizes[texture]), 0), texture, size))
        _, texture, size = min(offers)
        if texture == len(sizes):
            tenants.append([])
        tenants[texture].append(tensor)
        sizes[texture : texture + 1] = [size]
    for texture, tensors in enumerate(tenants):
        for tensor in tensors:
            columns = _columns(atlases[tensor], sizes[texture])
            atlases[tensor] = atlases[tensor]._replace(texture=texture, columns=columns)
    return sizes, atlases


def _area(size: tuple[int, int]) -> int:
    return size[0] * size[1]


def _texture_size(atlases: Sequence[Atlas], limit: int) -> tuple[int, int] | None:
    """A small texture that holds each of the tensors, if there is one within the limit."""
    quads, across, down = np.array([(x.quads, *x.tile) for x in atlases]).T
    widths = np.arange(across.max(), min(limit, (quads * across).max()) + 1)
    heights = (-(-quads // (widths[:, np.newaxis] // across)) * down).max(axis=1)
    widths, heights = widths[heights <= limit], heights[heights <= limit]
    if not len(widths):
        return None
    areas = widths * heights
    best = np.where(areas <= _SLACK * areas.min(), widths + heights, np.inf).argmin()
    return int(widths[best]), int(heights[best])


def _columns(atlas: Atlas, size: tuple[int, int]) -> int:
    """The grid that shades the fewest texels in vain. Rasterisers work in blocks of up to 4x4."""
    across, down = atlas.tile
    columns = np.arange(min(size[0] // across, atlas.quads), 0, -1)
    heights = -(-atlas.quads // columns) * down
    blocks = -(-columns * across // 4) * -(-heights // 4)
    return int(columns[np.where(heights <= size[1], blocks, np.inf).argmin()])
