"""Estimating the box that a set of photographs shows."""

from collections.abc import Sequence

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.volume.photos.cameras import Camera, project

_FEWEST_POINTS = 20
_STRAY_PERCENT = 2
_MARGIN = 0.1

_LEAST_SPREAD = 0.002  # About 2.5 degrees between the cameras' axes and their mean.
_REACH = 0.75  # From where the cameras look, as a share of their distance.
_SAMPLES = 64
_LEAST_SHARE = 2 / 3


def estimate_bounds(cameras: Sequence[Camera], points: Array) -> tuple[Array, Array]:
    """The box around a sparse model's points, or without any around what most cameras see."""
    if len(points) >= _FEWEST_POINTS:
        lower, upper = np.percentile(points, [_STRAY_PERCENT, 100 - _STRAY_PERCENT], axis=0)
        margin = _MARGIN * (upper - lower).max()
        return lower - margin, upper + margin

    middle = focus(cameras)
    if middle is not None:
        reach = _REACH * float(np.median([np.linalg.norm(c.centre - middle) for c in cameras]))
        # The second round samples only what the first has found.
        box = _commonly_seen(cameras, middle - reach, middle + reach)
        if box := box and _commonly_seen(cameras, *box):
            return box
    raise ConfigError(
        "the bounds cannot be estimated, since the cameras do not face one place and there are "
        "no 3D points; give the bounds"
    )


def focus(cameras: Sequence[Camera]) -> Array | None:
    """The point nearest to the cameras' axes, unless these are parallel or it lies behind them."""
    axes = np.array([camera.R[2] for camera in cameras])
    centres = np.array([camera.centre for camera in cameras])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    if np.linalg.eigvalsh(across.mean(axis=0))[0] < _LEAST_SPREAD:
        return None
    point = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, centres))
    return point if np.median(((point - centres) * axes).sum(axis=1)) > 0 else None


def _commonly_seen(
    cameras: Sequence[Camera], lower: Array, upper: Array
) -> tuple[Array, Array] | None:
    step = (upper - lower) / _SAMPLES
    places = np.ogrid[:_SAMPLES, :_SAMPLES, :_SAMPLES]
    sightings = np.zeros([_SAMPLES] * 3, int)
    for camera in cameras:
        # Projection is affine, so the first sample and one step along each axis give them all.
        first, *next_ones = project(camera, lower + step * (np.eye(4, 3, -1) + 0.5))
        moves = np.transpose(next_ones - first)
        x, y, z = (sum(map(np.multiply, moves[n], places), first[n]) for n in range(3))
        sightings += (x > 0) & (x < z * camera.width) & (y > 0) & (y < z * camera.height)
    seen = lower + step * (np.argwhere(sightings >= _LEAST_SHARE * len(cameras)) + 0.5)
    if not len(seen):
        return None
    return np.maximum(seen.min(axis=0) - step, lower), np.minimum(seen.max(axis=0) + step, upper)
