"""Rational polynomial cameras (RPCs), which come with satellites' images."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.arguments import parse_array, parse_point, parse_points
from stoker.volume.photos import geodesy
from stoker.volume.photos.cameras import parse_size

# RPC00B's terms, in longitude (L), latitude (P) and height (H).
_TERMS = "1 L P H LP LH PH LL PP HH PLH LLL LPP LHH LLP PPP PHH LLH PPH HHH"
_POWERS = np.array([[term.count(letter) for letter in "LPH"] for term in _TERMS.split()])
_GROUND, _IMAGE = ("LONG", "LAT", "HEIGHT"), ("SAMP", "LINE")

_NODES = 65  # Along each side of the image. Rays between them are interpolated.
_NEWTON_STEPS = 20
_TOLERANCE = 1e-6  # In metres.


class RationalCamera:
    """A satellite's camera, from its RPC00B polynomials.

    Rays, and depth, start at the scene's top, and run straight to its bottom.

    Args:
        rpc: A dict with GDAL's names, in either case: `LINE_OFF`, `LAT_SCALE`, `SAMP_NUM_COEFF` and
            so on.
        width: The columns of its image.
        height: The rows of its image.
        origin: A longitude, a latitude and a height above the WGS 84 ellipsoid. The scene is in
            metres east, north and up from there.
    """

    def __init__(self, rpc: Mapping[str, Any], width: int, height: int, origin: ArrayLike) -> None:
        if not isinstance(rpc, Mapping):
            raise ConfigError(f"rpc must be a dict with GDAL's names, not a {type(rpc).__name__}")
        rpc = {str(name).upper(): value for name, value in rpc.items()}
        self.width, self.height = parse_size(width, height)
        self.origin = parse_point(origin, "origin")
        if abs(self.origin[1]) > 90:
            raise ConfigError(f"origin must be a longitude, latitude and height, not {origin!r}")
        self._ground_offset, self._ground_scale, offset, self._image_scale = (
            np.concatenate([_entry(rpc, f"{name}_{part}", 1) for name in names])
            for names in (_GROUND, _IMAGE)
            for part in ("OFF", "SCALE")
        )
        self._image_offset = offset + 0.5  # An RPC's first pixel has its centre at 0.
        self._above, self._below = (
            np.column_stack([_entry(rpc, f"{name}_{part}_COEFF", len(_POWERS)) for name in _IMAGE])
            for part in ("NUM", "DEN")
        )
        if not (self._ground_scale.all() and self._image_scale.all() and self._below[0].all()):
            raise ConfigError("the scales in rpc, and its denominators' first terms, must not be 0")

    def project(self, points: ArrayLike) -> Array:
        """The column and the row at which each point appears.

        Args:
            points: (..., 3), in metres east, north and up from `origin`.
        """
        offsets = geodesy.to_places(parse_points(points), self.origin) - self._ground_offset
        offsets[..., 0] -= 360 * np.rint(offsets[..., 0] / 360)
        terms = ((offsets / self._ground_scale)[..., None, :] ** _POWERS).prod(axis=-1)
        ratios = (terms @ self._above) / (terms @ self._below)
        pixels: Array = ratios * self._image_scale + self._image_offset
        return pixels

    def resized(self, width: int, height: int) -> Self:
        """The same view on another grid of pixels.

        Args:
            width: The new number of columns.
            height: The new number of rows.
        """
        other = copy.copy(self)
        other.width, other.height = parse_size(width, height)
        stretch = np.array([width / self.width, height / self.height])
        other._image_offset = self._image_offset * stretch
        other._image_scale = self._image_scale * stretch
        return other

    def _segments(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Where each pixel's ray is level with the box's top, and where with its bottom."""
        (columns, across), (rows, down) = _nodes(self.width), _nodes(self.height)
        pixels = np.dstack(np.meshgrid(columns, rows))
        top, bottom = (
            np.moveaxis(down @ np.moveaxis(self._located(pixels, z), -1, 0) @ across.T, 0, -1)
            for z in (upper[2], lower[2])
        )
        return top, bottom

    def _located(self, pixels: Array, z: float) -> Array:
        """The points at the level `z` that appear at these pixels, by Newton's method."""
        points = np.empty((*pixels.shape[:-1], 3))
        points[:] = *geodesy.to_local(self._ground_offset, self.origin)[:2], z
        for _ in range(_NEWTON_STEPS):
            with np.errstate(all="ignore"):
                here, east, north = (self.project(points + move) for move in np.eye(3, k=-1))
                slopes = np.stack([east - here, north - here], axis=-1)
                if not (abs(np.linalg.det(slopes)) > 0).all():
                    break
            steps = np.linalg.solve(slopes, (pixels - here)[..., None])[..., 0]
            points[..., :2] += steps
            if abs(steps).max() < _TOLERANCE:
                return points
        raise ConfigError(
            f"the rational camera has no rays {z:g} m above its origin {self.origin.tolist()}; "
            "check the coefficients, and that the origin is a longitude, a latitude and a height"
        )


def _entry(rpc: Mapping[str, Any], name: str, count: int) -> Array:
    if name not in rpc:
        raise ConfigError(f"rpc lacks {name}")
    value = rpc[name]
    if isinstance(value, str):  # A single number may be followed by its unit.
        value = value.replace(",", " ").split()[: 1 if count == 1 else None]
    return parse_array(value, (count,), name)


def _nodes(pixels: int) -> tuple[Array, Array]:
    """Places along one side of the image, and the weight of each for each pixel."""
    centres = np.arange(pixels) + 0.5
    nodes = np.linspace(0.5, pixels - 0.5, min(pixels, _NODES))
    return nodes, np.column_stack([np.interp(centres, nodes, one) for one in np.eye(len(nodes))])
