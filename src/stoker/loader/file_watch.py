"""Notices when files have changed under what a loader keeps or holds open."""

import functools
import time
from collections.abc import Collection
from typing import TypeAlias

from stoker.errors import DataError
from stoker.io.failures import ChangedError
from stoker.io.objects import Objects
from stoker.sources.model.view import View
from stoker.threads import Future

# An endless loop checks its files between epochs, but spends only this share of its time on it.
_CHECKING_SHARE = 0.005
_MOST_CHECKED = 256  # Of remote files, since each takes a request.

# For each file, the stamp that its check gave, or the kind of error that it raised.
FileStates: TypeAlias = dict[Objects, int | type[DataError]]


class FileWatch:
    """Checks the files of `view`, of which the columns named in `streamed` are not kept."""

    def __init__(self, view: View, streamed: Collection[str]) -> None:
        self._table, self._streamed = view.table, streamed
        self.on_opening = FileStates()  # As they were when the pipeline was opened.
        self.next_check = 0.0  # The time from which an endless loop can afford one.

    def check(self, *, raises: bool) -> FileStates:
        start, states = time.perf_counter(), FileStates()
        for objects in self._checked:
            try:
                states[objects] = objects.check()
            except DataError as error:
                if raises:
                    raise
                states[objects] = type(error)
        self.next_check = start + (time.perf_counter() - start) / _CHECKING_SHARE
        return states

    def start_remote_checks(self) -> list[Future[None]]:
        objects = self._table.objects if self._table.is_remote else ()
        return [x for y in objects[:: len(objects) // _MOST_CHECKED + 1] for x in y.start_check()]

    def shows_change(self, states: FileStates) -> bool:
        """What was read on opening still stands for a file that is deleted, or out of reach."""
        return any(
            now != self.on_opening[x] and (isinstance(now, int) or now is ChangedError)
            for x, now in states.items()
        )

    @functools.cached_property
    def _checked(self) -> list[Objects]:
        """A look at each of a million chunk files would hold up every epoch."""
        streamed = self._streamed
        return list(
            dict.fromkeys(
                objects
                for column in self._table.columns
                for part in column.parts
                for objects in part.objects
                if not (objects.is_checked_by_reads and part.index and column.name in streamed)
            )
        )
