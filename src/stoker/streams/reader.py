"""Reads training samples with no Python on the workers, several batches to a call."""

from collections.abc import Mapping

from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.sources.model.view import View
from stoker.sources.reading.custom import CustomReader, ReadRows, takes_whole_rows
from stoker.sources.reading.reader import PendingRead, Reader, ReadPlan, Request
from stoker.streams.samples import SampleWriter


def open_reader(
    read_rows: ReadRows, writer: SampleWriter | None, view: View, plan: ReadPlan | None
) -> Reader:
    """A `writer` fills each field once and whole, so stacks and the like go through `read_rows`."""
    if writer and takes_whole_rows(view):
        return _WriterReader(writer, view)
    return CustomReader(read_rows, view)


class _WriterReader(Reader):
    """A reader that only queues the kernel of a `SampleWriter`."""

    is_quick_to_queue = True

    def __init__(self, writer: SampleWriter, view: View) -> None:
        self._writer, self.view = writer, view

    def read(
        self, program: Program, request: Request, targets: Mapping[str, SampleAddresses]
    ) -> PendingRead:
        read = _WriterRead(self.view, request)
        stored = {self.view.layouts[name].members[0].name: rows for name, rows in targets.items()}
        self._writer.add_to(program, read.firsts, stored)
        return read


class _WriterRead(PendingRead):
    """The first row of each sample that a queued `SampleWriter` will write."""

    def __init__(self, view: View, request: Request) -> None:
        super().__init__()
        self._samples = view.samples
        self.firsts = view.samples.rows(request.ids).copy()

    def repeat(self, request: Request) -> None:
        self.firsts[:] = self._samples.rows(request.ids)
