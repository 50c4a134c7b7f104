"""The stages that tell a chain what the first images are like."""

import abc
from collections.abc import Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array, Field
from stoker.native.program import Meter, Program
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.images.decoding import StoredImages
from stoker.transforms.images.loading import is_encoded, load_image
from stoker.transforms.images.passes import ImagePass, size_after


class _FirstImageStage(Stage):
    """A stage that gives two numbers about each sample's first image."""

    runs_python = True

    def __init__(self, stored: StoredImages) -> None:
        self.input, self.output = stored.field, Field((2,), np.int64)
        self.takes_bytes = is_encoded(stored.images)
        self._stored = stored

    @abc.abstractmethod
    def _measure(self, image: Array) -> Sequence[int]: ...

    def add_to(self, program: Program, work: Work) -> None:
        stored = self._stored.of(program, work)
        firsts = self._stored.blank(work).reshape(work.count, -1).argmin(axis=1).tolist()
        with program.in_python(Meter.DECODE):
            for sample, numbers in enumerate(work.target.as_array(self.output, work.count)):
                frame = sample * self._stored.frames + firsts[sample]
                try:
                    numbers[:] = self._measure(load_image(self._stored.images, stored, frame))
                except DataError as error:
                    work.faults[sample] = self._stored.named(frame, error)


class MeasuringStage(_FirstImageStage):
    """Gives the height and width after `passes`."""

    def __init__(self, stored: StoredImages, passes: Sequence[ImagePass]) -> None:
        super().__init__(stored)
        self._passes = passes

    def _measure(self, image: Array) -> Sequence[int]:
        return size_after(self._passes, image.shape[-2:])


class TypingStage(_FirstImageStage):
    """Gives the number of channels, and the code point of the dtype's character."""

    def _measure(self, image: Array) -> Sequence[int]:
        return len(image), ord(image.dtype.char)
