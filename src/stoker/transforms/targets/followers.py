"""Works out what becomes of one field of boxes or key points."""

import abc
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import Array
from stoker.transforms.targets.lists import ListLayout, locate
from stoker.transforms.targets.scene import Lists, Remaining, Scene
from stoker.transforms.targets.track import ImageTrack, has_area

Faults: TypeAlias = dict[int, StokerError]

# Each format's four numbers, as rows, in terms of left, top, right and bottom.
_FROM_XYXY = {
    name: np.kron(np.array(pair, np.float64), np.eye(2))
    for name, pair in {
        "XYXY": [[1, 0], [0, 1]],
        "XYWH": [[1, 0], [-1, 1]],
        "CXCYWH": [[0.5, 0.5], [-1, 1]],
    }.items()
}
_TO_XYXY = {name: np.linalg.inv(matrix) for name, matrix in _FROM_XYXY.items()}


def to_xyxy(boxes: Array, format: str) -> Array:
    converted: Array = boxes.astype(np.float64) @ _TO_XYXY[format].T
    return converted


@dataclass(eq=False)
class Follower(abc.ABC):
    """A field of coordinates on the images of `track`."""

    name: str
    layout: ListLayout
    track: ImageTrack
    # The name under which a scene has the number of rows in each list, if padding follows them.
    count_name: str

    def remaining(self, scene: Scene, keys: Array, faults: Faults) -> Remaining:
        """Whichever stage asks first has it worked out, and gets the faults."""
        if self.name not in scene.remaining:
            with np.errstate(all="ignore"):
                scene.remaining[self.name] = self._follow(scene, keys, faults)
        return scene.remaining[self.name]

    @abc.abstractmethod
    def _follow(self, scene: Scene, keys: Array, faults: Faults) -> Remaining: ...

    def _counted(self, scene: Scene, faults: Faults) -> tuple[Array, Array, Array, Array]:
        """The rows that are no padding, as floats, then the last three members of `Remaining`."""
        rows, given, _ = scene.taken[self.name]
        owners, places = locate(given)
        if counts := scene.taken.get(self.count_name):
            for index in np.flatnonzero((counts.rows < 0) | (counts.rows > given)).tolist():
                cause = f"{self.name!r} has {given[index]} rows, but {self.count_name!r} is"
                self._fail(faults, index, DataError(f"{cause} {counts.rows[index]}"))
            given = counts.rows.astype(np.int64).clip(0, given)
        is_real = places < given[owners]
        return rows[is_real].astype(np.float64), owners[is_real], places[is_real], given

    def _stored(self, values: Array, owners: Array, faults: Faults) -> Array:
        """`values` in the field's own type."""
        dtype = self.layout.row.dtype
        if dtype.kind not in "iu":
            return values.astype(dtype)
        values = np.rint(values)
        stored = values.astype(dtype)
        for index in np.unique(np.nonzero(stored != values)[0]).tolist():
            cause = f"{self.name!r} becomes {values[index].tolist()}, which {dtype} cannot hold"
            self._fail(faults, owners[index], ConfigError(f"{cause}; convert it to floats first"))
        return stored

    def _fail(self, faults: Faults, owner: int, error: StokerError) -> None:
        faults.setdefault(int(owner) // self.layout.frames, error)


class KeyPointFollower(Follower):
    """Key points keep their places, also outside the image. NaN stays NaN."""

    def _follow(self, scene: Scene, keys: Array, faults: Faults) -> Remaining:
        rows, owners, places, given = self._counted(scene, faults)
        xy = rows.reshape(-1, 2)
        samples = owners.repeat(math.prod(rows.shape[1:-1])) // self.layout.frames
        known = np.isfinite(xy).all(axis=1)
        xy[known] = self.track.move_key_points(self.name, xy[known], samples[known], keys, scene)
        lists = Lists(self._stored(rows, owners, faults), given, scene.taken[self.name].width)
        return Remaining(lists, owners, places, given)


@dataclass(eq=False)
class BoxFollower(Follower):
    """Boxes are clipped after each motion, and dropped once they have no area."""

    format: str

    def choose_crops(self, track: ImageTrack, scene: Scene, keys: Array, samples: Array) -> None:
        """Take the boxes of some samples along `track`, which may be that of a mask."""
        if self.name in scene.taken:
            with np.errstate(all="ignore"):
                rows, owners, _, _ = self._counted(scene, {})
                picks = np.isin(owners // self.layout.frames, samples)
                self._move(track, rows[picks], owners[picks], keys, scene, {})

    def _move(
        self,
        track: ImageTrack,
        rows: Array,
        owners: Array,
        keys: Array,
        scene: Scene,
        faults: Faults,
    ) -> tuple[Array, Array]:
        """The XYXY boxes that remain of `rows`, and their indices."""
        boxes = to_xyxy(rows, self.format)
        # Rows of -1 or NaN are common as padding.
        is_padding = np.isnan(rows).all(axis=1) | (rows == -1).all(axis=1)
        is_sound = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1) & np.isfinite(boxes).all(axis=1)
        for index in np.flatnonzero(~(is_sound | is_padding)).tolist():
            cause = f"{rows[index].tolist()} in {self.name!r} is no box of format {self.format!r}"
            if self.format == "XYXY" and (rows[index, 2:] >= 0).all():
                cause += "; for a width and a height, as in COCO, give BoundingBoxes 'XYWH'"
            self._fail(faults, owners[index], DataError(cause))
        picks = np.flatnonzero(is_sound & has_area(boxes))
        samples = owners[picks] // self.layout.frames
        boxes, moved = track.move_boxes(self.name, boxes[picks], samples, keys, scene)
        return boxes, picks[moved]

    def _follow(self, scene: Scene, keys: Array, faults: Faults) -> Remaining:
        rows, owners, places, given = self._counted(scene, faults)
        boxes, picks = self._move(self.track, rows, owners, keys, scene, faults)
        if self.layout.row.dtype.kind in "iu":
            boxes = np.rint(boxes)  # Rounding a width instead could leave the image.
        rows = self._stored(boxes @ _FROM_XYXY[self.format].T, owners[picks], faults)
        remains = has_area(to_xyxy(rows, self.format))
        picks = picks[remains]
        lengths = np.bincount(owners[picks], minlength=len(given))
        lists = Lists(rows[remains], lengths, scene.taken[self.name].width)
        return Remaining(lists, owners[picks], places[picks], given)
