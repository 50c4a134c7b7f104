"""The order in which rays meet blocks, and the pixels that each block covers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.model.blocks import Block
from stoker.volume.photos.cameras import Camera, project, unprojection

_CORNERS = np.array(list(itertools.product((False, True), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit])
_DEEPEST = 200  # Slabs within slabs, well short of the recursion limit.

# Blocks that no plane separates. They may hide each other in a cycle, so each ray orders them.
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

    def near_to_far(self, eye: Array) -> list[Group]:
        """Every block, such that no ray from `eye` meets a later group before an earlier one."""
        groups: list[Group] = []
        pending = [self._root]
        while pending:
            node = pending.pop()
            if isinstance(node, _Slabs):
                home = int(np.searchsorted(node.planes, eye[node.axis], side="right"))
                places = sorted(range(len(node.members)), key=lambda at: -abs(at - home))
                pending += (node.members[at] for at in places)
            else:
                groups.append(node)
        return groups

    def rects(self, camera: Camera) -> dict[Block, Rect]:
        """The pixels that may see each block, for the blocks that any may see."""
        corners = project(camera, np.where(_CORNERS, self.uppers[:, None], self.lowers[:, None]))
        # Only what is in front of the camera projects, so edges are cut just short of it.
        near = 1e-9 * np.ptp(corners[..., 2], axis=1)[:, None]
        start, end = corners[:, _EDGES[:, 0]], corners[:, _EDGES[:, 1]]
        with np.errstate(divide="ignore", invalid="ignore"):
            along = (near - start[..., 2]) / (end[..., 2] - start[..., 2])
            cuts = start + along[..., None] * (end - start)
            pixels = np.hstack(
                [corners[..., :2] / corners[..., 2:], cuts[..., :2] / near[..., None]]
            )
        valid = np.hstack([corners[..., 2] >= near, (along >= 0) & (along <= 1)])[..., None]
        size = camera.width, camera.height
        first = np.floor(np.where(valid, pixels, np.inf).min(axis=1).clip(0, size)).astype(int)
        last = np.ceil(np.where(valid, pixels, -np.inf).max(axis=1).clip(0, size)).astype(int)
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


def midway_distances(block: Block, camera: Camera) -> Array:
    """For each pixel, how far along its ray the middle of its passage through `block` is."""
    rows, columns = np.indices((camera.height, camera.width)) + 0.5
    directions = np.dstack([columns, rows, np.ones_like(rows)]) @ unprojection(camera).T
    directions[directions == 0] = 1e-30
    planes = (np.array([block.lower, block.upper]) - camera.centre)[:, None, None] / directions
    entry = planes.min(axis=0).max(axis=-1).clip(min=0)
    middles: Array = (entry + planes.max(axis=0).min(axis=-1)) / 2
    return middles
