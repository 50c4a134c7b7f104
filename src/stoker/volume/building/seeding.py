"""What is known of an outdoor scene before any pixel is looked at.

A few photographs fit many shapes. Most of the wrong ones hang in front of a camera or two.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from stoker.fields import Array
from stoker.volume.building.ground import Ground
from stoker.volume.model import octrees, refining
from stoker.volume.model.blocks import ArrayKind, Block, optical_depth
from stoker.volume.model.refining import Contents
from stoker.volume.photos.cameras import Camera, scaled

_WITNESSES = 3  # Space that fewer cameras see stays empty.
# So does space that is nearer to a camera than this share of the way to its nearest points.
_CLEAR_SHARE, _NEAREST_PERCENT = 0.85, 2
_CANVAS, _GAP = 100, 9  # In a picture of this width, gaps of so many pixels between points close.
_POINT_OPACITY = 0.2
_GROUND_OPACITY = 0.9


@dataclass(frozen=True)
class Seeds:
    """The cameras, a sparse model's points, and the ground if there is any."""

    cameras: Sequence[Camera]
    points: Array
    ground: Ground | None

    def sow(self, block: Block, contents: Contents, levels: int) -> tuple[Contents, int]:
        """A new block's contents. The ground is seen edge-on, so it gets all `levels` at once."""
        for _ in range(levels - 1 if self.ground else 0):
            _, centres, sides = _cells(block, contents)
            marked = (self._is_ground(centres, sides) / sides).astype(np.float32)
            contents, _ = refining.refine(block, contents | {ArrayKind.ALPHA: marked}, 0.5, levels)
        trees, centres, sides = _cells(block, contents)
        alpha = optical_depth(block.initial_opacity) * self._is_witnessed(centres) / block.side
        alpha[self._is_clear(centres, block.side)] = 0
        alpha[np.isin(trees, self._trees_of_points(block))] = (
            optical_depth(_POINT_OPACITY) / block.side
        )
        if self.ground:
            solid = self._is_ground(centres, sides) & (self.ground.heights(centres) < 0)
            alpha[solid] = optical_depth(_GROUND_OPACITY) / sides[solid]
        return contents | {ArrayKind.ALPHA: alpha.astype(np.float32)}, len(alpha)

    def covered(self, camera: Camera) -> Array:
        """The pixels that lie among points, and so are not background."""
        small = scaled(camera, _CANVAS / max(camera.width, camera.height))
        marks = np.zeros((small.height, small.width), np.uint8)
        columns, rows = small.project(self.points[_shows(small, self.points)]).astype(int).T
        marks[rows, columns] = 1
        closed = Image.fromarray(marks).filter(ImageFilter.MaxFilter(_GAP))
        inner = closed.filter(ImageFilter.MinFilter(_GAP + 2))  # Points lie on outlines too.
        return np.array(inner.resize((camera.width, camera.height), Image.Resampling.NEAREST), bool)

    @functools.cached_property
    def _clearances(self) -> list[tuple[Array, float]]:
        found = []
        for camera in self.cameras:
            if len(shown := self.points[_shows(camera, self.points)]):
                distances = np.linalg.norm(shown - camera.centre, axis=1)
                nearest = float(np.percentile(distances, _NEAREST_PERCENT))
                found.append((camera.centre, _CLEAR_SHARE * nearest))
        return found

    def _is_clear(self, centres: Array, side: float) -> Array:
        clear = np.zeros(len(centres), bool)
        for eye, reach in self._clearances:
            clear |= np.einsum("ij,ij->i", centres - eye, centres - eye) < max(reach - side, 0) ** 2
        return clear

    def _is_ground(self, centres: Array, sides: Array) -> Array:
        assert self.ground
        heights = self.ground.heights(centres) / sides
        return np.asarray((heights > -1.5) & (heights < abs(self.ground.up).sum() / 2))

    def _is_witnessed(self, centres: Array) -> Array:
        missing = np.full(len(centres), min(_WITNESSES, (len(self.cameras) + 1) // 2))
        for camera in self.cameras:
            open_cases = np.flatnonzero(missing)
            missing[open_cases] -= _shows(camera, centres[open_cases])
        witnessed: Array = missing == 0
        return witnessed

    def _trees_of_points(self, block: Block) -> Array:
        places = np.floor((self.points - block.lower) / block.side)
        inside = places[((places >= 0) & (places < block.shape)).all(axis=1)].astype(int)
        return np.asarray(np.ravel_multi_index(tuple(inside.T), block.shape))


def _shows(camera: Camera, points: Array) -> Array:
    pixels = camera.project(points)
    return np.asarray(((pixels > 0) & (pixels < (camera.width, camera.height))).all(axis=1))


def _cells(block: Block, contents: Contents) -> tuple[Array, Array, Array]:
    """Each cell's tree, centre and side."""
    tree, node, _ = octrees.nodes(contents[ArrayKind.TREES], len(contents[ArrayKind.ALPHA]))
    return tree, octrees.centres(block, tree, node), octrees.sides(block, node)
