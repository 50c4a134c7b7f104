"""Reads training samples with no Python on the workers, several batches to a call."""

from collections.abc import Mapping

from stoker.native.program import Program
from stoker.native.rows import Rows
from stoker.sources.model.view import View
from stoker.sources.reading.custom import CustomReader
from stoker.sources.reading.reader import Reader, Reading, Request
from stoker.streams.samples import SampleWriter


def open_reader(writer: SampleWriter, view: View) -> Reader:
    """The writer fills each field once and whole, so stacks and the like take the general way."""
    layouts = view.layouts.values()
    is_whole = not view.patch and all(x.which.ndim == 0 and x.offsets == 0 for x in layouts)
    if is_whole and len({layout.members[0].name for layout in layouts}) == len(layouts):
        return _QueuedReader(writer, view)
    return CustomReader(view)


class _QueuedReader(Reader):
    is_quick_to_queue = True

    def __init__(self, writer: SampleWriter, view: View) -> None:
        self._writer, self.view = writer, view

    def read(self, program: Program, request: Request, targets: Mapping[str, Rows]) -> Reading:
        reading = _QueuedReading(self.view, request)
        stored = {self.view.layouts[name].members[0].name: rows for name, rows in targets.items()}
        self._writer.add_to(program, reading.firsts, stored)
        return reading


class _QueuedReading(Reading):
    def __init__(self, view: View, request: Request) -> None:
        super().__init__()
        self._samples = view.samples
        self.firsts = view.samples.rows(request.ids).copy()

    def repeat(self, request: Request) -> None:
        self.firsts[:] = self._samples.rows(request.ids)
