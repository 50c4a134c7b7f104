"""The ways in which a field is taken from rows that are ready."""

import abc
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from stoker.fields import Array
from stoker.native.program import Meter, Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.columns import Column
from stoker.sources.model.layouts import FieldLayout, RowCopy
from stoker.sources.reading.copying import (
    copy_elements,
    copy_rows,
    describe_copies,
    find_addresses,
    is_verbatim,
)
from stoker.sources.reading.fixed_read import FixedRead
from stoker.sources.reading.span_reader import SpanReader

# Gives the reader of the span that holds a copy's rows of one column.
FindSpan: TypeAlias = Callable[[RowCopy, Column], SpanReader]


class Gather(abc.ABC):
    """What makes one field, once the spans of a read have their rows."""

    is_zero_copy = False  # Whether its samples can be used where they lie, with no target.
    gives_bytes = False  # Whether it gives `ByteRows` if it has no target.
    runs_python = False
    sample_bytes = 0  # What a sample takes beside its target.

    @abc.abstractmethod
    def queue(
        self, program: Program, read: FixedRead, name: str, target: SampleAddresses | None
    ) -> None: ...

    @abc.abstractmethod
    def compile(self) -> None: ...


class WholeRows(Gather):
    """A field that is one stored row as it is."""

    is_zero_copy = True

    def __init__(self, layout: FieldLayout, find_span: FindSpan) -> None:
        (self._copy,) = layout.copies()
        self._span = find_span(self._copy, self._copy.member.column)
        self._blank = np.zeros(layout.field.nbytes, np.uint8)

    @staticmethod
    def suits(layout: FieldLayout, find_span: FindSpan) -> bool:
        if layout.which.size != 1 or layout.patched:
            return False
        (copy,) = layout.copies()
        column = copy.member.column
        span = find_span(copy, column)
        fills_row = not column.row_shape or bool((column.row_bytes == layout.field.nbytes).all())
        is_dense = fills_row and span.has_dense_rows
        may_be_padding = span.has_limits and copy.offset != 0
        return is_dense and not may_be_padding and is_verbatim(copy.member, layout.dtype)

    def compile(self) -> None:
        _ = find_addresses.address, copy_rows.address

    def queue(
        self, program: Program, read: FixedRead, name: str, target: SampleAddresses | None
    ) -> None:
        span, addresses = self._span, np.empty(len(read.positions.rows), np.int64)
        row = (self._copy.offset, self._copy.member.stored[0].offset)
        arguments = (read.records[span], read.where[span], addresses, *row, self._blank)
        program.add(Meter.READ, find_addresses, *arguments)
        if target is None:
            read.zero_copy[name] = SampleAddresses(0, addresses)
        else:
            queue_copy(program, addresses, len(self._blank), target)


class ElementCopies(Gather):
    """A field of one shape that is copied together, out of each span that it draws on."""

    def __init__(self, layout: FieldLayout, find_span: FindSpan, patch_rank: int) -> None:
        by_span: dict[SpanReader, list[RowCopy]] = {}
        for copy in layout.copies():
            if not copy.member.sparse:
                by_span.setdefault(find_span(copy, copy.member.column), []).append(copy)
        self._copies = {x: describe_copies(layout, y, patch_rank) for x, y in by_span.items()}

    def compile(self) -> None:
        _ = copy_elements.address

    def queue(
        self, program: Program, read: FixedRead, name: str, target: SampleAddresses | None
    ) -> None:
        assert target
        for span, copies in self._copies.items():
            arguments = (read.records[span], read.where[span], copies, len(copies))
            program.add(Meter.READ, copy_elements, *arguments, target.base, target.offsets)


def queue_copy(program: Program, addresses: Array, nbytes: int, target: SampleAddresses) -> None:
    arguments = (len(addresses), addresses, nbytes, target.base, target.offsets)
    program.add(Meter.READ, copy_rows, *arguments)
