"""Reads training samples with no Python on the workers, several batches to a call."""

from collections.abc import Mapping

from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.reading.custom import CustomReader
from stoker.sources.reading.reader import Reader, Reading, Request
from stoker.sources.view import View
from stoker.streams.samples import SampleWriter


class _QueuedReader(Reader):
    is_quick_to_queue = True

    def __init__(self, writer: SampleWriter, view: View) -> None:
        self._writer, self.view = writer, view

    def read(self, program: Program, request: Request, targets: Mapping[str, Rows]) -> Reading:
        reading = _QueuedReading(self.view, request)
        self._writer.add_to(program, reading.firsts, targets)
        return reading


class _QueuedReading(Reading):
    def __init__(self, view: View, request: Request) -> None:
        super().__init__()
        self._samples = view.samples
        self.firsts = view.samples.rows(request.ids).copy()

    def repeat(self, request: Request) -> None:
        self.firsts[:] = self._samples.rows(request.ids)


def open_reader(writer: SampleWriter, view: View) -> Reader:
    """The writer fills whole samples, so selections, patches and windows take the general way."""
    is_whole = len(view.layouts) == len(view.store.columns) and all(
        layout.members[0].name == name and layout.which.ndim == 0 and layout.offsets == 0
        for name, layout in view.layouts.items()
    )
    return _QueuedReader(writer, view) if is_whole and not view.patch else CustomReader(view)
