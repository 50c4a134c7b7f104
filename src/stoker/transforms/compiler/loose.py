"""Loose fields: those whose shape differs from batch to batch, as after PadTo("longest")."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.devices.host import ALIGNMENT, aligned_empty
from stoker.fields import VARIES, Array, Field
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import NO_SAMPLES, SampleAddresses
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.stage import Stage, Work


def new_bytes(nbytes: int) -> Array:
    return aligned_empty((nbytes,), np.dtype(np.uint8))


@dataclass(slots=True)
class LooseBatches(SampleAddresses):
    """Some batches of one field, which get their memory only once a stage knows their shapes."""

    allocate: Callable[[int], Array] = new_bytes
    arrays: list[Array] = field(default_factory=list)

    @classmethod
    def empty(cls, allocate: Callable[[int], Array] = new_bytes) -> "LooseBatches":
        return cls(0, NO_SAMPLES.offsets, None, allocate)

    @classmethod
    def of(cls, array: Array) -> "LooseBatches":
        """One batch, which any stage can read."""
        rows = SampleAddresses.of(array)
        return cls(rows.base, rows.offsets, array, arrays=[array])

    def make(self, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]) -> list[Array]:
        """An aligned array for each batch."""
        if dtype.hasobject:
            self.arrays = [np.empty(shape, dtype) for shape in shapes]
            return self.arrays
        room = (-(-math.prod(x) * dtype.itemsize // ALIGNMENT) * ALIGNMENT for x in shapes)
        *starts, end = itertools.accumulate(room, initial=0)
        memory = self.allocate(end)
        self.arrays = [np.ndarray(x, dtype, memory, y) for x, y in zip(shapes, starts, strict=True)]
        return self.arrays


def source_batches(stage: Stage, work: Work) -> list[Array]:
    if isinstance(work.source, LooseBatches):
        return work.source.arrays
    return [work.source.as_array(stage.input, work.count)]


def target_batches(stage: Stage, work: Work, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The arrays that a stage is to fill, given each batch's whole shape."""
    if stage.is_loose:
        assert isinstance(work.target, LooseBatches)
        return work.target.make(shapes, stage.output.dtype)
    sizes = [shape[0] for shape in shapes]
    places = zip(sizes, itertools.accumulate(sizes, initial=0), strict=False)
    return [work.target.as_array(stage.output, size, first) for size, first in places]


def fits(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    pairs = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(wanted in (x, VARIES) for x, wanted in pairs)


def common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """VARIES where shapes of one rank differ."""
    return tuple(x[0] if len(set(x)) == 1 else VARIES for x in zip(*shapes, strict=True))


def widened(batch: Array, loose: Field) -> Array:
    """A copy, with each varying axis twice as long. What a function makes of it shows which of
    its own axes vary."""
    for axis, length in enumerate(loose.shape, 1):
        if length == VARIES:
            batch = np.concatenate([batch, batch], axis)
    return batch.copy()


def compute(fusion: Fusion, values: Array, target: Array) -> None:
    """Do the arithmetic of `fusion` in NumPy. `values` has its source's axes last."""
    if not fusion.changes_values:
        target[...] = values
        return
    dtype = fusion.arithmetic_dtype
    result = target if target.dtype == dtype else np.empty(target.shape, dtype)
    with np.errstate(all="ignore"):
        if scaling := fusion.scaling:
            np.subtract(values, scaling.shift.astype(dtype), result, dtype=dtype, casting="unsafe")
            result *= scaling.scale.astype(dtype)
        else:
            np.divide(values, dtype.type(fusion.divisor), result, dtype=dtype, casting="unsafe")
        if result is not target:
            target[...] = result


class LooseStage(Stage):
    """The stage that converts, scales and transposes a loose field.

    Kernels are compiled for one shape, so it leaves that to NumPy.
    """

    runs_python = takes_several_batches = True

    def __init__(self, fusion: Fusion, planned: Field) -> None:
        self.input, self.output = fusion.input, fusion.output
        self._fusion = fusion
        self._planned = Field(tuple(planned.shape[k] for k in fusion.axes), self.output.dtype)

    @property
    def planned(self) -> Field:
        return self._planned

    def add_to(self, program: Program, work: Work) -> None:
        axes = (0, *(axis + 1 for axis in self._fusion.axes))
        with program.in_python(Meter.TRANSFORM):
            sources = source_batches(self, work)
            targets = target_batches(self, work, [x.transpose(axes).shape for x in sources])
            for source, target in zip(sources, targets, strict=True):
                compute(self._fusion, source, target.transpose(np.argsort(axes)))
