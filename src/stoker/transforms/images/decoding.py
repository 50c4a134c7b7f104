"""The stage that decodes or reads images of any sizes, and brings them to one."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, decode_image, jpeg
from stoker.codecs.images.allowance import OWN_BYTES, one_image
from stoker.codecs.images.encoding import Announce
from stoker.codecs.images.files import read_jpeg_file
from stoker.errors import DataError, StokerError
from stoker.fields import VARIES, Array, Field, VaryingArrays
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.fused import FusedStage
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.geometry import AXIS
from stoker.transforms.images.jpegs import SETTINGS, VIEW, decode_jpegs
from stoker.transforms.images.passes import ImagePass, InPlacePass, geometry_of, run_passes
from stoker.transforms.images.resample_pass import ResamplePass

# What the stored values of a field of varying size stand for.
Images: TypeAlias = Encoding | VaryingArrays

# An augmentation before the sizing holds each value as a float, a scratch float and a result.
_EDITED_BYTES_PER_VALUE = 9
_NO_BYTES = np.zeros(0, np.uint8)


class DecodeStage(Stage):
    """Runs `earlier` in turn, then `last`. With `last` alone, common JPEGs never reach Python."""

    runs_python = True
    scratch_bytes = OWN_BYTES

    def __init__(
        self,
        stored: Field,
        images: Images,
        earlier: Sequence[ImagePass],
        last: ResamplePass,
        output: Field,
    ) -> None:
        self.input, self.output = stored, output
        self.images, self.earlier, self.last = images, earlier, last
        self._parts: tuple[Stage, ...] = ()

    @property
    def decoding(self) -> Hashable:
        """Equal for stages that make the same image of the same stored value."""
        images = self.images
        return (
            (images.mode, images.upright, images.rows) if isinstance(images, Encoding) else images
        )

    def merged_with(self, following: Stage) -> Stage | None:
        if not isinstance(following, FusedStage):
            return None
        if (last := self.last.followed_by(following.fusion)) is None:
            return None
        merged = DecodeStage(self.input, self.images, self.earlier, last, following.output)
        merged._parts = (self, following)
        return merged

    def parts(self) -> list[Stage]:
        return list(self._parts or [self])

    def compile(self) -> None:
        _ = [
            recipe.compiled
            for recipe in (*self.earlier, self.last)
            if isinstance(recipe, ResamplePass)
        ]
        if isinstance(self.images, Encoding):
            _ = jpeg.decoder_address(), read_jpeg_file.address, decode_jpegs.address

    def add_to(self, program: Program, work: Work) -> None:
        decode_views(program, [(self, work)])


Views: TypeAlias = Sequence[tuple[DecodeStage, Work]]


def decode_views(program: Program, views: Views) -> None:
    """Run stages with the same `decoding` and stored values, so that each image is decoded once."""
    first, shared = views[0]
    sizes = np.zeros((len(views), shared.count, 2), np.int64)
    images, is_one_pass = first.images, not any(stage.earlier for stage, _ in views)
    if isinstance(images, Encoding) and not images.rows and is_one_pass:
        _decode_jpegs(program, views, images, sizes)
    with program.in_python(Meter.DECODE):
        stored = shared.source.as_array(first.input, shared.count)
        for sample in np.flatnonzero(~sizes[..., 0].all(axis=0)).tolist():
            if shared.stopping[0]:
                return
            with one_image(shared.allowance) as reserve:
                _deliver_views(views, sample, stored[sample], sizes[:, sample], reserve)
        for (_, work), found in zip(views, sizes, strict=True):
            for report in (work.unpadded, work.uncropped):
                if report is not None and report[0, 0] == VARIES:
                    report[...] = found


def _decode_jpegs(program: Program, views: Views, encoding: Encoding, sizes: Array) -> None:
    """Deliver what the kernel can: all that fits a thread's own memory, then the rest singly."""
    stored, work = views[0][0].input, views[0][1]
    base, offsets = work.source.base, work.source.offsets
    lengths = np.full(work.count, stored.nbytes)
    if stored.dtype.hasobject:
        program.run()
        rows = [_bytes_of(row) for row in work.source.as_array(stored, work.count)]
        base, offsets = 0, np.array([row.ctypes.data for row in rows], np.int64)
        lengths = np.array([len(row) for row in rows], np.int64)
    words = None if encoding.files is None else encoding.files.words
    files = (read_jpeg_file.address, 0 if words is None else words.ctypes.data)
    decoding = (jpeg.decoder_address(), *files, encoding.channels, encoding.upright)
    frames, needs = np.empty((len(views), 2), AXIS), np.zeros(work.count, np.int64)

    def run(first: int, count: int, room: int) -> None:
        table = np.empty(len(views), VIEW)
        for k, (stage, own) in enumerate(views):
            places = (own.target.offsets[first:], frames[k], sizes[k, first:])
            plan = stage.last.compiled.record.address
            table[k] = (plan, own.target.base, *(array.ctypes.data for array in places))
        source = (work.keys[first:], base, offsets[first:], lengths[first:])
        how = (np.array((*decoding, room), SETTINGS), table, len(views))
        program.add(Meter.DECODE, decode_jpegs, count, *source, *how, needs[first:], work.stopping)
        program.run()

    run(0, work.count, OWN_BYTES)
    for sample in np.flatnonzero(needs > OWN_BYTES).tolist():
        with one_image(work.allowance) as reserve:
            reserve(int(needs[sample]))
            run(sample, 1, int(needs[sample]))


