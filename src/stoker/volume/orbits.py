"""Where to show a scene from: a camera, and an axis to turn it about."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.volume.arguments import parse_point
from stoker.volume.photos.bounds import focus
from stoker.volume.photos.cameras import Camera
from stoker.volume.scene import Scene

_METADATA_NAME = "orbit"
# Cameras that stray from a line by less than this share of its length define no plane.
_STRAIGHT = 0.05


@dataclass(frozen=True)
class Orbit:
    """A camera's circle around a scene: its first position, and the pivot and axis of the turn."""

    camera: Camera
    pivot: Array
    axis: Array

    @classmethod
    def through(cls, cameras: Sequence[Camera], scene: Scene) -> Self:
        """The orbit that starts at the first camera, in the plane in which they all stand."""
        centres = np.array([camera.centre for camera in cameras])
        spreads, directions = np.linalg.eigh(np.cov(centres.T, bias=True).reshape(3, 3))
        in_a_plane = spreads[1] > _STRAIGHT**2 * spreads[2]
        pivot = focus(cameras)
        return cls(
            cameras[0],
            (scene.lower + scene.upper) / 2 if pivot is None else pivot,
            directions[:, 0] if in_a_plane else -cameras[0].R[1],
        )

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """The orbit noted in the scene, or else one that shows all of it with z upwards."""
        if _METADATA_NAME not in scene.metadata:
            pivot, size = (scene.lower + scene.upper) / 2, math.dist(scene.lower, scene.upper)
            camera = Camera.look_at(pivot + size * np.array([1, -1, 0.6]), pivot, 640, 480)
            return cls(camera, pivot, np.array([0.0, 0, 1]))
        try:
            camera, pivot, axis = json.loads(scene.metadata[_METADATA_NAME])
            return cls(Camera(*camera), parse_point(pivot, "pivot"), parse_point(axis, "axis"))
        except (TypeError, ValueError) as cause:
            raise DataError(f"the orbit in the scene's <metadata> is damaged: {cause}") from cause

    def note_in(self, scene: Scene) -> None:
        c = self.camera
        parts = [[c.K, c.R, c.t, c.width, c.height], self.pivot, self.axis]
        scene.metadata[_METADATA_NAME] = json.dumps(parts, default=np.ndarray.tolist)

    def cameras(self, frames: int) -> list[Camera]:
        """One full turn."""
        return [self._turned(2 * math.pi * frame / frames) for frame in range(frames)]

    def _turned(self, angle: float) -> Camera:
        cross = np.cross(np.eye(3), self.axis / np.linalg.norm(self.axis))
        turn = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
        camera = self.camera
        rotation, centre = camera.R @ turn.T, self.pivot + turn @ (camera.centre - self.pivot)
        return Camera(camera.K, rotation, -rotation @ centre, camera.width, camera.height)
