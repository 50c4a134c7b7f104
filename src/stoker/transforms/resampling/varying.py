"""Collects the geometry of encoded images for as long as their sizes vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.codecs.images import Encoding
from stoker.fields import Field
from stoker.transforms.fusion import Fusion
from stoker.transforms.resampling.decoding import DecodeStage, MeasuringStage
from stoker.transforms.resampling.framing import Step
from stoker.transforms.resampling.recipe import Recipe

_PIXELS = np.dtype(np.uint8)


class VaryingImages:
    def __init__(self, stored: Field, encoding: Encoding) -> None:
        self.encoding = encoding
        self._stored = stored
        self._recipes = [Recipe(_PIXELS)]

    def add(self, steps: Sequence[Step], **changes: Any) -> None:
        """Go on with `steps`, and those changes to the `Recipe`."""
        if Recipe(_PIXELS, tuple(steps)).resizes and self._recipes[-1].resizes:
            self._recipes.append(Recipe(_PIXELS))
        last = self._recipes[-1]
        self._recipes[-1] = replace(last, steps=(*last.steps, *steps), **changes)

    def measuring_stage(self) -> MeasuringStage:
        """It gives each image's (height, width) after the steps so far."""
        return MeasuringStage(self._stored, self.encoding, self._recipes)

    def stage(self, values: Fusion, size: tuple[int, int]) -> DecodeStage:
        """The finished stage, whose steps end at `size`. It does the arithmetic of `values`."""
        last = replace(self._recipes[-1], values=values if values.changes_values else None)
        output = Field((self.encoding.channels, *size), values.output.dtype)
        return DecodeStage(self._stored, self.encoding, [*self._recipes[:-1], last], output)
