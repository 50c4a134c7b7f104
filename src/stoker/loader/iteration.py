"""The `for` loops over a loader: where each stands, and which of them has the threads."""

import copy
import inspect
import weakref
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, Self

from stoker.cleanup import clear_own_frames
from stoker.errors import StokerError, warn
from stoker.loader.engine import LoaderEngine
from stoker.loader.order.cursor import Cursor, Segment
from stoker.loader.order.epoch import LOOP


@dataclass
class Iteration:
    """One `for` loop over a loader, and its place. It gets a cursor once the rank is known."""

    epoch: int
    restored: list[Segment] = field(default_factory=list)
    cursor: Cursor | None = None
    used: bool = False  # It has delivered a batch, so the next loop starts another epoch.
    pinned: bool = False  # `set_epoch` asked for this epoch, even if nothing is left of it.
    loaded: bool = False  # Its place came from `load_state_dict`.
    # Where its batches began, and how many of them the caller has received.
    origin: Cursor | None = None
    given: int = 0

    def place(self) -> tuple[int, list[Segment]]:
        return (
            (self.cursor.epoch, self.cursor.segments)
            if self.cursor
            else (self.epoch, self.restored)
        )

    def move(self, epoch: int, segments: list[Segment]) -> None:
        self.epoch, self.restored, self.cursor = epoch, segments, None
        self.used = self.pinned = self.loaded = False
        self.origin, self.given = None, 0

    def rewound(self, batches: int) -> Cursor | None:
        """The cursor as it was so many of the caller's batches ago, or at the origin."""
        cursor = copy.copy(self.origin)
        if cursor and self.given > batches:
            cursor.step(self.given - batches)
        return cursor


class Iterations:
    """All the loops over one loader, of which the `current` one tells the loader's place."""

    def __init__(self, engine: LoaderEngine, current: Iteration) -> None:
        self.engine, self.current = engine, current
        self._active: weakref.ref[BatchIterator] | None = None
        self._closed = False

    def start(
        self, iterator: "BatchIterator", own: Iteration | None
    ) -> tuple[Iteration, Generator[Any, None, None]]:
        """Give the threads to `iterator`. One that had them goes on later, if it is asked to."""
        iteration = self.take_up(own)
        self._active = weakref.ref(iterator)
        return iteration, self.engine.batches(self.cursor(iteration))

    def take_up(self, own: Iteration | None = None) -> Iteration:
        """Make `own` the current loop, or else the one that comes next."""
        self.require_open()
        self.suspend()
        self.current = own or self._next()
        return self.current

    def cursor(self, of: Iteration) -> Cursor:
        engine = self.engine
        if of.cursor is None or of.cursor.config != engine.config:
            of.cursor = Cursor.after(engine.total, engine.config, *of.place())
            of.origin = None
        return of.cursor

    def suspend(self) -> None:
        """Stop the threads of the loop that has them."""
        if iterator := self._active and self._active():
            iterator.suspend()

    def close(self) -> None:
        self._closed = True
        self.suspend()
        self.engine.release()

    def require_open(self) -> None:
        if self._closed:
            raise StokerError("this loader is closed")

    def _next(self) -> Iteration:
        current, before = self.current, self.current.cursor
        self.engine.follow_launch()
        cursor = self.cursor(current)
        if current.used and not cursor.finished and (before or cursor).config.world_size > 1:
            warn(
                f"a new loop starts while epoch {cursor.epoch} is unfinished; unless every rank "
                "does the same, they now disagree on the epoch, so call set_epoch() first"
            )
        if current.used or (cursor.finished and cursor.segments and not current.pinned):
            return Iteration(cursor.epoch + 1)
        current.used = cursor.finished
        return current


class BatchIterator:
    """What `iter(loader)` gives.

    It touches nothing until its first batch is asked for. After an error it tries that batch again.
    """

    def __init__(
        self, iterations: Iterations, as_tuple: bool, own: Iteration | None = None
    ) -> None:
        self._iterations = iterations
        self._as_tuple = as_tuple
        self._iteration = own
        self._batches: Generator[Any, None, None] | None = None
        self._ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            while not self._ended:
                if self._batches is None or self._iteration is None:
                    self._begin()
                    continue
                if (batch := next(self._batches, None)) is not None:
                    if self._as_tuple:
                        batch = tuple(batch.values())
                    # Python looks for signals only at calls and loops, so none comes from here on.
                    self._iteration.used = True
                    self._iteration.given += 1
                    return batch
                self._batches, cursor = None, self._iteration.cursor
                self._ended = bool(cursor and cursor.finished and cursor.config.last != LOOP)
        except BaseException as error:
            self._rewind()
            clear_own_frames(error)
            raise
        raise StopIteration

    def _begin(self) -> None:
        iteration, batches = self._iterations.start(self, self._iteration)
        if iteration.origin is None:
            iteration.given, iteration.origin = 0, copy.copy(iteration.cursor)
        self._iteration, self._batches = iteration, batches

    def _rewind(self) -> None:
        """Uncount a batch that an interrupt kept from the caller."""
        if self._batches and self._iteration and not _is_running(self._batches):
            self._iteration.cursor = self._iteration.rewound(0)
            self.suspend()

    def suspend(self) -> None:
        batches, self._batches = self._batches, None
        if batches and not _is_running(batches):
            batches.close()


def _is_running(batches: Generator[Any, None, None]) -> bool:
    return inspect.getgeneratorstate(batches) == inspect.GEN_RUNNING
