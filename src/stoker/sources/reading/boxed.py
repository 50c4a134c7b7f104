"""Gathers elements that differ in shape, each into an array of its own."""

import math

import numpy as np

from stoker.fields import VARIES, Array
from stoker.io.byte_rows import ByteRows
from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, address_of, nth_record, record, stack_words
from stoker.native.program import Meter, Program
from stoker.native.records import Record, address, struct
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.layouts import FieldLayout
from stoker.sources.reading.assembly import RowUses, row_uses
from stoker.sources.reading.copying import COPY, TARGET_AXIS, copy_run, describe_copies
from stoker.sources.reading.fixed_read import FixedRead
from stoker.sources.reading.gathers import FindSpan, Gather
from stoker.sources.reading.structs import BOX_WORDS, FAULT, READ, REGION

# The stored rows that go into one element, or into a piece of it.
_RUN = struct("sample", "first", "end", "target", "is_blank")
_ALIGNMENT = 16


class BoxedRows(Gather):
    """A field of ragged rows that are stored flat, or of rows whose shapes differ by part.

    One read's elements lie back to back in new memory, which their arrays share.
    """

    gives_bytes = runs_python = True

    def __init__(self, layout: FieldLayout, find_span: FindSpan, patch_rank: int) -> None:
        self._layout, copies = layout, list(layout.copies())
        self._spans = [find_span(copy, copy.member.column) for copy in copies]
        self._copies = describe_copies(layout, copies, patch_rank)
        widening = (layout.dtype.itemsize / copy.member.dtype.itemsize for copy in copies)
        stored = (x.rows * y.span.usual_row_bytes for x, y in zip(copies, self._spans, strict=True))
        self.sample_bytes = int(max(widening) * sum(stored))

    def compile(self) -> None:
        _ = _copy_runs.address

    def queue(
        self, program: Program, read: FixedRead, name: str, target: SampleAddresses | None
    ) -> None:
        layout, count = self._layout, len(read.positions.rows)
        every, elements = list(row_uses(layout, read.positions)), math.prod(layout.outer_shape)
        shapes = np.empty((count, elements, len(layout.element_shape)), np.int64)
        for uses in every:
            shapes[uses.samples, uses.elements] = self._shapes(uses)
        sizes = shapes.prod(axis=2) * layout.dtype.itemsize
        room = (sizes + -sizes % _ALIGNMENT).ravel()
        # A damaged sample is left as it is, and must show nothing of the process's other memory.
        memory, starts = np.zeros(room.sum() + 1, np.uint8), room.cumsum() - room
        addresses = (address(memory) + starts).reshape(count, elements)
        program.hold(memory)
        for number, (uses, span) in enumerate(zip(every, self._spans, strict=True)):
            places = (uses.samples, uses.elements)
            runs, copies = self._describe(number, uses, shapes[places], addresses[places])
            arguments = (read.records[span], read.where[span], len(runs), runs, copies)
            program.add(Meter.READ, _copy_runs, *arguments)
        if target is None:
            read.byte_rows[name] = ByteRows.in_memory(addresses.ravel(), sizes.ravel(), memory)
            read.byte_rows[name].shapes = shapes.reshape(len(starts), -1)
            return
        with program.in_python(Meter.READ):
            pairs = zip(shapes.reshape(len(starts), -1).tolist(), starts.tolist(), strict=True)
            arrays = (np.ndarray(shape, layout.dtype, memory, start) for shape, start in pairs)
            boxes = target.as_array(layout.field, count)
            boxes[...] = np.fromiter(arrays, object, len(starts)).reshape(boxes.shape)

    def _shapes(self, uses: RowUses) -> Array:
        """That of the element which each use goes into."""
        layout, column = self._layout, uses.member.column
        own = column.shapes[column.row_starts.searchsorted(uses.rows, side="right") - 1]
        if column.offsets:
            first, end = column.stored_rows(uses.rows)
            own[:, 0] = (end - first) * ~uses.is_blank
        axes = layout.axes_of(uses.member)
        shapes = np.tile(layout.element_shape, (len(own), 1))
        for axis, lengths in zip(axes, own.T[0 if column.offsets else 1 :], strict=False):
            if layout.element_shape[axis] == VARIES:
                shapes[:, axis] = lengths
        return shapes

    def _describe(
        self, number: int, uses: RowUses, shapes: Array, addresses: Array
    ) -> tuple[Record, Record]:
        """A _RUN and a COPY for each use, given the shape and address of its element."""
        layout, column = self._layout, uses.member.column
        strides = np.full_like(shapes, layout.dtype.itemsize)
        strides[:, :-1] *= shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
        if layout.joint:
            axis, lengths = layout.joint
            addresses = addresses + sum(lengths[: uses.piece]) * strides[:, axis]
            shapes[:, axis] = lengths[uses.piece]
        runs, copies = Record(_RUN, len(shapes)), Record(COPY, len(shapes))
        runs["sample"][:], runs["target"][:] = uses.samples, addresses
        axes = np.zeros((len(shapes), 1 + len(column.row_shape)), TARGET_AXIS)
        if column.offsets:  # Its stored rows are the element's first axis.
            runs["first"][:], own = column.stored_rows(uses.rows).first, axes
            runs["end"][:] = runs["first"] + shapes[:, layout.axes_of(uses.member)[0]]
        else:
            runs["first"][:], runs["end"][:], own = uses.rows, uses.rows + 1, axes[:, 1:]
            runs["is_blank"][:] = uses.is_blank
        chosen = layout.axes_of(uses.member)[: own.shape[1]]
        own["length"], own["stride"] = shapes[:, chosen], strides[:, chosen]
        copies.array[:] = self._copies.array[number]
        copies.point("axes", axes, np.arange(len(axes)))
        return runs, copies


@Kernel
def _copy_runs(read_at: int, where: Int64s, count: int, runs: int, copies: int) -> None:
    read, box = record(read_at, READ), address_of(stack_words(BOX_WORDS))
    for k in range(count):
        run, copy = nth_record(runs, _RUN, k), nth_record(copies, COPY, k)
        if not nth_record(read.faults, FAULT, run.sample).code:
            region, rows = record(where[run.sample], REGION), (run.first, run.end)
            copy_run(read, run.sample, copy, region, *rows, run.target, run.is_blank != 0, box)
