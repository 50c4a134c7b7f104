"""Where a block lies, and the arrays that hold its contents."""

import enum
import math
import os
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.units import format_bytes
from stoker.volume.model.appearances import Appearance

BlockId: TypeAlias = tuple[int, int, int]

MAX_LEVELS = 4
MAX_CELLS = 2**31 - 1  # In one block: the format indexes cells with an int32.
MAX_BLOCKS = 100_000
WORKING_BYTES_PER_CELL = 72  # All the arrays and sums of a grey update, if no tree is split.

# Within these limits, densities fit a float32 and float64 positions tell the leaves apart.
_SIDES = 1e-12, 1e12
_MOST_SIDES_FROM_ZERO = 1e10


@dataclass(frozen=True)
class Block:
    """A box of octrees, which is the piece of a scene that one device holds and traces.

    Args:
        id: Three numbers that name it within its scene.
        origin: Its lowest corner.
        side: That of each octree's cube.
        shape: The number of octrees along each axis.
        initial_levels: How many levels a new octree has.
        levels: The most that one may have, up to 4.
        initial_opacity: That of a new leaf.
    """

    id: BlockId
    origin: tuple[float, float, float]
    side: float
    shape: tuple[int, int, int]
    initial_levels: int = 1
    levels: int = MAX_LEVELS
    initial_opacity: float = 0.001

    @property
    def lower(self) -> Array:
        """Its lowest corner, as an array."""
        return np.array(self.origin)

    @property
    def upper(self) -> Array:
        """Its highest corner."""
        return np.array(self.lower + self.side * np.array(self.shape))


def tree_count(block: Block) -> int:
    return math.prod(block.shape)


def initial_cell_count(block: Block) -> int:
    return tree_count(block) * sum(1 << 3 * depth for depth in range(block.initial_levels))


def excess(block: Block, cells: int) -> str | None:
    """A message that names the limit which a block of so many cells exceeds, or None."""
    if not _SIDES[0] <= block.side <= _SIDES[1]:
        return f"block {block.id} has cells of {block.side}; the limits are {_SIDES}"
    if max(map(abs, block.origin)) > _MOST_SIDES_FROM_ZERO * block.side:
        return f"block {block.id} lies more than {_MOST_SIDES_FROM_ZERO:.0e} cells from zero"
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    most = min(MAX_CELLS, host_bytes // WORKING_BYTES_PER_CELL)
    if cells > most:
        return (
            f"block {block.id} would have {cells:,} cells, but with {format_bytes(host_bytes)} of "
            f"memory a block holds at most {most:,}; use more blocks, or a larger cell"
        )
    return None


def optical_depth(opacity: float) -> float:
    return -math.log1p(-opacity)


class ArrayKind(enum.Enum):
    """The name of one of a block's arrays, each of which is read, cached and written by itself."""

    TREES = "trees"
    ALPHA = "alpha"
    MIXTURES = "mixtures"  # Always 16 bits in memory, whatever the files hold.
    COUNTS = "counts"
    SEEN = "seen"  # During an update: each cell's ray length, and its mean pixel.
    FITS = "fits"  # During an update: the density of that mean pixel in each cell.


SAVED_KINDS = (ArrayKind.TREES, ArrayKind.ALPHA, ArrayKind.MIXTURES, ArrayKind.COUNTS)


def array_layout(
    kind: ArrayKind, block: Block, cells: int, appearance: Appearance
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype in memory of one of a block's arrays."""
    match kind:
        case ArrayKind.TREES:
            return (tree_count(block), 16), np.dtype(np.uint8)
        case ArrayKind.ALPHA | ArrayKind.FITS:
            return (cells,), np.dtype(np.float32)
        case ArrayKind.MIXTURES:
            return (cells, 8), np.dtype(np.uint16)
        case ArrayKind.COUNTS:
            return (cells, appearance.counts), np.dtype(np.uint16)
        case ArrayKind.SEEN:
            return (cells, appearance.sums), np.dtype(np.float32)
