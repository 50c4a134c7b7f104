"""Collects the work on images for as long as their sizes vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Field, VaryingArrays
from stoker.native.numbers import is_float
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.images.decoding import DecodeStage, StoredImages
from stoker.transforms.images.extremes import draws_sizes
from stoker.transforms.images.geometry import CROPS, GeometryOp
from stoker.transforms.images.measuring import MeasuringStage
from stoker.transforms.images.passes import (
    ChannelsPass,
    ImagePass,
    InPlacePass,
    MakeInPlaceStage,
    WarpPass,
    with_channels_of,
)
from stoker.transforms.images.resample_pass import ResamplePass, can_resample
from stoker.transforms.images.resize import ResizeStage, fits_one_stage


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether no axis varies but a height and a width that come last."""
    return len(shape) >= 2 and VARIES not in shape[:-2]


class VaryingImages:
    """The builder of a `DecodeStage`: it collects passes until the images have one size."""

    def __init__(self, stored: StoredImages) -> None:
        self.stored = stored
        self._earlier: list[ImagePass] = []
        self._last = ResamplePass(stored.images.field.dtype)

    @property
    def passes(self) -> list[ImagePass]:
        return [*self._earlier, self._last]

    @property
    def is_untouched(self) -> bool:
        """Whether the images are stored arrays, as they lie."""
        images = self.stored.images
        is_as_stored = isinstance(images, VaryingArrays) and not images.is_channels_last
        return is_as_stored and not (self._earlier or self._last.ops)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one image after the passes."""
        passes = self.passes
        shape = with_channels_of(passes, self.stored.images.field.shape)
        is_resized = any(isinstance(x, ResamplePass) and (x.resizes or x.pads) for x in passes)
        return (*shape[:-2], VARIES, VARIES) if is_resized or self.draws_sizes else shape

    @property
    def draws_sizes(self) -> bool:
        resamplings = (x for x in self.passes if isinstance(x, ResamplePass))
        return self._expands or any(map(draws_sizes, resamplings))

    @property
    def _expands(self) -> bool:
        return any(isinstance(x, WarpPass) and x.expands for x in self._earlier)

    def add(self, values: Fusion, ops: Sequence[GeometryOp], **changes: Any) -> bool:
        """Go on with `ops`, and those changes to the `ResamplePass`. A `fill` says that they pad.

        Returns whether the arithmetic of `values` is done, in a pass that had to end.
        """
        if not can_resample(self._last.dtype):
            dtype = self._last.dtype
            raise ConfigError(f"while sizes vary, it cannot take {dtype}; put PadTo before it")
        alone = ResamplePass(self._last.dtype, tuple(ops), **changes)
        is_done = self._must_end_for(alone, values, pads="fill" in changes)
        if is_done:
            self.end_pass(values)
        elif alone.resizes and self._last.resizes:
            self._earlier.append(self._last)
            self._last = ResamplePass(alone.dtype)
        elif "fill" in changes:
            self._last = self._with_arithmetic(values)
        self._last = replace(self._last, ops=(*self._last.ops, *ops), **changes)
        return is_done

    def _must_end_for(self, following: ResamplePass, values: Fusion, *, pads: bool) -> bool:
        """A pass has one border, outside all that it resizes, and crops nothing before that."""
        last = self._last
        if pads and any(op.kind in CROPS for op in last.ops):
            return True
        if following.resizes:
            # Integers that were made floats before one resize must reach the next as floats.
            return last.pads or not (last.rounds or is_float(last.dtype))
        if not (last.pads and pads):
            return False
        is_alike = np.all(last.with_arithmetic(values).fill == following.fill)
        return not (is_alike and last.padding == following.padding == "constant")

    def add_in_place(self, values: Fusion, make: MakeInPlaceStage) -> None:
        """Go on with the arithmetic of `values`, and then with an augmentation."""
        self.end_pass(values)
        earlier, makers = self._earlier, (make,)
        if earlier and isinstance(earlier[-1], InPlacePass):
            earlier[-1] = InPlacePass(earlier[-1].makers + makers)
        else:
            earlier.append(InPlacePass(makers))

    def add_warp(self, values: Fusion, warp: WarpPass) -> None:
        self.end_pass(values)
        self._earlier.append(warp)

    def repeat_first_channel(self, values: Fusion, copies: int) -> None:
        self.end_pass(values)
        self._earlier.append(ChannelsPass(copies))

    def end_pass(self, values: Fusion) -> None:
        """Do the arithmetic of `values`, and leave later ops to a new pass."""
        last = self._with_arithmetic(values)
        if last.ops or last.values:
            self._earlier.append(last)
        self._last = ResamplePass(last.output_dtype)

    def measuring_stage(self) -> MeasuringStage:
        return MeasuringStage(self.stored, self.passes)

    def stage(self, values: Fusion, size: tuple[int, int] | None) -> DecodeStage:
        """The finished stage, which does the arithmetic of `values`.

        Its ops end at `size`. Without one, it gives each image as a Python object.
        """
        output = Field(self.stored.outer, object)
        if size:
            output = Field((*values.output.shape[:-2], *size), values.output.dtype)
        return DecodeStage(self.stored, self._earlier, self._with_arithmetic(values), output)

    def native_stage(self, values: Fusion, size: tuple[int, int]) -> ResizeStage | None:
        """The same as one kernel, which devices have too, if the images began with one size."""
        field, last = self.stored.field, self._with_arithmetic(values)
        if self.stored.is_dense and not self._earlier and fits_one_stage(last, field.shape[-2:]):
            return ResizeStage(field, size, last)
        return None

    def _with_arithmetic(self, values: Fusion) -> ResamplePass:
        has_channels = len(self.shape) >= 3
        if values.scaled_axes - ({len(values.axes) - 3} if has_channels else set()):
            raise ConfigError("Normalize along another axis than -3 must follow it")
        if len(self._last.fill) > 1 and not has_channels:
            raise ConfigError("a fill for each channel needs images, of (channels, height, width)")
        return self._last.with_arithmetic(values)
