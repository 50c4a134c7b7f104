"""Shows how far opening has come, once it takes long: on a terminal or in a notebook, on rank 0."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.live import Live
from rich.text import Text

from stoker.launchers import find_ranks
from stoker.prefetch.work_queue import Task
from stoker.threads import NAP_SECONDS, Future

Item = TypeVar("Item")

_QUIET_SECONDS, _REPORT_SECONDS = 1.0, 0.25


class Progress:
    """One line, such as "Opening part_0.h5: 1,200 of 5,000 files"."""

    def __init__(self, task: str, total: int | None = None, unit: str = "files") -> None:
        self.entries = 0
        self.is_over = False  # Threads that still work should then give up.
        self._task, self._ending = task, f" of {total:,} {unit}" if total else f" {unit}"
        self._due = time.monotonic() + _QUIET_SECONDS
        self._line: Live | None = None
        self._lock = threading.Lock()  # Several threads may report.

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.is_over = True
        if self._line:
            self._line.update(self._text())
            self._line.stop()

    def report(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _REPORT_SECONDS
        with self._lock:
            if self._line:
                self._line.update(self._text(), refresh=True)
            elif not self.is_over and (console := _watched_console()):
                self._line = Live(
                    self._text(), console=console, auto_refresh=False, redirect_stdout=False
                )
                self._line.start(refresh=True)
            else:
                self._due = math.inf

    def counting(self, items: Iterable[Item]) -> Iterator[Item]:
        """The same items. Each counts once the next is asked for."""
        for item in items:
            yield item
            self.entries += 1
            self.report()

    def wait_for(self, work: Future[Item] | Task[Item]) -> Item:
        self.report()
        while not work.wait(NAP_SECONDS):
            self.report()
        return work.result()

    def _text(self) -> Text:
        return Text(f"{self._task}: {self.entries:,}{self._ending}")


def _watched_console() -> Console | None:
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return None
    ranks = find_ranks()
    return None if (ranks.local_rank if ranks.rank is None else ranks.rank) else console
