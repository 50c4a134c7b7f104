"""A new scene for some photographs, and the plan that fills it."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from stoker.fields import Array
from stoker.volume.building import plans
from stoker.volume.building.ground import Ground, find_ground, fitted
from stoker.volume.building.seeding import Seeds
from stoker.volume.building.sweeps import ReconstructionPlan
from stoker.volume.orbits import Orbit
from stoker.volume.photos.bounds import estimate_bounds
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.views import View, pinholes
from stoker.volume.scene import Scene, grid_shape

_SURROUNDINGS = 0.15  # How far outdoor bounds reach beyond the subject, as a share of its size.


def start(
    views: Sequence[View],
    cameras: Sequence[Camera],
    points: Array,
    *,
    background: str,
    bounds: Sequence[float] | None = None,
    cell: float | None = None,
    refinements: int | None = None,
    sweeps: int | None = None,
    blocks: Sequence[int] | None = None,
    devices: int = 1,
    memory: int = 10**9,
) -> tuple[Scene, ReconstructionPlan]:
    """`cameras` are all that there are, also those of photographs that are held out."""
    lower, upper = np.reshape(bounds or estimate_bounds(cameras, points), (2, 3))
    pixel, seeds = plans.pixel_width(pinholes(views), lower, upper), None
    if background == "learned":
        ground = find_ground(cameras, points)
        ground = ground and fitted(ground, views)
        if len(points) and not bounds:
            lower, upper = _widened(lower, upper, cameras, ground)
        inside = points[((points > lower) & (points < upper)).all(axis=1)]
        seeds = Seeds(pinholes(views), inside, ground)
    plan = plans.plan(
        views,
        lower,
        upper,
        pixel=pixel,
        grain=plans.OUTDOORS if seeds else plans.OBJECTS,
        cell=cell,
        refinements=refinements,
        sweeps=sweeps,
    )
    cuts = blocks or plans.choose_blocks(grid_shape(lower, upper, plan.cell), devices, memory)
    scene = Scene.create(lower, upper, plan.cell, cuts, colour=views[0].colour)
    if seeds:  # Outdoors, the first photograph is apt to be at the edge of what the others show.
        middle = np.mean([camera.centre for camera in cameras], axis=0)
        cameras = sorted(cameras, key=lambda camera: math.dist(camera.centre, middle))
    Orbit.through(cameras, scene).note_in(scene)
    return scene, dataclasses.replace(plan, seeds=seeds)


def _widened(
    lower: Array, upper: Array, cameras: Sequence[Camera], ground: Ground | None
) -> tuple[Array, Array]:
    """With what shifts too much between views to be background: the neighbours, and the ground."""
    margin = _SURROUNDINGS * (upper - lower).max()
    corners = [lower - margin, upper + margin]
    if ground:
        margins = margin * (1 - abs(ground.up))
        feet = ground.beneath(np.array([camera.centre for camera in cameras]))
        corners = [lower - margins, upper + margins, *feet]
    return np.min(corners, axis=0), np.max(corners, axis=0)
