"""Runs passes on one whole image at a time, from Python."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from stoker.codecs.images.encoding import check_pixel_limit
from stoker.errors import ConfigError, StokerError
from stoker.fields import Array, Field
from stoker.native.numbers import is_float
from stoker.native.records import Record, address
from stoker.transforms.compiler.fusion import float_for
from stoker.transforms.compiler.stage import NativeStage
from stoker.transforms.images.geometry import AXIS, TOO_LARGE, TOO_SMALL, UNEXPECTED, find_geometry
from stoker.transforms.images.resample_pass import ResamplePass
from stoker.transforms.images.resampler import SOURCE_IMAGE, workspace_bytes

_MISFITS = {
    TOO_SMALL: "is smaller than RandomCrop's size; use pad_if_needed=True, or Resize",
    TOO_LARGE: "is larger than PadTo's size; put Resize(None, max_size=...) before it",
    UNEXPECTED: (
        "differs in size from the first; start the field's transforms with Resize((height, "
        "width)), RandomResizedCrop, CenterCrop, RandomCrop or PadTo, and put any Map after that"
    ),
}

# Gives, for a field, the stage that changes its values in place, as floats.
MakeInPlaceStage: TypeAlias = Callable[[Field], NativeStage]


@dataclass(frozen=True)
class InPlacePass:
    """A run of in-place augmentations, whose stages are made for each image's own size."""

    makers: tuple[MakeInPlaceStage, ...]

    def apply(self, image: Array, key: int) -> Array:
        field = Field(image.shape, image.dtype)
        values: Array = image.astype(float_for(image.dtype), order="C")
        for make in self.makers:
            _run_stage(make(field), key, values, values)
        return _converted_back(values, image.dtype)


@dataclass(frozen=True)
class ChannelsPass:
    """Keeps an image's first channel, `copies` times."""

    copies: int

    def apply(self, image: Array, key: int) -> Array:
        return np.ascontiguousarray(image[..., :1, :, :].repeat(self.copies, axis=-3))


@dataclass(frozen=True)
class WarpPass:
    """A warp, whose stage is made for each image's own size and key."""

    make: Callable[[Field, int], NativeStage]
    expands: bool

    def apply(self, image: Array, key: int) -> Array:
        stage = self.make(Field(image.shape, image.dtype), key)
        stage.compile()
        check_pixel_limit(*stage.output.shape[-2:])
        warped = np.empty(stage.output.shape, stage.output.dtype)
        _run_stage(stage, key, np.ascontiguousarray(image, stage.input.dtype), warped)
        return _converted_back(warped, image.dtype)


ImagePass: TypeAlias = ResamplePass | InPlacePass | ChannelsPass | WarpPass


def with_channels_of(passes: Sequence[ImagePass], shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape`, with as many channels as `passes` leave."""
    copies = [x.copies for x in passes if isinstance(x, ChannelsPass)]
    return (*shape[:-3], copies[-1], *shape[-2:]) if copies else shape


def run_passes(
    image: Array, passes: Sequence[ImagePass], key: int, target: Array | None
) -> tuple[Array, Array]:
    """Fill `target`, or else a new array, from `image`. The last pass is a `ResamplePass`.

    Returns that array, and the image's height and width before that pass cropped or padded it.
    """
    for work in passes:
        if not isinstance(work, ResamplePass):
            image = work.apply(image, key)
            continue
        geometry, resampled = geometry_of(work, image.shape[-2:], key), target
        if work is not passes[-1] or resampled is None:
            check_pixel_limit(*geometry["length"].tolist())
            resampled = np.empty((*image.shape[:-2], *geometry["length"]), work.output_dtype)
        _resample(work, image, geometry, resampled)
        image = resampled
    return image, geometry["original"]


def geometry_of(resampling: ResamplePass, size: Sequence[int], key: int) -> Array:
    """The two AXIS records of an image of that (height, width)."""
    geometry = np.empty(2, AXIS)
    ops = resampling.op_records
    table = 0 if resampling.table is None else resampling.table
    if misfit := find_geometry(geometry, *size, key, ops, len(ops), table):
        raise ConfigError(f"the image, of height {size[0]} and width {size[1]}, {_MISFITS[misfit]}")
    return geometry


def size_after(passes: Sequence[ImagePass], size: Sequence[int]) -> Sequence[int]:
    """The height and width that `passes` give an image of that size, for one sample's draws."""
    for resampling in passes:
        if isinstance(resampling, ResamplePass):
            size = geometry_of(resampling, size, 0)["length"].tolist()
    return size


def _resample(resampling: ResamplePass, image: Array, geometry: Array, target: Array) -> None:
    height, width = image.shape[-2:]
    channels = 1 if image.flags.c_contiguous else len(image)
    planes, row_bytes = math.prod(image.shape[:-2]) // channels, width * channels * image.itemsize
    # Interleaved channels are not C-contiguous, so the record takes the plain address.
    source = Record(
        SOURCE_IMAGE,
        pixels=address(image),
        row_bytes=row_bytes,
        channels=channels,
        planes=planes,
        plane_bytes=height * row_bytes,
        reduction=1,
    )
    axes = geometry[["extent", "scaled", "length"]].tolist()
    needed = sum(
        workspace_bytes(extent, scaled, length, channels) for extent, scaled, length in axes
    )
    workspace = np.empty(needed, np.uint8)
    compiled = resampling.compiled
    compiled.resample.without_gil(source, geometry, compiled.options, target, workspace)


def _run_stage(stage: NativeStage, key: int, source: Array, target: Array) -> None:
    keys, offsets = np.array([key]).astype(np.uint64), np.zeros(1, np.int64)
    rows, scratch = (source, offsets, target, offsets), np.empty(stage.scratch_bytes, np.uint8)
    if stage.kernel.without_gil(1, keys, *rows, stage.constants, scratch):
        raise StokerError(f"the kernel of {stage} raised an exception")


def _converted_back(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if is_float(values.dtype) and not is_float(dtype):
        np.rint(values, out=values).clip(*_float_range(dtype), out=values)
    return values.astype(dtype, copy=False)


def _float_range(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    """The floats that become the least and the greatest integer, without overflow."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype.name)
    return limits.min, limits.max if dtype.itemsize < 8 else math.nextafter(limits.max, 0)
