"""Pinhole cameras."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.units import parse_count
from stoker.volume.arguments import parse_array, parse_point, parse_points, parse_positive

MAX_PIXELS = 2**28


@dataclass(frozen=True, init=False, eq=False)
class Camera:
    """A pinhole camera, in which the point X appears at K(RX + t).

    Columns run right, rows down and z forward. The centre of the top left pixel is (0.5, 0.5).

    Args:
        K: The upper triangular 3x3 matrix of intrinsics, in pixels.
        R: The 3x3 rotation from the scene's axes to the camera's.
        t: The translation that follows it.
        width: The columns of its image.
        height: The rows of its image.
    """

    K: Array
    R: Array
    t: Array
    width: int
    height: int

    def __init__(self, K: ArrayLike, R: ArrayLike, t: ArrayLike, width: int, height: int) -> None:
        intrinsics, rotation = parse_array(K, (3, 3), "K"), parse_array(R, (3, 3), "R")
        below_diagonal = np.abs(np.tril(intrinsics, -1)).max() / max(intrinsics[2, 2], 1e-300)
        if below_diagonal > 1e-6 or not intrinsics.diagonal().all() or intrinsics[2, 2] < 0:
            raise ConfigError(
                "K must be upper triangular, with focal lengths and a positive last entry, "
                f"not {intrinsics.tolist()}"
            )
        if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2):
            raise ConfigError(f"R must be a rotation, not {rotation.tolist()}")
        object.__setattr__(self, "K", intrinsics)
        object.__setattr__(self, "R", rotation)
        object.__setattr__(self, "t", parse_point(t, "t"))
        for name, pixels in zip(("width", "height"), parse_size(width, height), strict=True):
            object.__setattr__(self, name, pixels)

    @classmethod
    def look_at(
        cls,
        eye: ArrayLike,
        target: ArrayLike,
        width: int,
        height: int,
        *,
        up: ArrayLike = (0, 0, 1),
        fov: float = 40,
    ) -> Self:
        """A camera that stands at one point and faces another.

        Args:
            eye: Where it stands.
            target: What it shows in the middle of its image.
            width: The columns of its image.
            height: The rows of its image.
            up: The direction that is upwards in its image.
            fov: The degrees that it sees from top to bottom.
        """
        centre = parse_point(eye, "eye")
        forward = parse_point(target, "target") - centre
        right = np.cross(forward, parse_point(up, "up"))
        if not right.any():
            raise ConfigError("target must differ from eye, in a direction other than up")
        if parse_positive(fov, "fov") >= 180:
            raise ConfigError(f"fov must be less than 180 degrees, not {fov}")
        axes = np.array([right, np.cross(forward, right), forward])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        middle = parse_count(width, "width") / 2, parse_count(height, "height") / 2
        focal = middle[1] / math.tan(math.radians(fov) / 2)
        intrinsics = np.array([[focal, 0, middle[0]], [0, focal, middle[1]], [0, 0, 1]])
        return cls(intrinsics, axes, -axes @ centre, width, height)

    @property
    def centre(self) -> Array:
        """Where the camera stands."""
        return np.linalg.solve(self.R, -self.t)

    def project(self, points: ArrayLike) -> Array:
        """The column and the row at which each point appears; NaN if it is behind the camera.

        Args:
            points: (..., 3), in the scene's coordinates.
        """
        pixels = project(self, parse_points(points))
        return pixels[..., :2] / np.where(pixels[..., 2:] > 0, pixels[..., 2:], np.nan)

    def resized(self, width: int, height: int) -> Self:
        """The same view on another grid of pixels.

        Args:
            width: The new number of columns.
            height: The new number of rows.
        """
        stretch = np.diag([width / self.width, height / self.height, 1])
        return type(self)(stretch @ self.K, self.R, self.t, width, height)


def parse_size(width: int, height: int) -> tuple[int, int]:
    width, height = parse_count(width, "width"), parse_count(height, "height")
    if width * height > MAX_PIXELS:
        raise ConfigError(f"an image has at most {MAX_PIXELS} pixels, not {width}x{height}")
    return width, height


def pixel_centres(width: int, height: int) -> Array:
    """An image of each pixel's column and row."""
    return np.dstack(np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5))


def scaled_size(width: int, height: int, scale: float) -> tuple[int, int]:
    sides = np.rint(parse_positive(scale, "scale") * np.array([width, height]))
    return parse_size(*map(int, sides.clip(1, MAX_PIXELS + 1)))


def scaled(camera: Camera, scale: float) -> Camera:
    return camera.resized(*scaled_size(camera.width, camera.height, scale))


def project(camera: Camera, points: Array) -> Array:
    """Homogeneous pixels (x·z, y·z, z), with z the distance in front of the camera."""
    pixels: Array = (points @ camera.R.T + camera.t) @ (camera.K / camera.K[2, 2]).T
    return pixels


def unprojection(camera: Camera) -> Array:
    """The matrix that takes a pixel (x, y, 1) to the direction of its ray."""
    return np.linalg.inv(camera.K / camera.K[2, 2] @ camera.R)