def _deliver_views(
    views: Views,
    sample: int,
    stored: Any,
    sizes: Array,
    reserve: Callable[[int], None],
) -> None:
    """The first view that fails gets the fault, and it stands for the whole sample."""
    targets = [work.target.as_array(stage.output, work.count)[sample] for stage, work in views]
    stage, work = views[0]
    edits = any(isinstance(x, InPlacePass) for view, _ in views for x in view.earlier)
    extra = edits * _EDITED_BYTES_PER_VALUE * math.prod(stage.images.field.shape[:-2])
    try:
        image = _load(stage.images, stored, lambda pixels, nbytes: reserve(nbytes + pixels * extra))
        key = int(work.keys[sample].astype(np.int64))
        for k, (stage, work) in enumerate(views):  # noqa: B007
            sizes[k] = run_passes(image, (*stage.earlier, stage.last), key, targets[k])
    except StokerError as error:
        for target in targets:
            target[...] = 0
        work.faults[sample] = error.with_traceback(None)


class MeasuringStage(Stage):
    """Gives each image's (height, width) after `passes`."""

    runs_python = True

    def __init__(self, stored: Field, images: Images, passes: Sequence[ImagePass]) -> None:
        self.input, self.output = stored, Field((2,), np.int64)
        self._images = images
        self._recipes = [recipe for recipe in passes if isinstance(recipe, ResamplePass)]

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
                    size[:] = geometry_of(recipe, size.tolist(), 0)["length"]


def _load(images: Images, stored: Any, announce: Announce = lambda *_: None) -> Array:
    """(..., height, width). The channels of a decoded image are interleaved in memory."""
    if isinstance(images, Encoding):
        return np.ascontiguousarray(decode_image(stored, images, announce)).transpose(2, 0, 1)
    values = images.read(int(stored))
    if not images.is_channels_last:
        return values
    values = np.moveaxis(values, -1, -3)
    return values if values.ndim == 3 else np.ascontiguousarray(values)


def _bytes_of(row: object) -> Array:
    """A view that lives as long as `row`. Anything odd is left for Python to decode or refuse."""
    if isinstance(row, bytes) or (isinstance(row, np.ndarray) and row.flags.c_contiguous):
        return np.frombuffer(row, np.uint8)
    return _NO_BYTES
