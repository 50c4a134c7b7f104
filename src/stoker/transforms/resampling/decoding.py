"""The stage that decodes images of any sizes, and brings them to one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.codecs.images import Encoding, decode_image, jpeg
from stoker.codecs.images.encoding import check_pixel_limit
from stoker.codecs.images.files import read_jpeg_file
from stoker.errors import ConfigError, DataError, StokerError
from stoker.fields import VARIES, Array, Field
from stoker.native.program import Meter, Program
from stoker.transforms.fused import FusedStage
from stoker.transforms.resampling import framing
from stoker.transforms.resampling.jpegs import SETTINGS, decode_jpegs
from stoker.transforms.resampling.recipe import Recipe
from stoker.transforms.resampling.resampler import PICTURE, workspace_bytes
from stoker.transforms.stage import Stage, Work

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
        self, stored: Field, encoding: Encoding, recipes: Sequence[Recipe], output: Field
    ) -> None:
        self.input, self.output = stored, output
        self._encoding, self._recipes = encoding, recipes
        self._files = encoding.files.words if encoding.files else None
        self._parts: tuple[Stage, ...] = ()

    def merged_with(self, following: Stage) -> Stage | None:
        if not isinstance(following, FusedStage):
            return None
        if (last := self._recipes[-1].followed_by(following.fusion)) is None:
            return None
        recipes = [*self._recipes[:-1], last]
        merged = DecodeStage(self.input, self._encoding, recipes, following.output)
        merged._parts = (self, following)
        return merged

    def parts(self) -> list[Stage]:
        return list(self._parts or [self])

    def compile(self) -> None:
        _ = [recipe.plan for recipe in self._recipes], self._settings(), decode_jpegs.address

    def add_to(self, program: Program, work: Work) -> None:
        sizes = np.zeros((work.count, 2), np.int64)
        if len(self._recipes) == 1:
            self._add_jpegs(program, work, sizes)
        with program.in_python(Meter.DECODE):
            images = work.target.as_array(self.output, work.count)
            for sample in np.flatnonzero(sizes[:, 0] == 0).tolist():
                if work.stopping[0]:
                    return
                try:
                    pixels = decode_image(_stored(work, sample, self.input), self._encoding)
                    sizes[sample] = self._resample(pixels, work.keys[sample], images[sample])
                except StokerError as error:
                    images[sample] = 0
                    work.faults[sample] = error
            if work.unpadded is not None and work.unpadded[0, 0] == VARIES:
                work.unpadded[...] = sizes

    def _settings(self) -> Array:
        encoding, plan = self._encoding, self._recipes[0].plan.record.ctypes.data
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
        rest = (self._settings(), sizes, work.stopping)
        program.add(Meter.DECODE, decode_jpegs, work.count, work.keys, *source, *target, *rest)

    def _resample(self, pixels: Array, key: Any, target: Array) -> Array:
        """Fill `target` from (height, width, channels) `pixels`. Returns the size before PAD_TO."""
        image = np.ascontiguousarray(pixels).transpose(2, 0, 1)
        for recipe in self._recipes:
            frame = _frame_of(recipe, image.shape[1:], int(key.astype(np.int64)))
            resampled = target
            if recipe is not self._recipes[-1]:
                check_pixel_limit(*frame["length"].tolist())
                resampled = np.empty((len(image), *frame["length"]), np.uint8)
            _resample(recipe, image, frame, resampled)
            image = resampled
        return frame["unpadded"]


class MeasuringStage(Stage):
    runs_python = True

    def __init__(self, stored: Field, encoding: Encoding, recipes: Sequence[Recipe]) -> None:
        self.input, self.output = stored, Field((2,), np.int64)
        self._encoding, self._recipes = encoding, recipes

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.DECODE):
            for sample, size in enumerate(work.target.as_array(self.output, work.count)):
                try:
                    size[:] = decode_image(_stored(work, sample, self.input), self._encoding).shape[
                        :2
                    ]
                except DataError as error:
                    work.faults[sample] = error
                    continue
                for recipe in self._recipes:
                    size[:] = _frame_of(recipe, size.tolist(), 0)["length"]


def _stored(work: Work, sample: int, field: Field) -> Any:
    return work.source.as_array(field, work.count)[sample]


def _frame_of(recipe: Recipe, size: Sequence[int], key: int) -> Array:
    """The two AXIS records of an image of that (height, width)."""
    frame = np.empty(2, framing.AXIS)
    steps = np.array(recipe.steps, np.int64)
    boxes = 0 if recipe.boxes is None else recipe.boxes
    if misfit := framing.find_frame(frame, *size, key, steps, len(steps), boxes):
        raise ConfigError(f"the image, of height {size[0]} and width {size[1]}, {_MISFITS[misfit]}")
    return frame


def _resample(recipe: Recipe, image: Array, frame: Array, target: Array) -> None:
    """`image` is (channels, height, width), and its memory is planar or interleaved."""
    is_planar = image.flags.c_contiguous
    channels, planes = (1, len(image)) if is_planar else (len(image), 1)
    row_bytes = image.shape[2] * channels
    picture = (image.ctypes.data, row_bytes, channels, planes, image[0].size, 0, 0, 1)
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
