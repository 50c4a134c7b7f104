"""Feeds over stored rows, which a worker reads ahead of the consumer."""

import abc
import collections
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TypeAlias

from stoker.prefetch.pool import Pool
from stoker.streams.clock import parse_seconds, seconds_until
from stoker.streams.feeds.feed import Counts, EndOfStream, Feed, FeedCursor, TimedRows
from stoker.streams.feeds.ids import SeriesIds
from stoker.streams.feeds.order import OrderPolicy, Sorter
from stoker.streams.feeds.start import Start
from stoker.threads import ThreadEvent

# Blocks as they are stored. None means that there is nothing now, and asks for a pause.
Blocks: TypeAlias = Iterator[TimedRows | None]

_BLOCKS_AHEAD = 2


class StoredFeed(Feed):
    """A feed over a file or a table, which can be read again from the start."""

    def __init__(
        self,
        name: str,
        fields: tuple[str, ...],
        ids: SeriesIds,
        policy: OrderPolicy,
        follow: bool,
        poll: float,
    ) -> None:
        super().__init__(name, fields, ids)
        self._policy = policy
        self._follow = follow
        self._poll = parse_seconds(poll, "poll")

    @property
    def _is_finished(self) -> bool:
        return not self._follow

    @abc.abstractmethod
    def _blocks(self, follow: bool, start: Start | None) -> Blocks:
        """One reading. A worker takes its blocks, so the work belongs in a generator."""

    def _open(self, live: bool, start: Start | None = None) -> FeedCursor:
        return self._cursor(self._blocks(live and self._follow, start), self._policy)

    def _cursor(self, blocks: Blocks, policy: OrderPolicy) -> FeedCursor:
        self.counts = Counts()
        sorter = Sorter(self._name, len(self.fields), self._ids, policy, self.counts)
        return _ReadAhead(blocks, sorter, self._poll)


class _ReadAhead(FeedCursor):
    """A cursor whose worker thread reads a few blocks ahead of the consumer."""

    def __init__(self, blocks: Blocks, sorter: Sorter, poll: float) -> None:
        self._sorter = sorter
        self._ended = False
        self._stop = ThreadEvent()
        self._pool = Pool(1)
        # Made after the pool's finaliser, so that at exit it wakes the worker first.
        weakref.finalize(self, self._stop.set)
        # Only the work refers to `blocks`, so its file or connection closes once that is gone.
        self._work: Callable[[], TimedRows | None] | None
        self._work = work = functools.partial(_next_block, blocks, self._stop, poll)
        self._tasks = collections.deque(self._pool.submit(work) for _ in range(_BLOCKS_AHEAD))
        self._closing = threading.Lock()

    def take(self, deadline: float | None) -> TimedRows | None:
        if not self._ended and not self._tasks[0].wait(seconds_until(deadline)):
            return None
        with self._closing:
            if self._ended or self._work is None:
                raise EndOfStream("the feed has ended")
            # A failed task stays at the front, so every later call fails in the same way.
            rows = self._tasks[0].result()
            if rows is None:
                self._ended = True
                return self._sorter.finish()
            rows = self._sorter.admit(rows)
            self._tasks.popleft()
            self._tasks.append(self._pool.submit(self._work))
            return rows

    def close(self) -> None:
        with self._closing:
            self._ended, self._work = True, None
        self._stop.set()
        self._pool.close()


def _next_block(blocks: Blocks, stop: ThreadEvent, poll: float) -> TimedRows | None:
    for rows in blocks:
        if rows is not None or stop.wait(poll):
            return rows
    return None
