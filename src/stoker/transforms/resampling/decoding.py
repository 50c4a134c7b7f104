"""The stage that decodes or reads images of any sizes, and brings them to one."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, decode_image, jpeg
from stoker.codecs.images.encoding import check_pixel_limit
from stoker.codecs.images.files import read_jpeg_file
from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import VARIES, Array, Field, VaryingArrays
from stoker.native.program import Meter, Program
from stoker.transforms.fused import FusedStage
from stoker.transforms.resampling import framing
from stoker.transforms.resampling.jpegs import SETTINGS, decode_jpegs
from stoker.transforms.resampling.recipe import Recipe
from stoker.transforms.resampling.resampler import PICTURE, workspace_bytes
from stoker.transforms.stage import Stage, Work

# What the stored values of a field of varying size stand for.
Images: TypeAlias = Encoding | VaryingArrays

# A photo's file, its decoded region and the resampler's tables.
_USUAL_SCRATCH = 8 << 20
_NO_BYTES = np.zeros(0, np.uint8)
_MISFITS = {
    framing.TOO_SMALL: "is smaller than RandomCrop's size; use pad_if_needed=True, or Resize",
    framing.TOO_LARGE: "is larger than PadTo's size; put Resize(None, max_size=...) before it",
    framing.UNEXPECTED: (
        "differs in size from the first; start the field's transforms with Resize((height, "
        "width)), RandomResizedCrop, CenterCrop, RandomCrop or PadTo"
    ),
}


class DecodeStage(Stage):
    """Runs `recipes` in turn. With just one, common JPEGs never reach Python."""

    runs_python = True
    scratch_bytes = _USUAL_SCRATCH

    def __init__(
        self, stored: Field, images: Images, recipes: Sequence[Recipe], output: Field
    ) -> None:
        self.input, self.output = stored, output
        self._images, self._recipes = images, recipes
        self._files = images.files.words if isinstance(images, Encoding) and images.files else None
        self._parts: tuple[Stage, ...] = ()

    def merged_with(self, following: Stage) -> Stage | None:
        if not isinstance(following, FusedStage):
            return None
        if (last := self._recipes[-1].followed_by(following.fusion)) is None:
            return None
        recipes = [*self._recipes[:-1], last]
        merged = DecodeStage(self.input, self._images, recipes, following.output)
        merged._parts = (self, following)
        return merged

    def parts(self) -> list[Stage]:
        return list(self._parts or [self])

    def compile(self) -> None:
        _ = [recipe.plan for recipe in self._recipes]
        if isinstance(self._images, Encoding):
            _ = self._settings, decode_jpegs.address

    def add_to(self, program: Program, work: Work) -> None:
        sizes = np.zeros((work.count, 2), np.int64)
        if isinstance(self._images, Encoding) and len(self._recipes) == 1:
            self._add_jpegs(program, work, sizes)
        with program.in_python(Meter.DECODE):
            stored = work.source.as_array(self.input, work.count)
            targets = work.target.as_array(self.output, work.count)
            for sample in np.flatnonzero(sizes[:, 0] == 0).tolist():
                if work.stopping[0]:
                    return
                try:
                    sizes[sample] = self._deliver(
                        stored[sample], work.keys[sample], targets[sample]
                    )
                except StokerError as error:
                    targets[sample] = 0
                    work.faults[sample] = error.with_traceback(None)
            if work.unpadded is not None and work.unpadded[0, 0] == VARIES:
                work.unpadded[...] = sizes

    @functools.cached_property
    def _settings(self) -> Array:
        encoding, plan = self._images, self._recipes[0].plan.record.ctypes.data
        assert isinstance(encoding, Encoding)
        files = (0, 0) if self._files is None else (read_jpeg_file.address, self._files.ctypes.data)
        return np.array(
            (plan, jpeg.decoder_address(), *files, encoding.channels, encoding.upright), SETTINGS
        )

    def _add_jpegs(self, program: Program, work: Work, sizes: Array) -> None:
        base, offsets = work.source.base, work.source.offsets
        lengths = np.full(work.count, self.input.nbytes)
        if self.input.dtype.hasobject:
            program.run()
            rows = [_bytes_of(row) for row in work.source.as_array(self.input, work.count)]
            base, offsets = 0, np.array([row.ctypes.data for row in rows], np.int64)
            lengths = np.array([len(row) for row in rows], np.int64)
        source, target = (base, offsets, lengths), (work.target.base, work.target.offsets)
        rest = (self._settings, sizes, work.stopping)
        program.add(Meter.DECODE, decode_jpegs, work.count, work.keys, *source, *target, *rest)

    def _deliver(self, stored: Any, key: Any, target: Array) -> Array:
        """Fill `target` with one image. Returns its size before PAD_TO."""
        image = _load(self._images, stored)
        for recipe in self._recipes:
            frame = _frame_of(recipe, image.shape[-2:], int(key.astype(np.int64)))
            resampled = target
            if recipe is not self._recipes[-1]:
                check_pixel_limit(*frame["length"].tolist())
                resampled = np.empty((*image.shape[:-2], *frame["length"]), image.dtype)
            _resample(recipe, image, frame, resampled)
            image = resampled
        return frame["unpadded"]


class MeasuringStage(Stage):
    """Gives each image's (height, width) after `recipes`."""

    runs_python = True

    def __init__(self, stored: Field, images: Images, recipes: Sequence[Recipe]) -> None:
        self.input, self.output = stored, Field((2,), np.int64)
        self._images, self._recipes = images, recipes

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.DECODE):
            stored = work.source.as_array(self.input, work.count)
            for sample, size in enumerate(work.target.as_array(self.output, work.count)):
                try:
                    size[:] = _load(self._images, stored[sample]).shape[-2:]
                except DataError as error:
                    work.faults[sample] = error
                    continue
                for recipe in self._recipes:
                    size[:] = _frame_of(recipe, size.tolist(), 0)["length"]


