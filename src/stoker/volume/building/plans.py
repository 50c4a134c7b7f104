"""The settings of a reconstruction that a user leaves open."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.units import parse_count
from stoker.volume.arguments import parse_positive
from stoker.volume.building.sweeps import ReconstructionPlan
from stoker.volume.model.blocks import MAX_BLOCKS, MAX_LEVELS, WORKING_BYTES_PER_CELL
from stoker.volume.photos.cameras import Camera
from stoker.volume.photos.pixels import is_masked
from stoker.volume.photos.sightlines import PinholeLines
from stoker.volume.photos.views import View, borders, pinholes
from stoker.volume.scene import Scene, grid_shape

_GROWTH = 4  # The factor by which refinement is expected to multiply a block's cells.
_BLOCKS_PER_DEVICE = 4
_SWEEPS = 2
_UPDATES = 24  # A level gets more sweeps if it would have fewer updates than this.

_BACKDROP_TOLERANCE = 0.15
_BACKDROP_SHARE = 0.8


class Grain(NamedTuple):
    """How many pixels wide the starting cells and the leaves are, and the most starting cells."""

    cell: float
    leaf: float
    most_cells: int


OBJECTS = Grain(3.5, 1, 2_000_000)
# The ground is nearer than the subject, so it needs finer leaves, and a great many of them.
OUTDOORS = Grain(2.5, 0.7, 500_000)


def plan(
    views: Sequence[View],
    lower: Array,
    upper: Array,
    *,
    pixel: float | None = None,
    grain: Grain = OBJECTS,
    cell: float | None = None,
    refinements: int | None = None,
    sweeps: int | None = None,
) -> ReconstructionPlan:
    """Choose the settings that are not given. By default, leaves end about as wide as a pixel."""
    pixel = pixel or pixel_width(pinholes(views), lower, upper)
    if cell is None:
        cell = max(grain.cell * pixel, math.cbrt((upper - lower).prod() / grain.most_cells))
    cell = parse_positive(cell, "cell")
    if refinements is None:
        refinements = min(max(round(math.log2(cell / pixel / grain.leaf)), 0), MAX_LEVELS - 1)
    if parse_count(refinements, "refinements", 0) >= MAX_LEVELS:
        raise ConfigError(f"refinements must be at most {MAX_LEVELS - 1}, not {refinements}")
    if sweeps is None:
        sweeps = _SWEEPS if len(views) * _SWEEPS >= _UPDATES else _SWEEPS + 1
    return ReconstructionPlan(views, cell, pixel, refinements, parse_count(sweeps, "sweeps"))


def plan_more(
    views: Sequence[View], scene: Scene, *, refinements: int | None, sweeps: int | None
) -> ReconstructionPlan:
    """For adding photographs to a scene. By default, its finest leaves stay the finest."""
    cell = min(block.side for block in scene.blocks)
    if refinements is None:
        finest = min(scene.leaves(block).side.min() for block in scene.blocks)
        refinements = round(math.log2(cell / finest))
    fresh = plan(views, scene.lower, scene.upper, cell=cell, refinements=refinements, sweeps=sweeps)
    return dataclasses.replace(fresh, is_resumed=True)


def require_in_sight(scene: Scene, cameras: Sequence[Camera]) -> None:
    """Photographs that all miss a scene would teach it nothing, and spoil its background."""
    if not any(scene._partition.rects(PinholeLines(camera)) for camera in cameras):
        raise ConfigError(
            f"no photograph shows the scene, which reaches from {scene.lower.tolist()} to "
            f"{scene.upper.tolist()}; its bounds and the cameras need the same coordinates"
        )


def choose_blocks(shape: Sequence[int], devices: int, memory: int) -> list[int]:
    """The fewest blocks that keep all devices busy, with room on each for several."""
    nbytes = math.prod(shape) * _GROWTH * WORKING_BYTES_PER_CELL
    wanted = _BLOCKS_PER_DEVICE * devices if devices > 1 else 1
    if nbytes > memory:
        wanted = max(wanted, _BLOCKS_PER_DEVICE * nbytes // memory)
    counts = [1, 1, 1]
    while math.prod(counts) < min(wanted, math.prod(shape), MAX_BLOCKS // 2):
        counts[int(np.argmax(np.divide(shape, counts)))] += 1
    return counts


def guess_background(views: Sequence[View]) -> str:
    """Black or white, if nearly all of the photographs' borders are. Cut-outs are on black."""
    if any(view.alpha is not None for view in views):
        return "black"
    edges = np.concatenate([borders(view.image)[~borders(is_masked(view.image))] for view in views])
    for name, shade in ("black", 0), ("white", 1):
        if np.sum(abs(edges - shade) < _BACKDROP_TOLERANCE) > _BACKDROP_SHARE * edges.size:
            return name
    return "learned" if edges.size else "uniform"  # With no border, no background shows.


def pixel_width(cameras: Sequence[Camera], lower: Array, upper: Array) -> float:
    """What a pixel covers in the middle of a box."""
    grid_shape(lower, upper, 1)  # Refuses an empty box.
    distances = np.array([math.dist(camera.centre, (lower + upper) / 2) for camera in cameras])
    angles = [abs(camera.K[2, 2] / camera.K[1, 1]) for camera in cameras]
    # A camera inside the box sees things about a quarter of the box away.
    return float(np.median(distances.clip(min=math.dist(lower, upper) / 4) * angles))
