"""The stage that pads arrays of different shapes into batches."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import ConfigError
from stoker.fields import VARIES, Array, Field
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, Int64s, copy_bytes, record
from stoker.native.program import Meter, Program
from stoker.native.records import Record, address, struct
from stoker.transforms.compiler.fusion import Fusion
from stoker.transforms.compiler.loose import LooseBatches, compute, target_batches
from stoker.transforms.compiler.stage import Stage, Work
from stoker.transforms.ragged.boxes import Boxes
from stoker.transforms.ragged.rows import RaggedRows, find_rows

# How arrays are padded. Their axes after the last padded one are copied as one.
_LAYOUT = struct(
    "rank",  # Of the arrays.
    "last",  # The last padded axis.
    "step",  # The bytes of one index on that axis.
    "fills",  # For each channel, `fill_bytes` of its fill, repeated.
    "fill_bytes",
    "channel_axis",  # Or -1, if there is one fill.
)
_FILL_BYTES = 4096


class Padded(NamedTuple):
    """The axes of an array that are padded at their ends, and to which lengths."""

    axes: tuple[int, ...]
    lengths: tuple[int, ...]  # VARIES stands for the batch's longest, up to the next `multiple`.
    multiple: int
    fill: Array  # In the output's type: one value, or one for each entry of axis -3.


class PadStage(Stage):
    """The stage that pads each array of a field of objects, after the arithmetic of `values`."""

    runs_python = takes_several_batches = True

    def __init__(self, stored: Field, boxes: Boxes, padded: Padded, values: Fusion) -> None:
        self._content, self._padded, self._values = boxes.content, padded, values
        self._axes, self._rows_per_sample = list(padded.axes), math.prod(stored.shape)
        shape = np.array(boxes.content.shape)
        shape[self._axes] = padded.lengths
        self.input, self.output = stored, Field((*stored.shape, *shape), values.output.dtype)
        self.takes_bytes = boxes.as_bytes
        self._shape = shape
        usual = self._full_shapes(np.array([boxes.longest or shape]))[0]
        self._planned = Field((*stored.shape, *usual), self.output.dtype)
        # The rows as they were read, and padded once more if their values are yet to change.
        copies = 1 + values.changes_values
        self.working_bytes = copies * Field(self._planned.shape, boxes.content.dtype).nbytes
        self._layout = self._describe(padded.fill)
        self._stored_layout = self._describe(np.zeros(1, boxes.content.dtype))

    @property
    def planned(self) -> Field:
        return self._planned

    def compile(self) -> None:
        _ = _pad_rows.address

    def add_to(self, program: Program, work: Work) -> None:
        with program.in_python(Meter.READ):
            rows = find_rows(work, self.input, self._content)
        with program.in_python(Meter.TRANSFORM):
            if not self.is_loose:
                self._leave_out_longer(rows, work)
            if work.unpadded is not None:
                work.unpadded[...] = rows.shapes[:, self._axes].reshape(work.unpadded.shape)
            sizes = work.sizes or [work.count]
            counts = [size * self._rows_per_sample for size in sizes]
            firsts = [0, *itertools.accumulate(counts[:-1])]
            full = self._full_shapes(np.maximum.reduceat(rows.shapes, firsts))
            shapes = [(n, *self.input.shape, *x) for n, x in zip(sizes, full.tolist(), strict=True)]
            targets = target_batches(self, work, shapes)
            if self._values.changes_values:
                stored = LooseBatches.empty().make(shapes, self._content.dtype)
                _pad(rows, counts, full, stored, self._stored_layout)
                for values, target in zip(stored, targets, strict=True):
                    compute(self._values, values, target)
                rows.addresses[:] = 0  # Only the fill is left to write.
            _pad(rows, counts, full, targets, self._layout)

    def _full_shapes(self, longest: Array) -> Array:
        rounded_up = longest + -longest % self._padded.multiple
        return np.where(self._shape == VARIES, rounded_up, self._shape)

    def _leave_out_longer(self, rows: RaggedRows, work: Work) -> None:
        for index in np.flatnonzero((rows.shapes > self._shape).any(axis=1)).tolist():
            work.faults[index // self._rows_per_sample] = ConfigError(
                f"its shape {tuple(rows.shapes[index].tolist())} is larger than PadTo's size, "
                f'{tuple(self._shape.tolist())}; raise the size, use PadTo("longest"), or cut '
                "rows before it, as with PerSample(lambda row: row[:size])"
            )
            rows.shapes[index] = 0

    def _describe(self, fill: Array) -> Record:
        shape, last = self._content.shape, max(self._axes)
        fills = fill.repeat(_FILL_BYTES // fill.itemsize + 1).reshape(len(fill), -1)
        channel_axis = len(shape) - 3 if len(fill) > 1 else -1
        if len(fill) > 1 and not 0 <= channel_axis < last:
            raise ConfigError("a fill for each channel needs images, of (channels, height, width)")
        return Record(
            _LAYOUT,
            rank=len(shape),
            last=last,
            step=math.prod(shape[last + 1 :]) * fill.itemsize,
            fills=fills,
            fill_bytes=fills[0].nbytes,
            channel_axis=channel_axis,
        )


def _pad(
    rows: RaggedRows, counts: Sequence[int], full: Array, targets: list[Array], layout: Record
) -> None:
    batches = np.array([(count, address(x)) for count, x in zip(counts, targets, strict=True)])
    _pad_rows.without_gil(len(batches), batches, full, rows.addresses, rows.shapes, layout)


@Kernel
def _pad_rows(
    count: int, batches: Int64s, full: Int64s, sources: Int64s, shapes: Int64s, layout_at: Address
) -> None:
    """`batches` has each one's number of arrays and its address, and `full` its padded shape.

    Of an array whose address is 0, only the padding is written.
    """
    layout, number = record(layout_at, _LAYOUT), 0
    rank, last, step = layout.rank, layout.last, layout.step
    for batch in range(count):
        target, lines = batches[2 * batch + 1], 1
        for axis in range(last):
            lines *= full[batch * rank + axis]
        line_bytes = full[batch * rank + last] * step
        for _ in range(batches[2 * batch]):
            source = sources[number]
            for line in range(lines):
                shown, rest, fill = shapes[number * rank + last] * step, line, layout.fills
                for axis in range(last - 1, -1, -1):
                    rest, index = divmod(rest, full[batch * rank + axis])
                    if index >= shapes[number * rank + axis]:
                        shown = 0
                    if axis == layout.channel_axis:
                        fill += index * layout.fill_bytes
                if source:
                    copy_bytes(target, source, shown)
                    source += shown
                _repeat(target + shown, line_bytes - shown, fill, layout.fill_bytes)
                target += line_bytes
            number += 1


@helper
def _repeat(target: int, nbytes: int, pattern: int, pattern_bytes: int) -> None:
    for done in range(0, nbytes, pattern_bytes):
        copy_bytes(target + done, pattern, min(pattern_bytes, nbytes - done))
