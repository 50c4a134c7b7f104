"""The order of a reconstruction's work."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from stoker.volume.building import exposures
from stoker.volume.building.exposures import Exposure
from stoker.volume.building.occluders import without_occluders
from stoker.volume.building.seeding import Seeds
from stoker.volume.photos.views import View, pinholes, shrunk
from stoker.volume.tracing.tracer import Tracer

_SPLITTING_OPACITY = 0.3


@dataclasses.dataclass(frozen=True)
class ReconstructionPlan:
    """The order of a reconstruction's work: sweeps over the views, a refinement, and so on.

    It ends with sweeps.
    """

    views: Sequence[View]
    cell: float
    pixel: float  # The width that a pixel covers in the scene.
    refinements: int
    sweeps: int
    gains: bool = False
    seeds: Seeds | None = None
    is_resumed: bool = False

    def __len__(self) -> int:
        return (self.refinements + 1) * self.sweeps * len(self.views)

    def run(self, tracer: Tracer) -> Iterator[View]:
        """Do the work, giving each view once the scene has learned from it."""
        random, levels = np.random.default_rng(0), self.refinements + 1
        if seeds := self.seeds:
            tracer._reshape(lambda block, contents: seeds.sow(block, contents, levels))
        for level in range(levels):
            if level:
                tracer._refine(_SPLITTING_OPACITY, levels)
            # Pixels much finer than the leaves would only cost time.
            depth = self.refinements if self.is_resumed else level
            scale = min(self.pixel / (self.cell / 2 ** max(depth, 1)), 1)
            views = [shrunk(view, scale) for view in self.views]
            solid = [seeds and seeds.covered(camera) for camera in pinholes(views)]
            for sweep in range(self.sweeps):
                has_picture = self.is_resumed or level or sweep
                evened = self._evened(views, tracer) if self.gains and has_picture else views
                if seeds and has_picture:
                    evened = [without_occluders(view, tracer) for view in evened]
                for place in random.permutation(len(views)):
                    tracer._update(evened[place], solid[place])
                    yield views[place]

    def _evened(self, views: Sequence[View], tracer: Tracer) -> list[View]:
        found = [Exposure.of(view, tracer) for view in views]
        return list(
            map(Exposure.undone, found if self.is_resumed else exposures.centred(found), views)
        )
