"""The order in which rays meet blocks, and the pixels that each block covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.model.blocks import Block
from stoker.volume.photos.sightlines import Sightlines

_DEEPEST = 200  # Slabs within slabs, well short of the recursion limit.

# Blocks that may hide each other in a cycle, so that each ray orders them for itself.
Group: TypeAlias = list[Block]


class Rect(NamedTuple):
    """A rectangle of pixels."""

    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclass
class _Slabs:
    """A node of a `Partition`: sets of blocks along an axis, with a plane between each two."""

    axis: int
    planes: Array
    members: list["_Slabs | Group"]


class Partition:
    """A tree of planes that separate the blocks, which gives their order from any camera."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self.lowers = np.array([block.lower for block in blocks])
        self.uppers = np.array([block.upper for block in blocks])
        # boxm2 prints six decimals, so neighbours in its files overlap a little.
        rounding = 1e-6 * (1 + max(max(block.shape) for block in blocks))
        self._slack = min(rounding, min(block.side for block in blocks) / 4)
        self._root = self._divide(np.arange(len(blocks)), 0)

    def near_to_far(self, lines: Sightlines) -> list[Group]:
        """Every block, such that no ray meets a later group before an earlier one."""
        groups: list[Group] = []
        pending = [self._root]
        while pending:
            node = pending.pop()
            if not isinstance(node, _Slabs):
                groups.append(node)
                continue
            upwards, downwards = lines.crossings(node.axis, node.planes)
            if (upwards & downwards).any():
                groups.append(_blocks_of(node))
            else:
                turns = np.cumsum([0, *np.where(downwards, -1, 1)])
                pending += (node.members[at] for at in np.argsort(-turns, kind="stable"))
        return groups

    def rects(self, lines: Sightlines) -> dict[Block, Rect]:
        """The pixels that may see each block, for the blocks that any may see."""
        first, last = lines.extents(self.lowers, self.uppers)
        return {
            block: Rect(*rect)
            for block, rect in zip(self._blocks, np.c_[first, last - first].tolist(), strict=True)
            if min(rect[2:]) > 0
        }

    def _divide(self, members: Array, depth: int) -> _Slabs | Group:
        for axis in range(3 if len(members) > 1 and depth < _DEEPEST else 0):
            ordered = members[np.argsort(self.lowers[members, axis], kind="stable")]
            starts = self.lowers[ordered, axis]
            reach = np.maximum.accumulate(self.uppers[ordered, axis])
            gaps = 1 + np.flatnonzero(starts[1:] >= reach[:-1] - self._slack)
            if len(gaps):
                slabs = [self._divide(slab, depth + 1) for slab in np.split(ordered, gaps)]
                return _Slabs(axis, starts[gaps], slabs)
        self._refuse_overlaps(members)
        return [self._blocks[member] for member in members]

    def _refuse_overlaps(self, members: Array) -> None:
        for at, member in enumerate(members[:-1]):
            others = members[at + 1 :]
            ends = np.minimum(self.uppers[others], self.uppers[member])
            shared = ends - np.maximum(self.lowers[others], self.lowers[member])
            for other in others[(shared > self._slack).all(axis=1)]:
                ids = self._blocks[member].id, self._blocks[other].id
                raise ConfigError("blocks {} and {} overlap".format(*ids))


def _blocks_of(node: _Slabs | Group) -> Group:
    if isinstance(node, _Slabs):
        return [block for member in node.members for block in _blocks_of(member)]
    return node


def midway_distances(block: Block, lines: Sightlines) -> Array:
    """For each pixel, how far along its ray the middle of its passage through `block` is."""
    directions = np.where(lines.directions == 0, 1e-30, lines.directions)
    planes = (np.array([block.lower, block.upper])[:, None, None] - lines.starts) / directions
    entry = planes.min(axis=0).max(axis=-1).clip(min=0)
    middles: Array = (entry + planes.max(axis=0).min(axis=-1)) / 2
    return middles
