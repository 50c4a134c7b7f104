"""The stage that decodes or reads images of any sizes, and brings them to one."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, jpeg
from stoker.codecs.images.semaphore import OWN_BYTES, one_image
from stoker.errors import StokerError
from stoker.fields import Array, Field
from stoker.io.byte_rows import ByteRows
from stoker.native.program import Meter, Program
from stoker.native.records import Record
from stoker.transforms.compiler.fused import FusedStage
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.frames import Frames
from stoker.transforms.images.geometry import AXIS, GeometryKind
from stoker.transforms.images.jpegs import MEASURE, OUTPUT, SETTINGS, decode_jpegs, read_sizes
from stoker.transforms.images.kept import Keeping
from stoker.transforms.images.loading import Images, is_dense, is_encoded, load_image, stored_images
from stoker.transforms.images.passes import ImagePass, run_passes, with_channels_of
from stoker.transforms.images.resample_pass import ResamplePass
from stoker.transforms.targets.track import Watcher

# An augmentation before the sizing holds each value as a float, a scratch float and a result.
_AUGMENTED_BYTES_PER_VALUE = 9


class StoredImages(NamedTuple):
    """A field's stored values, and the array of images that each sample's stand for."""

    field: Field
    images: Images
    outer: tuple[int, ...] = ()
    watcher: Watcher | None = None  # Hears their sizes, if boxes or key points lie on them.
    # If other fields share a crop of them, its number among this field's: see `SharedCrop`.
    shared_crop: int | None = None

    @property
    def frames(self) -> int:
        return math.prod(self.outer)

    @property
    def is_dense(self) -> bool:
        return is_dense(self.images, self.field)

    def of(self, program: Program, work: Work) -> ByteRows | Array:
        return stored_images(program, self.images, self.field, self.frames, work)

    def blank(self, work: Work) -> Array:
        """Whether each frame only pads a window with zeros."""
        count = work.count * self.frames
        if work.blank is None or self.is_dense:
            return np.zeros(count, bool)
        return work.blank.repeat(count // len(work.blank))

    def named(self, frame: int, error: StokerError) -> StokerError:
        """The error of one frame, for its sample."""
        if not self.outer:
            return error.with_traceback(None)
        place = ", ".join(map(str, np.unravel_index(frame % self.frames, self.outer)))
        return type(error)(f"frame {place}: {error}")


class DecodeStage(Stage):
    """The stage that decodes or reads images of any sizes, and brings them to one.

    Each image goes through the passes `earlier`, then `last`. With `last` alone, common JPEGs never
    reach Python. If `output` is of objects, each image keeps the size that its passes give it.
    """

    runs_python = True
    scratch_bytes = OWN_BYTES

    def __init__(
        self, stored: StoredImages, earlier: Sequence[ImagePass], last: ResamplePass, output: Field
    ) -> None:
        self.input, self.output, self.stored = stored.field, output, stored
        self.images, self.earlier, self.last = stored.images, earlier, last
        self.takes_bytes = is_encoded(stored.images)
        self.decodes_files = isinstance(stored.images, Encoding)
        self.slow_routes: set[str] = set()  # Those that its images have taken.
        self._merged: tuple[Stage, ...] = ()

    @property
    def decoding(self) -> Hashable:
        """Equal for stages that make the same image of the same stored value."""
        return self.images

    def merged_with(self, following: Stage) -> Stage | None:
        if not isinstance(following, FusedStage):
            return None
        if following.fusion.scaled_axes and len(self.images.field.shape) < 3:
            return None  # Its means are not for channels, but for frames.
        if (last := self.last.followed_by(following.fusion)) is None:
            return None
        merged = DecodeStage(self.stored, self.earlier, last, following.output)
        merged._merged, merged.slow_routes = (self, following), self.slow_routes
        return merged

    def unmerged(self) -> list[Stage]:
        return list(self._merged or [self])

    def compile(self) -> None:
        _ = [x.compiled for x in (*self.earlier, self.last) if isinstance(x, ResamplePass)]
        if isinstance(self.images, Encoding):
            _ = jpeg.decoder_address(), decode_jpegs.address
            _ = self.stored.watcher and read_sizes.address

    def add_to(self, program: Program, work: Work) -> None:
        decode_together(program, [(self, work)])

    def frames_of(self, work: Work) -> Frames:
        shape = with_channels_of(self.earlier, self.images.field.shape)
        image = Field(shape, self.last.output_dtype)
        return Frames(work, self.output, self.stored.outer, image)

    def with_crops(self, work: Work) -> "DecodeStage":
        """The stage for one run, if its samples' boxes decide how they are cropped."""
        watcher, keys = self.stored.watcher, work.keys[: work.count]
        if not (watcher and watcher.track.croppers):
            return self
        stage = copy.copy(self)
        stage.earlier = [
            watcher.with_crops(x, work.scene, keys) if isinstance(x, ResamplePass) else x
            for x in self.earlier
        ]
        stage.last = watcher.with_crops(self.last, work.scene, keys)
        return stage

    def tell_sizes(self, work: Work, frames: Array, sizes: Array) -> None:
        """Tell whoever watches the height and width of some `frames`, as they are stored."""
        if watcher := self.stored.watcher:
            watcher.note(work.scene, work.keys[: work.count], frames // self.stored.frames, sizes)

    def finish(self, work: Work, frames: Frames, blank: Array) -> None:
        """Make the `blank` frames black, and report the sizes."""
        if blank.any():
            black = np.zeros(1, self.images.field.dtype)
            for resampling in (*self.earlier, self.last):
                black = (
                    resampling.converted(black) if isinstance(resampling, ResamplePass) else black
                )
            frames.clear(np.flatnonzero(blank), black)
        if work.unpadded is not None and any(x.kind == GeometryKind.PAD_TO for x in self.last.ops):
            work.unpadded[...] = frames.sizes.reshape(work.unpadded.shape)
        crop = self.stored.shared_crop
        if work.uncropped is not None and crop is not None and crop < work.uncropped.shape[1]:
            work.uncropped[:, crop] = frames.sizes.reshape(work.count, -1, 2).max(axis=1)


# The fields that are made of the same images, such as two crops of each.
Outputs: TypeAlias = Sequence[tuple[DecodeStage, Work]]


def decode_together(program: Program, outputs: Outputs, keeping: Keeping | None = None) -> None:
    """Run stages with the same `decoding` and stored values, so that each image is decoded once."""
    outputs = [(stage.with_crops(work), work) for stage, work in outputs]
    first, shared = outputs[0]
    places = [stage.frames_of(work) for stage, work in outputs]
    stored, blank = first.stored.of(program, shared), first.stored.blank(shared)
    # All the frames of a sample share its random draws.
    keys = shared.keys.repeat(first.stored.frames)
    if any(stage.stored.watcher for stage, _ in outputs):
        _tell_known_sizes(program, outputs, stored)
    if isinstance(stored, ByteRows):
        if first.images.field.dtype == np.uint8 and not any(x.earlier for x, _ in outputs):
            _decode_jpegs(program, outputs, places, stored, keys, keeping)
        program.run()
        places[0].sizes[list(stored.errors)] = 0
    with program.in_python(Meter.DECODE):
        is_done = np.all([x.sizes[:, 0] for x in places], axis=0) | blank
        for frame in np.flatnonzero(~is_done).tolist():
            if shared.stopping[0]:
                return
            with one_image(shared.image_memory) as reserve:
                _deliver(outputs, places, stored, frame, reserve, keeping)
        for (stage, work), frames in zip(outputs, places, strict=True):
            stage.finish(work, frames, blank)


def _tell_known_sizes(program: Program, outputs: Outputs, stored: ByteRows | Array) -> None:
    """Tell at once the sizes that need no decoding. The others are told one by one."""
    images, sizes = outputs[0][0].stored, np.zeros((len(stored), 2), np.int64)
    with program.in_python(Meter.DECODE):
        if isinstance(stored, ByteRows):
            assert isinstance(images.images, Encoding)
            settings = _jpeg_settings(images.images)
            read_sizes.without_gil(len(stored), stored.records, settings, sizes)
        elif images.is_dense:
            sizes[:] = images.field.shape[-2:]
        found = np.flatnonzero(sizes[:, 0])
        for stage, work in outputs:
            stage.tell_sizes(work, found, sizes[found])


def _jpeg_settings(encoding: Encoding) -> Record:
    return Record(
        SETTINGS,
        decoder=jpeg.decoder_address(),
        asked=jpeg.asked_channels(encoding),
        channels=encoding.channels,
        upright=encoding.upright,
    )


def _decode_jpegs(
    program: Program,
    outputs: Outputs,
    places: list[Frames],
    rows: ByteRows,
    keys: Array,
    keeping: Keeping | None,
) -> None:
    """Deliver what the kernel can: all that fits a thread's own memory, then the rest singly."""
    encoding, shared = outputs[0][0].images, outputs[0][1]
    assert isinstance(encoding, Encoding)
    records, needs = Record(OUTPUT, len(outputs)), np.zeros(len(rows), np.int64)
    for k, ((stage, _), frames) in enumerate(zip(outputs, places, strict=True)):
        records.set(k, addresses=frames.addresses, lengths=frames.lengths, sizes=frames.sizes)
        records.set(k, compiled=stage.last.compiled.record, geometry=Record(AXIS, 2))
    settings = _jpeg_settings(encoding)
    settings.set(outputs=records, output_count=len(records), stopping=shared.stopping)
    if keeping:
        settings.set(
            store=keeping.store.record, store_keys=keeping.keys, meters=program.meters_address
        )

    def run(first: int, end: int, room: int) -> None:
        arguments = (first, end, keys, rows.records, settings, room, needs)
        program.add(Meter.DECODE, decode_jpegs, *arguments)
        program.run()

    if boxed := [frames for frames in places if frames.is_boxed]:
        run(0, len(rows), MEASURE)
        for frames in boxed:
            frames.make_room()
    run(0, len(rows), OWN_BYTES)
    for frame in np.flatnonzero(needs > OWN_BYTES).tolist():
        with one_image(shared.image_memory) as reserve:
            reserve(int(needs[frame]))
            run(frame, frame + 1, int(needs[frame]))


def _deliver(
    outputs: Outputs,
    places: list[Frames],
    stored: ByteRows | Array,
    frame: int,
    reserve: Callable[[int], None],
    keeping: Keeping | None,
) -> None:
    """Make one image's outputs in Python. A fault in any of them fails the whole sample."""
    stage, work = outputs[0]
    sample = frame // stage.stored.frames
    augments = any(not isinstance(x, ResamplePass) for other, _ in outputs for x in other.earlier)
    extra = augments * _AUGMENTED_BYTES_PER_VALUE * math.prod(stage.images.field.shape[:-2])

    def announce(pixels: int, nbytes: int) -> None:
        reserve(nbytes + pixels * extra)

    try:
        image = load_image(stage.images, stored, frame, announce, stage.slow_routes, keeping)
        if augments and keeping:  # A kept image was not announced.
            announce(image[0].size, image.nbytes)
        key = int(work.keys[sample].astype(np.int64))
        for (stage, work), frames in zip(outputs, places, strict=True):
            stage.tell_sizes(work, np.array([frame]), np.array([image.shape[-2:]]))
            passes = (*stage.earlier, stage.last)
            frames.put(frame, *run_passes(image, passes, key, frames.target(frame)))
    except StokerError as error:
        for frames in places:
            frames.clear([frame])
        work.faults.setdefault(sample, stage.stored.named(frame, error))
