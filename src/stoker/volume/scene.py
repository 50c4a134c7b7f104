"""A scene: its blocks, and opening and saving it."""

import contextlib
import itertools
import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.units import parse_count
from stoker.volume.arguments import parse_point, parse_positive, parse_probability
from stoker.volume.files import saving, scene_xml
from stoker.volume.files.block_files import BlockFiles
from stoker.volume.model import appearances, colours, mixtures, octrees
from stoker.volume.model.blocks import (
    MAX_BLOCKS,
    MAX_CELLS,
    MAX_LEVELS,
    SAVED_KINDS,
    ArrayKind,
    Block,
    BlockId,
    excess,
    initial_cell_count,
)
from stoker.volume.model.visibility import Partition


@dataclass(frozen=True)
class Leaves:
    """The leaf cells of a block, one row each, as `Scene.leaves` gives them.

    Attributes:
        centre: (leaves, 3), in the scene's coordinates.
        side: The length of each one's edge.
        density: Per unit of length. A leaf's opacity is 1 - exp(-density * side).
        intensity: The expected grey, from 0 to 1.
        colour: The expected RGB, as (leaves, 3).
    """

    centre: Array
    side: Array
    density: Array
    intensity: Array
    colour: Array


class BlockHolder(Protocol):
    """A cache that keeps arrays of a scene's blocks in memory, and may have changed them."""

    def write_back(self) -> None: ...

    def clear(self) -> None: ...


def opacities_of(leaves: Leaves) -> Array:
    opacities: Array = -np.expm1(-leaves.density * leaves.side)
    return opacities


