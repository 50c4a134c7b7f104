"""The ground between the cameras and what they face, where sparse models have few points."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.sightlines import PinholeLines
from stoker.volume.photos.views import View, pinholes, shrunk

_FEWEST_POINTS = 20
_LOWEST_PERCENT = 1
# As sines: how far from level the cameras may be held and stand, and how far they must spread.
_LEVEL, _SPREAD = 0.04, 0.1
_LEAST_HEIGHT = 0.005  # Of the cameras, as a share of their distance from the points.

_CANVAS = 80  # The longer side of the pictures that a plane is fitted to.
_MOST_VIEWS, _NEIGHBOURS, _SAMPLES = 12, 2, 500
_STEEP = 0.04  # The sine by which a ray must fall, to be sure of meeting the ground.
_RISE, _TILT = 0.5, 0.03  # How far the first round looks: a share of the height, and a sine.
_MISMATCH = 0.25  # Colours that differ by more are simply different.
_INERTIA = 0.003  # The cost of going as far as that, which decides on a featureless ground.


class Ground(NamedTuple):
    """The plane of the points X for which `up`·X is `level`."""

    up: Array
    level: float

    def heights(self, points: Array) -> Array:
        heights: Array = points @ self.up - self.level
        return heights

    def beneath(self, points: Array) -> Array:
        feet: Array = points - self.heights(points)[:, None] * self.up
        return feet


def find_ground(cameras: Sequence[Camera], points: Array) -> Ground | None:
    """The level plane under the lowest points, if the photographer walked on one above it."""
    centres = np.array([camera.centre for camera in cameras])
    steps = centres - centres.mean(axis=0)
    if len(points) < _FEWEST_POINTS or not steps.any():
        return None
    steps /= np.sqrt(np.square(steps).sum(axis=1).mean())
    level_lines = np.vstack([steps, [camera.R[0] for camera in cameras]])
    spreads, axes = np.linalg.eigh(level_lines.T @ level_lines / len(level_lines))
    if spreads[0] > _LEVEL**2 or spreads[1] < _SPREAD**2:
        return None
    up = axes[:, 0] * -np.sign(sum(camera.R[1] @ axes[:, 0] for camera in cameras))
    ground = Ground(up, float(np.percentile(points @ up, _LOWEST_PERCENT)))
    distance = np.median(np.linalg.norm(points - centres.mean(axis=0), axis=1))
    return ground if ground.heights(centres).min() > _LEAST_HEIGHT * distance else None


def fitted(ground: Ground, views: Sequence[View]) -> Ground:
    """The plane nearby on which neighbouring photographs agree best.

    Seen edge-on, a small error in its height shifts everything on it a long way.
    """
    small = [shrunk(view, min(_CANVAS / max(view.image.shape[:2]), 1)) for view in views]
    centres = np.array([camera.centre for camera in pinholes(small)])
    pairs = [
        (small[one], small[other])
        for one in range(0, len(small), -(-len(small) // _MOST_VIEWS))
        for other in np.linalg.norm(centres - centres[one], axis=1).argsort()[1 : 1 + _NEIGHBOURS]
    ]
    middle, sideways = centres.mean(axis=0), np.linalg.svd(ground.up[None])[2][1:]
    steps = np.array(list(itertools.product(np.linspace(-1, 1, 7), *[np.linspace(-1, 1, 5)] * 2)))
    best = np.zeros(3)
    for reach in 1, 0.3:
        moves = best + reach * steps
        ups = ground.up + _TILT * moves[:, 1:] @ sideways
        ups /= np.linalg.norm(ups, axis=1, keepdims=True)
        levels = ups @ middle - ground.heights(middle) * (1 + _RISE * moves[:, 0])
        totals = np.zeros((2, len(moves)))
        for one, other in pairs:
            totals += _mismatches(one, other, ground.up, ups, levels)
        costs = (totals[0] + _MISMATCH) / (totals[1] + 1) + _INERTIA * np.square(moves).sum(axis=1)
        winner = costs.argmin()
        best = moves[winner]
    return Ground(ups[winner], float(levels[winner]))


def _mismatches(one: View, other: View, up: Array, ups: Array, levels: Array) -> Array:
    """For each plane, the summed differences where both photographs show it, and their number."""
    camera, second = pinholes([one, other])
    rays, pixels = PinholeLines(camera).directions, np.atleast_3d(one.image)
    falling = (rays @ up < -_STEEP * np.linalg.norm(rays, axis=-1)) & (pixels[..., 0] >= 0)
    every = 1 + falling.sum() // _SAMPLES
    rays, pixels = rays[falling][::every], pixels[falling][::every]
    ranges = (levels - ups @ camera.centre)[:, None] / (ups @ rays.T).clip(max=-1e-9)
    places = second.project(camera.centre + ranges[..., None] * rays)
    shown = ((places > 0) & (places < (second.width, second.height))).all(axis=-1) & (ranges > 0)
    columns, rows = np.where(shown[..., None], places, 0).astype(int).transpose(2, 0, 1)
    found = np.atleast_3d(other.image)[rows, columns]
    shown &= found[..., 0] >= 0
    differences = abs(found - pixels).mean(axis=-1).clip(max=_MISMATCH)
    return np.array([(shown * differences).sum(axis=1), shown.sum(axis=1)])
