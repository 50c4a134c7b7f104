"""Collects the work on images for as long as their sizes vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stoker.errors import ConfigError
from stoker.fields import Field
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.images.decoding import DecodeStage, MeasuringStage
from stoker.transforms.images.geometry import GeometryOp
from stoker.transforms.images.loading import Images
from stoker.transforms.images.passes import ImagePass, InPlacePass, MakeInPlaceStage
from stoker.transforms.images.resample_pass import ResamplePass


class VaryingImages:
    """The builder of a `DecodeStage`: it collects passes until the images have one size."""

    def __init__(self, stored: Field, images: Images) -> None:
        self._stored, self._images = stored, images
        self._earlier: list[ImagePass] = []
        self._last = ResamplePass(images.field.dtype)

    def add(self, ops: Sequence[GeometryOp], **changes: Any) -> None:
        """Go on with `ops`, and those changes to the `ResamplePass`."""
        last = self._last
        alone = ResamplePass(last.dtype, tuple(ops), **changes)
        if alone.resizes and last.resizes:
            self._earlier.append(last)
            self._last = alone
        else:
            self._last = replace(last, ops=(*last.ops, *ops), **changes)

    def add_in_place(self, values: Fusion, make: MakeInPlaceStage) -> None:
        """Go on with the arithmetic of `values`, and then with an augmentation."""
        last, earlier, makers = self._with_arithmetic(values), self._earlier, (make,)
        if last.ops or last.values:
            earlier.append(last)
        if earlier and isinstance(earlier[-1], InPlacePass):
            earlier[-1] = InPlacePass(earlier[-1].makers + makers)
        else:
            earlier.append(InPlacePass(makers))
        self._last = ResamplePass(last.output_dtype)

    def measuring_stage(self) -> MeasuringStage:
        return MeasuringStage(self._stored, self._images, [*self._earlier, self._last])

    def stage(self, values: Fusion, size: tuple[int, int]) -> DecodeStage:
        """The finished stage, whose ops end at `size`. It does the arithmetic of `values`."""
        output = Field((*self._images.field.shape[:-2], *size), values.output.dtype)
        last = self._with_arithmetic(values)
        return DecodeStage(self._stored, self._images, self._earlier, last, output)

    def _with_arithmetic(self, values: Fusion) -> ResamplePass:
        if values.scaled_axes - {len(values.axes) - 3}:
            raise ConfigError("Normalize along another axis than -3 must follow it")
        return replace(self._last, values=values if values.changes_values else None)