class Scene:
    """A volume of blocks of shallow octrees, with a density and an appearance in each cell.

    `create` and `open` make one, and a `Tracer` changes it. Its contents stay in files, and pass
    through memory a few blocks at a time. Changes reach the folder that it was opened from only
    with `save`.
    """

    def __init__(self, description: scene_xml.SceneDescription) -> None:
        for block in description.blocks:
            if reason := excess(block, initial_cell_count(block)):
                raise ConfigError(reason)
        self._description = description
        self._partition = Partition(description.blocks)
        self._files = BlockFiles(description.blocks, description.appearance)
        self._by_id = {block.id: block for block in description.blocks}
        self._lock = threading.RLock()
        self._holders: Sequence[BlockHolder] = ()
        self._was_opened = False

    @classmethod
    def create(
        cls,
        lower: ArrayLike,
        upper: ArrayLike,
        cell: float,
        blocks: Sequence[int] = (1, 1, 1),
        *,
        levels: int = MAX_LEVELS,
        opacity: float = 0.001,
        colour: bool = False,
    ) -> Self:
        """An empty scene.

        Args:
            lower: Its lowest corner.
            upper: The corner that it reaches at least, in whole cells.
            cell: The side of the cubes that it starts with.
            blocks: Into how many pieces it is cut along each axis. Each must fit a device's memory,
                and each device should get several.
            levels: Those of each cube's octree, up to 4. It can be refined `levels - 1` times.
            opacity: That of a new cell.
            colour: Whether its cells have colours, and not only greys. Its views must match.
        """
        corner, far_corner = parse_point(lower, "lower"), parse_point(upper, "upper")
        cell = parse_positive(cell, "cell")
        opacity = parse_probability(opacity, "opacity")
        levels = parse_count(levels, "levels")
        if levels > MAX_LEVELS:
            raise ConfigError(f"levels must be at most {MAX_LEVELS}, not {levels}")
        cuts = _cuts(grid_shape(corner, far_corner, cell), blocks)
        pieces = []
        for i, j, k in itertools.product(*(range(len(axis) - 1) for axis in cuts)):
            first = np.array([cuts[0][i], cuts[1][j], cuts[2][k]])
            shape = np.array([cuts[0][i + 1], cuts[1][j + 1], cuts[2][k + 1]]) - first
            origin = tuple((corner + cell * first).tolist())
            pieces.append(Block((i, j, k), origin, cell, tuple(shape.tolist()), 1, levels, opacity))
        appearance = appearances.COLOUR if colour else appearances.GREY
        return cls(scene_xml.SceneDescription(tuple(pieces), appearance))

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """A scene that `save` or boxm2 wrote.

        Args:
            path: Its XML file, or the folder that holds `scene.xml`.

        Raises:
            DataError: A file is damaged. Cell data is checked later, when it is first read.
        """
        xml = Path(path) / saving.XML_NAME if Path(path).is_dir() else Path(path)
        description, folder, version = scene_xml.read(xml)
        try:
            scene = cls(description)
            scene._files.attach(folder, version, was_saved=folder.match(saving.DATA_PATTERN))
        except (ConfigError, OSError) as cause:
            raise DataError(f"{xml}: {cause}") from cause
        scene._was_opened = True
        return scene

    def __repr__(self) -> str:
        return f"<Scene of {len(self.blocks)} blocks, {self.cells:,} cells>"

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The pieces that it is cut into."""
        return self._description.blocks

    @property
    def colour(self) -> bool:
        """Whether its cells have colours, and not only greys."""
        return self._description.appearance.colour

    @property
    def lower(self) -> Array:
        """The lowest corner of the box around all blocks."""
        return np.array(self._partition.lowers.min(axis=0))

    @property
    def upper(self) -> Array:
        """The highest corner of that box."""
        return np.array(self._partition.uppers.max(axis=0))

    @property
    def cells(self) -> int:
        """The number of cells, inner nodes included."""
        return sum(self._files.cells(block) for block in self.blocks)

    @property
    def nbytes(self) -> int:
        """The size of the whole scene in a device's memory."""
        return sum(self._files.nbytes(b, kind) for b in self.blocks for kind in SAVED_KINDS)

    @property
    def metadata(self) -> dict[str, str]:
        """Notes as text, which you may add to, and which are saved with the scene."""
        return self._description.metadata

    def leaves(self, block: Block | BlockId) -> Leaves:
        """A copy of what the leaves of one block hold now.

        Args:
            block: One of `blocks`, or its id.
        """
        block = find_block(self._by_id, block)
        with self._up_to_date() as files:
            trees, alpha = files.read(block, ArrayKind.TREES), files.read(block, ArrayKind.ALPHA)
            appearance = files.read(block, ArrayKind.MIXTURES)
        tree, node, first_child = octrees.nodes(trees, len(alpha))
        leaf = first_child == 0
        if self.colour:
            colour = colours.means(appearance[leaf])
            intensity = colour @ colours.GREY_OF_RGB
        else:
            intensity = mixtures.means(appearance[leaf]).clip(max=1)
            colour = np.broadcast_to(intensity[:, None], (len(intensity), 3))
        return Leaves(
            centre=octrees.centres(block, tree[leaf], node[leaf]),
            side=octrees.sides(block, node[leaf]),
            density=alpha[leaf],
            intensity=intensity,
            colour=colour,
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the scene. If that is cut short, the folder still holds its old scene, or the new.

        It needs room for both. Any other `Scene` from that folder must then be opened again.

        Args:
            folder: For `scene.xml` and a folder of blocks. It is made if need be.
        """
        with self._up_to_date() as files:
            saving.save(self._description, files, Path(folder))

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[BlockFiles]:
        """Lock the scene, write every change back, and give its files."""
        with self._lock:
            for holder in self._holders:
                holder.write_back()
            yield self._files

    @contextlib.contextmanager
    def _held_by(self, holders: Sequence[BlockHolder]) -> Iterator[BlockFiles]:
        """Lock the scene, empty all caches other than `holders`, and give its files."""
        with self._lock:
            if holders is not self._holders:
                for holder in self._holders:
                    holder.clear()
                self._holders = holders
            yield self._files


def find_block(blocks: Mapping[BlockId, Block], wanted: Block | BlockId) -> Block:
    with contextlib.suppress(KeyError, TypeError):
        return blocks[cast(BlockId, wanted.id if isinstance(wanted, Block) else tuple(wanted))]
    raise ConfigError(f"the scene has no block {wanted!r}; give one of scene.blocks, or its id")


def grid_shape(lower: Array, upper: Array, cell: float) -> list[int]:
    """How many cells it takes to reach from `lower` to `upper`."""
    if not (upper > lower).all():
        raise ConfigError(f"upper {upper.tolist()} must exceed lower {lower.tolist()} on each axis")
    # An extent that is a whole number of cells but for rounding gets no extra layer.
    with np.errstate(over="ignore"):
        counts = np.clip((upper - lower) / cell - 1e-6, 1, 2**62)
    return [math.ceil(count) for count in counts]


def _cuts(shape: list[int], blocks: Sequence[int]) -> list[list[int]]:
    """For each axis, the cell numbers at which blocks begin and end."""
    if np.ndim(blocks) != 1 or len(blocks) != 3:
        raise ConfigError(f"blocks must be three counts, such as (2, 2, 2), not {blocks!r}")
    counts = [parse_count(count, "blocks") for count in blocks]
    axes = list(zip(shape, counts, strict=True))
    if any(count > cells for cells, count in axes):
        raise ConfigError(f"a grid of {shape} cells cannot be cut into {counts} blocks")
    if math.prod(shape) > MAX_CELLS * math.prod(counts):
        raise ConfigError(
            f"a block holds at most {MAX_CELLS} cells; cut the grid of {shape} cells into "
            "more blocks, or use a larger cell"
        )
    if math.prod(counts) > MAX_BLOCKS:
        raise ConfigError(f"a scene has at most {MAX_BLOCKS} blocks, not {counts}")
    return [[cells * cut // count for cut in range(count + 1)] for cells, count in axes]
