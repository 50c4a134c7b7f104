"""Collects the work on images for as long as their sizes vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stoker.errors import ConfigError
from stoker.fields import Field
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.images.decoding import DecodeStage, Images, MeasuringStage
from stoker.transforms.images.framing import Step
from stoker.transforms.images.recipe import Recipe
from stoker.transforms.images.whole import Edits, MakeEdit, Pass


class VaryingImages:
    def __init__(self, stored: Field, images: Images) -> None:
        self._stored, self._images = stored, images
        self._earlier: list[Pass] = []
        self._last = Recipe(images.field.dtype)

    def add(self, steps: Sequence[Step], **changes: Any) -> None:
        """Go on with `steps`, and those changes to the `Recipe`."""
        last = self._last
        alone = Recipe(last.dtype, tuple(steps), **changes)
        if alone.resizes and last.resizes:
            self._earlier.append(last)
            self._last = alone
        else:
            self._last = replace(last, steps=(*last.steps, *steps), **changes)

    def edit(self, values: Fusion, make: MakeEdit) -> None:
        """Go on with the arithmetic of `values`, and then with an augmentation."""
        last, earlier, makers = self._with_arithmetic(values), self._earlier, (make,)
        if last.steps or last.values:
            earlier.append(last)
        if earlier and isinstance(earlier[-1], Edits):
            earlier[-1] = Edits(earlier[-1].makers + makers)
        else:
            earlier.append(Edits(makers))
        self._last = Recipe(last.output_dtype)

    def measuring_stage(self) -> MeasuringStage:
        return MeasuringStage(self._stored, self._images, [*self._earlier, self._last])

    def stage(self, values: Fusion, size: tuple[int, int]) -> DecodeStage:
        """The finished stage, whose steps end at `size`. It does the arithmetic of `values`."""
        output = Field((*self._images.field.shape[:-2], *size), values.output.dtype)
        last = self._with_arithmetic(values)
        return DecodeStage(self._stored, self._images, self._earlier, last, output)

    def _with_arithmetic(self, values: Fusion) -> Recipe:
        if values.scaling and values.scaling.axis not in (None, len(values.axes) - 3):
            raise ConfigError("Normalize along another axis than -3 must follow it")
        return replace(self._last, values=values if values.changes_values else None)
