"""Takes boxes and key points along all that happens to one field of images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stoker.fields import VARIES, Array
from stoker.native.records import address
from stoker.transforms.images.geometry import GeometryKind
from stoker.transforms.images.resample_pass import ResamplePass
from stoker.transforms.targets.motions import Motion, Points
from stoker.transforms.targets.scene import Scene

# Less than this is left of a box only through rounding.
_THINNEST = 1e-6
# The columns of an XYXY box that give its four corners.
_CORNERS = [0, 1, 2, 1, 0, 3, 2, 3]


class Leg(NamedTuple):
    """One transform of the images."""

    motions: Sequence[Motion]
    size: tuple[int, ...]  # The height and width before it. They may be VARIES.
    followers: frozenset[str]  # The fields of boxes and key points in its key.


@dataclass(eq=False)
class ImageTrack:
    """The transforms of one field of images, in order."""

    legs: list[Leg] = field(default_factory=list)
    # For each field of boxes that decides on crops: chooses those of some samples.
    croppers: list[Callable[[Scene, Array, Array], None]] = field(default_factory=list)

    def move_key_points(
        self, name: str, xy: Array, samples: Array, keys: Array, scene: Scene
    ) -> Array:
        points = self._start(keys, scene)._replace(xy=xy, samples=samples, are_key_points=True)
        for motion, size, follows in self._motions(name, scene):
            points = _step(motion, points, size, follows)
        return points.xy

    def move_boxes(
        self, name: str, boxes: Array, samples: Array, keys: Array, scene: Scene
    ) -> tuple[Array, Array]:
        """What remains of XYXY `boxes`, and their indices."""
        points, indices = self._start(keys, scene), np.arange(len(boxes))
        for motion, size, follows in self._motions(name, scene):
            corners = boxes[:, _CORNERS].reshape(-1, 2)
            points = points._replace(xy=corners, samples=samples[indices].repeat(4))
            points = _step(motion, points, size, follows)
            if follows:
                moved = points.xy.reshape(-1, 4, 2)
                boxes = np.hstack([moved.min(axis=1), moved.max(axis=1)])
                boxes = boxes.clip(0, points.sizes[samples[indices]][:, [1, 0, 1, 0]])
                remains = has_area(boxes)
                boxes, indices = boxes[remains], indices[remains]
        return boxes, indices

    def _start(self, keys: Array, scene: Scene) -> Points:
        sizes = np.ones((len(keys), 2), np.int64)
        return Points(np.empty((0, 2)), np.empty(0, np.int64), sizes, keys, scene.crops[self])

    def _motions(
        self, name: str, scene: Scene
    ) -> Iterator[tuple[Motion, Array | tuple[int, ...] | None, bool]]:
        """Each motion, the sizes before it unless those before it tell them, and whether the field
        follows it."""
        size, is_known = None, False
        for number, leg in enumerate(self.legs):
            fixed = size if VARIES in leg.size else leg.size
            size = scene.sizes.get(Watcher(self, number), fixed)
            is_known |= size is not None
            for motion in leg.motions if is_known else ():
                yield motion, size, name in leg.followers
                size = None


class Watcher(NamedTuple):
    """Notes the sizes of images as they are decoded, before leg `leg` of their track."""

    track: ImageTrack
    leg: int

    def note(self, scene: Scene, keys: Array, samples: Array, sizes: Array) -> None:
        if self not in scene.sizes:
            scene.sizes[self] = np.ones((len(keys), 2), np.int64)
        if (scene.sizes[self][samples] != sizes).any():
            scene.sizes[self][samples] = sizes
            for choose in self.track.croppers:
                choose(scene, keys, samples)

    def with_crops(self, work: ResamplePass, scene: Scene, keys: Array) -> ResamplePass:
        """The pass for one run of samples, whose crops it finds once their sizes are noted."""
        given = GeometryKind.GIVEN_CROP
        if all(op.kind != given for op in work.ops):
            return work
        crops = scene.crops[self.track]
        ops = [
            op._replace(low=address(crops.of(op.salt, keys)), high=len(keys))
            if op.kind == given
            else op
            for op in work.ops
        ]
        return replace(work, ops=tuple(ops))


def has_area(boxes: Array) -> Array:
    remains: Array = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) > _THINNEST
    return remains


def _step(
    motion: Motion, points: Points, size: Array | tuple[int, ...] | None, follows: bool
) -> Points:
    if size is not None:
        points = points._replace(sizes=np.full((len(points.keys), 2), size, np.int64))
    if follows:
        return motion.move(points)
    alone = points._replace(xy=points.xy[:0], samples=points.samples[:0])
    return points._replace(sizes=motion.move(alone).sizes)