def _load(images: Images, stored: Any) -> Array:
    """(..., height, width). The channels of a decoded image are interleaved in memory."""
    if isinstance(images, Encoding):
        return np.ascontiguousarray(decode_image(stored, images)).transpose(2, 0, 1)
    return images.read(int(stored))


def _frame_of(recipe: Recipe, size: Sequence[int], key: int) -> Array:
    """The two AXIS records of an image of that (height, width)."""
    frame = np.empty(2, framing.AXIS)
    steps = np.array(recipe.steps, np.int64)
    boxes = 0 if recipe.boxes is None else recipe.boxes
    if misfit := framing.find_frame(frame, *size, key, steps, len(steps), boxes):
        raise ConfigError(f"the image, of height {size[0]} and width {size[1]}, {_MISFITS[misfit]}")
    return frame


def _resample(recipe: Recipe, image: Array, frame: Array, target: Array) -> None:
    height, width = image.shape[-2:]
    channels = 1 if image.flags.c_contiguous else len(image)
    planes, row_bytes = math.prod(image.shape[:-2]) // channels, width * channels * image.itemsize
    picture = (image.ctypes.data, row_bytes, channels, planes, height * row_bytes, 0, 0, 1)
    axes = frame[["span", "scaled", "length"]].tolist()
    needed = sum(workspace_bytes(span, scaled, length, channels) for span, scaled, length in axes)
    workspace = np.empty(needed, np.uint8)
    plan = recipe.plan
    plan.resample.without_gil(np.array(picture, PICTURE), frame, plan.style, target, workspace)


def _bytes_of(row: object) -> Array:
    """A view that lives as long as `row`. Anything odd is left for Python to decode or refuse."""
    if isinstance(row, bytes) or (isinstance(row, np.ndarray) and row.flags.c_contiguous):
        return np.frombuffer(row, np.uint8)
    return _NO_BYTES
