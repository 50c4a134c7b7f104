"""Affine cameras, whose rays are parallel."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.arguments import parse_array, parse_points
from stoker.volume.photos.cameras import parse_size, pixel_centres


@dataclass(frozen=True, init=False, eq=False)
class AffineCamera:
    """A camera with parallel rays, in which the point X appears at P(X, 1).

    As with `Camera`, columns run right, rows down and the rays forward, so a map with north up
    looks down. Rays, and depth, start at the scene's nearest corner.

    Args:
        P: A 2x4 matrix, or 3x4 with a last row of (0, 0, 0, 1).
        width: The columns of its image.
        height: The rows of its image.
    """

    P: Array
    width: int
    height: int

    def __init__(self, P: ArrayLike, width: int, height: int) -> None:
        if np.size(np.array(P, object)) == 12:
            full = parse_array(P, (3, 4), "P")
            if full[2, :3].any() or not full[2, 3]:
                raise ConfigError(f"the last row of P must be (0, 0, 0, 1), not {full[2].tolist()}")
            P = full[:2] / full[2, 3]
        matrix = parse_array(P, (2, 4), "P")
        if np.linalg.matrix_rank(matrix[:, :3]) < 2:
            raise ConfigError(f"P must have two independent rows, not {matrix.tolist()}")
        object.__setattr__(self, "P", matrix)
        for name, pixels in zip(("width", "height"), parse_size(width, height), strict=True):
            object.__setattr__(self, name, pixels)

    def project(self, points: ArrayLike) -> Array:
        """The column and the row at which each point appears.

        Args:
            points: (..., 3), in the scene's coordinates.
        """
        pixels: Array = parse_points(points) @ self.P[:, :3].T + self.P[:, 3]
        return pixels

    def resized(self, width: int, height: int) -> Self:
        """The same view on another grid of pixels.

        Args:
            width: The new number of columns.
            height: The new number of rows.
        """
        stretch = np.diag([width / self.width, height / self.height])
        return type(self)(stretch @ self.P, width, height)

    def _segments(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Where each pixel's ray passes the box's nearest corner, and where its farthest."""
        forward = np.cross(*self.P[:, :3])
        forward /= np.linalg.norm(forward)
        depths = np.array(list(itertools.product(*zip(lower, upper, strict=True)))) @ forward
        pixels = pixel_centres(self.width, self.height) - self.P[:, 3]
        across = pixels @ np.linalg.pinv(self.P[:, :3]).T
        return across + depths.min() * forward, across + depths.max() * forward
