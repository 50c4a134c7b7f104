"""Collects the geometry of images for as long as their sizes vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stoker.errors import ConfigError
from stoker.fields import Field
from stoker.transforms.fusion import Fusion
from stoker.transforms.resampling.decoding import DecodeStage, Images, MeasuringStage
from stoker.transforms.resampling.framing import Step
from stoker.transforms.resampling.recipe import Recipe


class VaryingImages:
    def __init__(self, stored: Field, images: Images) -> None:
        self._stored, self._images = stored, images
        self._recipes = [Recipe(images.field.dtype)]

    def add(self, steps: Sequence[Step], **changes: Any) -> None:
        """Go on with `steps`, and those changes to the `Recipe`."""
        last = self._recipes[-1]
        alone = Recipe(last.dtype, tuple(steps), **changes)
        if alone.resizes and last.resizes:
            self._recipes.append(alone)
        else:
            self._recipes[-1] = replace(last, steps=(*last.steps, *steps), **changes)

    def measuring_stage(self) -> MeasuringStage:
        return MeasuringStage(self._stored, self._images, self._recipes)

    def stage(self, values: Fusion, size: tuple[int, int]) -> DecodeStage:
        """The finished stage, whose steps end at `size`. It does the arithmetic of `values`."""
        leading = self._images.field.shape[:-2]
        if values.scaling and values.scaling.axis not in (None, len(leading) - 1):
            raise ConfigError("Normalize along another axis than -3 must follow it")
        last = replace(self._recipes[-1], values=values if values.changes_values else None)
        output = Field((*leading, *size), values.output.dtype)
        return DecodeStage(self._stored, self._images, [*self._recipes[:-1], last], output)
