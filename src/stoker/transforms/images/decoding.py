"""The stage that decodes or reads images of any sizes, and brings them to one."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, jpeg
from stoker.codecs.images.semaphore import OWN_BYTES, one_image
from stoker.errors import DataError, StokerError
from stoker.fields import VARIES, Array, Field
from stoker.io.byte_rows import ByteRows
from stoker.native.program import Meter, Program
from stoker.native.records import Record
from stoker.transforms.compiler.fused import FusedStage
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.geometry import AXIS
from stoker.transforms.images.jpegs import OUTPUT, SETTINGS, decode_jpegs
from stoker.transforms.images.loading import Images, is_encoded, load_image, stored_images
from stoker.transforms.images.passes import ImagePass, InPlacePass, geometry_of, run_passes
from stoker.transforms.images.resample_pass import ResamplePass

# An augmentation before the sizing holds each value as a float, a scratch float and a result.
_AUGMENTED_BYTES_PER_VALUE = 9


class DecodeStage(Stage):
    """The stage that decodes or reads images of any sizes, and brings them to one.

    Each image goes through the passes `earlier`, then `last`. With `last` alone, common JPEGs never
    reach Python.
    """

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
        self.takes_bytes = is_encoded(images)
        self.decodes_files = isinstance(images, Encoding)
        self.left_to_pillow: set[str] = set()  # The kinds of image that Pillow has decoded.
        self._merged: tuple[Stage, ...] = ()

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
        merged._merged, merged.left_to_pillow = (self, following), self.left_to_pillow
        return merged

    def unmerged(self) -> list[Stage]:
        return list(self._merged or [self])

    def compile(self) -> None:
        _ = [x.compiled for x in (*self.earlier, self.last) if isinstance(x, ResamplePass)]
        if isinstance(self.images, Encoding):
            _ = jpeg.decoder_address(), decode_jpegs.address

    def add_to(self, program: Program, work: Work) -> None:
        decode_together(program, [(self, work)])


# The fields that are made of the same images, such as two crops of each.
Outputs: TypeAlias = Sequence[tuple[DecodeStage, Work]]


def decode_together(program: Program, outputs: Outputs) -> None:
    """Run stages with the same `decoding` and stored values, so that each image is decoded once."""
    first, shared = outputs[0]
    # Each output's size before its crop or padding. It stays 0 until the image is delivered.
    sizes = np.zeros((len(outputs), shared.count, 2), np.int64)
    stored = stored_images(program, first.images, first.input, shared)
    if isinstance(stored, ByteRows):
        if not any(stage.earlier for stage, _ in outputs):
            _decode_jpegs(program, outputs, stored, sizes)
        program.run()
        sizes[:, list(stored.errors)] = 0
    with program.in_python(Meter.DECODE):
        for sample in np.flatnonzero(~sizes[..., 0].all(axis=0)).tolist():
            if shared.stopping[0]:
                return
            with one_image(shared.image_memory) as reserve:
                _deliver(outputs, stored, sample, sizes[:, sample], reserve)
        for (_, work), found in zip(outputs, sizes, strict=True):
            for report in (work.unpadded, work.uncropped):
                if report is not None and report[0, 0] == VARIES:
                    report[...] = found


def _decode_jpegs(program: Program, outputs: Outputs, rows: ByteRows, sizes: Array) -> None:
    """Deliver what the kernel can: all that fits a thread's own memory, then the rest singly."""
    encoding, shared = outputs[0][0].images, outputs[0][1]
    assert isinstance(encoding, Encoding)
    records, needs = Record(OUTPUT, len(outputs)), np.zeros(shared.count, np.int64)
    for k, (stage, work) in enumerate(outputs):
        records.set(k, base=work.target.base, offsets=work.target.offsets, sizes=sizes[k])
        records.set(k, compiled=stage.last.compiled.record, geometry=Record(AXIS, 2))
    settings = Record(
        SETTINGS,
        decoder=jpeg.decoder_address(),
        channels=encoding.channels,
        upright=encoding.upright,
        outputs=records,
        output_count=len(records),
        stopping=shared.stopping,
    )

    def run(first: int, end: int, room: int) -> None:
        arguments = (first, end, shared.keys, rows.records, settings, room, needs)
        program.add(Meter.DECODE, decode_jpegs, *arguments)
        program.run()

    run(0, shared.count, OWN_BYTES)
    for sample in np.flatnonzero(needs > OWN_BYTES).tolist():
        with one_image(shared.image_memory) as reserve:
            reserve(int(needs[sample]))
            run(sample, sample + 1, int(needs[sample]))


def _deliver(
    outputs: Outputs,
    stored: ByteRows | Array,
    sample: int,
    sizes: Array,
    reserve: Callable[[int], None],
) -> None:
    """Make one sample's outputs in Python. A fault in any of them fails the whole sample."""
    targets = [work.target.as_array(stage.output, work.count)[sample] for stage, work in outputs]
    stage, work = outputs[0]
    augments = any(isinstance(x, InPlacePass) for other, _ in outputs for x in other.earlier)
    extra = augments * _AUGMENTED_BYTES_PER_VALUE * math.prod(stage.images.field.shape[:-2])

    def announce(pixels: int, nbytes: int) -> None:
        reserve(nbytes + pixels * extra)

    try:
        image = load_image(stage.images, stored, sample, announce, stage.left_to_pillow)
        key = int(work.keys[sample].astype(np.int64))
        for k, (stage, work) in enumerate(outputs):  # noqa: B007
            sizes[k] = run_passes(image, (*stage.earlier, stage.last), key, targets[k])
    except StokerError as error:
        for target in targets:
            target[...] = 0
        work.faults[sample] = error.with_traceback(None)


class MeasuringStage(Stage):
    """A stage that gives each image's (height, width) after `passes`, instead of the image."""

    runs_python = True

    def __init__(self, stored: Field, images: Images, passes: Sequence[ImagePass]) -> None:
        self.input, self.output = stored, Field((2,), np.int64)
        self.takes_bytes = is_encoded(images)
        self._images = images
        self._passes = [x for x in passes if isinstance(x, ResamplePass)]

    def add_to(self, program: Program, work: Work) -> None:
        stored = stored_images(program, self._images, self.input, work)
        with program.in_python(Meter.DECODE):
            for sample, size in enumerate(work.target.as_array(self.output, work.count)):
                try:
                    size[:] = load_image(self._images, stored, sample).shape[-2:]
                except DataError as error:
                    work.faults[sample] = error
                    continue
                for resample in self._passes:
                    size[:] = geometry_of(resample, size.tolist(), 0)["length"]
