"""The rays of a camera through a scene. Tracing knows cameras only through these."""

import abc
import functools
import itertools
from typing import TypeAlias

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.native.compile import jit
from stoker.volume.photos.affine import AffineCamera
from stoker.volume.photos.cameras import Camera, pixel_centres, project, unprojection
from stoker.volume.photos.rational import RationalCamera

AnyCamera: TypeAlias = Camera | AffineCamera | RationalCamera

_CORNERS = np.array(list(itertools.product((False, True), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit])


class Sightlines(abc.ABC):
    """A ray for each pixel. `starts` has one point for each, or one for all."""

    def __init__(self, camera: AnyCamera, starts: Array) -> None:
        self.width, self.height = camera.width, camera.height
        self.starts = starts

    @property
    @abc.abstractmethod
    def directions(self) -> Array:
        """For each pixel, of any length."""

    @abc.abstractmethod
    def crossings(self, axis: int, planes: Array) -> tuple[Array, Array]:
        """For each plane across an axis, whether rays may cross it upwards, and downwards."""

    @abc.abstractmethod
    def extents(self, lowers: Array, uppers: Array) -> tuple[Array, Array]:
        """For each box, the first column and row that may see it, and those after the last."""


class PinholeLines(Sightlines):
    """Rays from one point, which kernels work out from `matrix`."""

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera, camera.centre)
        self.matrix = unprojection(camera)
        self._camera = camera

    @functools.cached_property
    def directions(self) -> Array:
        pixels = pixel_centres(self.width, self.height)
        directions: Array = pixels @ self.matrix[:, :2].T + self.matrix[:, 2]
        return directions

    def crossings(self, axis: int, planes: Array) -> tuple[Array, Array]:
        return planes > self.starts[axis], planes <= self.starts[axis]

    def extents(self, lowers: Array, uppers: Array) -> tuple[Array, Array]:
        corners = project(self._camera, np.where(_CORNERS, uppers[:, None], lowers[:, None]))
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
        size = self.width, self.height
        first = np.floor(np.where(valid, pixels, np.inf).min(axis=1).clip(0, size)).astype(int)
        last = np.ceil(np.where(valid, pixels, -np.inf).max(axis=1).clip(0, size)).astype(int)
        return first, last


class ListedLines(Sightlines):
    """Any rays, each from before the scene to behind it, which kernels read from a table."""

    def __init__(self, camera: AnyCamera, starts: Array, ends: Array) -> None:
        super().__init__(camera, np.ascontiguousarray(starts))
        self._ends = ends

    @functools.cached_property
    def directions(self) -> Array:
        return np.ascontiguousarray(self._ends - self.starts)

    def crossings(self, axis: int, planes: Array) -> tuple[Array, Array]:
        starts, ends = self.starts[..., axis], self._ends[..., axis]
        upwards = [((starts < plane) & (plane < ends)).any() for plane in planes]
        downwards = [((ends < plane) & (plane < starts)).any() for plane in planes]
        return np.array(upwards), np.array(downwards)

    def extents(self, lowers: Array, uppers: Array) -> tuple[Array, Array]:
        first = np.full((len(lowers), 2), (self.width, self.height))
        last = np.zeros_like(first)
        slack = 1e-6 * (uppers - lowers)  # For rays that run along a face.
        _widen_to_hits(self.starts, self.directions, lowers - slack, uppers + slack, first, last)
        return first, last


def require_camera(camera: object) -> None:
    if not isinstance(camera, AnyCamera):
        raise ConfigError(f"a Camera is needed here, not a {type(camera).__name__}")


def sightlines(camera: AnyCamera, lower: Array, upper: Array) -> Sightlines:
    """The camera's rays through a scene with these corners."""
    require_camera(camera)
    if isinstance(camera, Camera):
        return PinholeLines(camera)
    return ListedLines(camera, *camera._segments(lower, upper))


@jit
def _widen_to_hits(
    starts: Array, directions: Array, lowers: Array, uppers: Array, first: Array, last: Array
) -> None:
    for row in range(starts.shape[0]):
        for column in range(starts.shape[1]):
            for box in range(len(lowers)):
                near, far = 0.0, np.inf
                for axis in range(3):
                    slowness = 1 / directions[row, column, axis]
                    one = (lowers[box, axis] - starts[row, column, axis]) * slowness
                    other = (uppers[box, axis] - starts[row, column, axis]) * slowness
                    near, far = max(near, min(one, other)), min(far, max(one, other))
                if near < far:
                    first[box, 0], last[box, 1] = min(first[box, 0], column), row + 1
                    first[box, 1] = min(first[box, 1], row)
                    last[box, 0] = max(last[box, 0], column + 1)
