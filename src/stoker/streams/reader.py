"""Reads training samples with no Python on the workers, several batches to a call."""

from collections.abc import Callable, Mapping

import numpy as np

from stoker.fields import Array
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.view import View
from stoker.sources.reading.custom import CustomReader, ReadRows, takes_whole_rows
from stoker.sources.reading.reader import PendingRead, Reader, ReadPlan, Request
from stoker.streams.samples import SampleWriter

# Among more runs than this, finding a window's run takes a good part of the time to write it.
_FEW_RUNS = 16

_FirstRows = Callable[[Array], Array]


def open_reader(
    read_rows: ReadRows, writer: SampleWriter | None, view: View, plan: ReadPlan | None
) -> Reader:
    """A `writer` fills each field once and whole, so stacks and the like go through `read_rows`."""
    if writer and takes_whole_rows(view):
        first_rows: _FirstRows = view.samples.rows
        if plan is not None and len(view.table.labels) > _FEW_RUNS:
            first_rows = view.samples.rows(np.arange(len(view.samples))).take
        return _WriterReader(writer, view, first_rows)
    return CustomReader(read_rows, view)


class _WriterReader(Reader):
    """A reader that only queues the kernel of a `SampleWriter`."""

    is_quick_to_queue = True

    def __init__(self, writer: SampleWriter, view: View, first_rows: _FirstRows) -> None:
        self._writer, self.view, self._first_rows = writer, view, first_rows

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        read = _WriterRead(self._first_rows, request)
        stored = {self.view.layouts[name].members[0].name: rows for name, rows in targets.items()}
        self._writer.add_to(program, read.firsts, stored)
        return read


class _WriterRead(PendingRead):
    """The first row of each sample that a queued `SampleWriter` will write."""

    def __init__(self, first_rows: _FirstRows, request: Request) -> None:
        super().__init__()
        self._first_rows = first_rows
        self.firsts = first_rows(request.ids).copy()

    def repeat(self, request: Request) -> None:
        self.firsts[:] = self._first_rows(request.ids)
