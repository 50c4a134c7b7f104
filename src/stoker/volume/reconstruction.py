"""From photographs to a scene: the settings that a user leaves open, and the order of the work."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import Array
from stoker.units import parse_count
from stoker.volume.arguments import parse_positive
from stoker.volume.model.blocks import MAX_BLOCKS, MAX_LEVELS, WORKING_BYTES_PER_CELL
from stoker.volume.photos.views import View, shrunk
from stoker.volume.scene import grid_shape
from stoker.volume.tracing.tracer import Tracer

_PIXELS_PER_CELL = 3.5
_MOST_STARTING_CELLS = 2_000_000
_GROWTH = 4  # The factor by which refinement is expected to multiply a block's cells.
_BLOCKS_PER_DEVICE = 4

_BACKDROP_TOLERANCE = 0.15
_BACKDROP_SHARE = 0.8


@dataclass(frozen=True)
class ReconstructionPlan:
    """The order of a reconstruction's work: sweeps over the views, a refinement, and so on.

    It ends with sweeps.
    """

    views: Sequence[View]
    cell: float
    pixel: float  # The width that a pixel covers in the scene.
    refinements: int
    sweeps: int

    def __len__(self) -> int:
        return (self.refinements + 1) * self.sweeps * len(self.views)

    def run(self, tracer: Tracer) -> Iterator[View]:
        """Do the work, giving each view once the scene has learned from it."""
        random = np.random.default_rng(0)
        for level in range(self.refinements + 1):
            if level:
                tracer.refine()
            # Pixels much finer than the leaves would only cost time.
            scale = min(self.pixel / (self.cell / 2 ** max(level, 1)), 1)
            views = [shrunk(view, scale) for view in self.views]
            for _ in range(self.sweeps):
                for place in random.permutation(len(views)):
                    tracer.update(views[place])
                    yield views[place]


def plan(
    views: Sequence[View],
    lower: Array,
    upper: Array,
    *,
    cell: float | None = None,
    refinements: int | None = None,
    sweeps: int = 2,
) -> ReconstructionPlan:
    """Choose the settings that are not given. By default, leaves end about as wide as a pixel."""
    grid_shape(lower, upper, 1)  # Refuses an empty box before its volume is used.
    pixel = float(np.median([_pixel_width(view, lower, upper) for view in views]))
    if cell is None:
        cell = max(
            _PIXELS_PER_CELL * pixel, math.cbrt((upper - lower).prod() / _MOST_STARTING_CELLS)
        )
    cell = parse_positive(cell, "cell")
    if refinements is None:
        refinements = min(max(round(math.log2(cell / pixel)), 0), MAX_LEVELS - 1)
    if parse_count(refinements, "refinements", 0) >= MAX_LEVELS:
        raise ConfigError(f"refinements must be at most {MAX_LEVELS - 1}, not {refinements}")
    return ReconstructionPlan(views, cell, pixel, refinements, parse_count(sweeps, "sweeps"))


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
    """Black or white, if nearly all of the photographs' borders are."""
    borders = [edge for v in views for edge in (v.image[[0, -1]], v.image[:, [0, -1]])]
    greys = np.concatenate([edge[edge >= 0] for edge in borders])
    for name, grey in ("black", 0), ("white", 1):
        if np.sum(abs(greys - grey) < _BACKDROP_TOLERANCE) > _BACKDROP_SHARE * len(greys):
            return name
    return "uniform"


def hold_out(views: Sequence[View], every: int) -> tuple[list[View], list[View]]:
    """The views to learn from, and every `every`-th view, to judge by. 0 holds none out."""
    if not parse_count(every, "hold-out", 0):
        return list(views), []
    training = [view for place, view in enumerate(views) if place % every]
    if not training:
        raise ConfigError(f"a hold-out of {every} leaves no view to learn from; 0 holds none out")
    return training, list(views[::every])


def psnr(tracer: Tracer, views: Sequence[View]) -> float:
    """In decibels, over all unmasked pixels of the views."""
    errors = np.concatenate([(tracer.render(v.camera) - v.image)[v.image >= 0] for v in views])
    squares = float(np.square(errors, dtype=float).sum())
    return 10 * math.log10(len(errors) / squares) if squares else math.inf


def _pixel_width(view: View, lower: Array, upper: Array) -> float:
    camera = view.camera
    # A camera inside the box sees things about a quarter of the box away.
    distance = max(math.dist(camera.centre, (lower + upper) / 2), math.dist(lower, upper) / 4)
    return distance * abs(float(camera.K[2, 2] / camera.K[1, 1]))
