"""The base of readers that add to the work of another."""

from collections.abc import Iterator, Sequence

from stoker.fields import Array
from stoker.io.fetch_queue import FetchQueue
from stoker.sources.model.view import View
from stoker.sources.reading.reader import LoadedBlock, PlannedBlock, Reader, Warming, WarmUp


class ReaderWrapper(Reader):
    """A reader that leaves to `inner` all that it does not override."""

    def __init__(self, view: View, inner: Reader) -> None:
        self.view, self.inner, self.open_files = view, inner, inner.open_files
        self.zero_copy, self.byte_fields = inner.zero_copy, inner.byte_fields
        self.held_bytes = inner.held_bytes

    def prepare(self, reads: int, samples: int) -> None:
        self.inner.prepare(reads, samples)

    def plan_blocks(self, ids: Array, keys: Array, sizes: list[int]) -> Sequence[PlannedBlock]:
        return self.inner.plan_blocks(ids, keys, sizes)

    def fetch_ahead(self, ids: Array, attempt: int, queue: FetchQueue) -> LoadedBlock:
        return self.inner.fetch_ahead(ids, attempt, queue)

    def lacks_bytes(self, attempt: int, queue: FetchQueue) -> bool:
        return self.inner.lacks_bytes(attempt, queue)

    def warn_of_absent(self) -> None:
        self.inner.warn_of_absent()

    def warm_ups(self, block: LoadedBlock, warming: Warming) -> Iterator[WarmUp | None]:
        return self.inner.warm_ups(block, warming)
