"""One box of every row, by which rows too large for memory are read in pieces."""

from dataclasses import replace

import numpy as np

from stoker.fields import Array
from stoker.sources.model.parts import Box
from stoker.sources.model.samples import DerivedSamples, Samples
from stoker.sources.model.view import View


def tile(view: View, box: Box) -> View:
    """The same box of every row, in fields that all have its number of axes."""
    shape = tuple(cut.stop - cut.start for cut in box)
    layouts = {n: replace(x, element_shape=shape, patched=True) for n, x in view.layouts.items()}
    samples = _Tiles(view.samples, [cut.start for cut in box])
    return replace(view, samples=samples, layouts=layouts, patch=shape)


class _Tiles(DerivedSamples):
    """Patches that all have the same corner."""

    def __init__(self, parent: Samples, corner: list[int]) -> None:
        super().__init__(parent)
        self._corner = corner

    def origins(self, ids: Array, keys: Array) -> Array:
        return np.tile(self._corner, (len(ids), 1))

    def describe(self) -> str:
        return f"{self.parent.describe()}; tile at {self._corner}"
