"""Starts fetches in the order of their need, as fast as memory for their bytes comes free."""

import collections
import itertools
from collections.abc import Iterable

import numpy as np

from stoker.fields import Array
from stoker.io.fetch import Fetch
from stoker.native.compile import Kernel
from stoker.native.memory import Address, atomic_load, atomic_store, call
from stoker.threads import DaemonThread

# A fetch holds this part of the budget, within limits, so that memory comes free in small steps.
_STEPS, _LEAST_BYTES, _MOST_BYTES = 16, 64 << 10, 8 << 20
_SHORTEST_NAP_MICROSECONDS, _LONGEST_NAP_MICROSECONDS = 200, 5000


def fetch_size(budget: int) -> int:
    """About how many bytes each fetch in a queue with this budget should have."""
    return min(max(budget // _STEPS, _LEAST_BYTES), _MOST_BYTES)


class FetchQueue:
    """Fetches that together hold at most `budget` bytes, from their start until they are finished.

    Whoever waits for one must also finish all those before it, or it may never start. A thread of
    its own starts them, which ends once the word `stopping` is set.
    """

    def __init__(self, budget: int, stopping: Array) -> None:
        self._budget, self._stopping = budget, stopping
        self._waiting: collections.deque[Fetch] = collections.deque()
        self._started: collections.deque[Fetch] = collections.deque()
        # The adding thread's own view: the fetches that it has not seen finished, in order.
        self._unfinished: collections.deque[Fetch] = collections.deque()
        self.added = 0
        self._added_bytes = self._released_bytes = 0
        self._signal = np.zeros(1, np.int64)
        self._thread = DaemonThread(self._serve, "stoker-fetcher")
        _ = _wait_for_signal.address

    @property
    def wants_more(self) -> bool:
        """Fetches are added only now and then, so some should wait beyond the budget."""
        return self._added_bytes - self._released_bytes < self._budget + self._budget // 2

    def add(self, fetches: Iterable[Fetch]) -> None:
        for fetch in fetches:
            fetch.record.set(signal=self._signal)
            self._unfinished.append(fetch)
            self._waiting.append(fetch)
            self.added += 1
            self._added_bytes += fetch.nbytes
            self._signal[0] = 1
        if self._waiting and self._thread.ident is None:
            self._thread.start()

    def unfinished_of_first(self, count: int) -> list[Fetch]:
        while self._unfinished and self._unfinished[0].is_finished:
            self._unfinished.popleft()
        finished = self.added - len(self._unfinished)
        return list(itertools.islice(self._unfinished, max(count - finished, 0)))

    def _serve(self) -> None:
        waiting, started, held = self._waiting, self._started, 0
        while not self._stopping[0]:
            while started and started[0].is_finished:
                started[0].release()
                held -= started[0].nbytes
                self._released_bytes += started.popleft().nbytes
            if waiting and (held + waiting[0].nbytes <= self._budget or not started):
                started.append(waiting.popleft())
                held += started[-1].nbytes
                started[-1].start()
            else:
                _wait_for_signal.without_gil(self._signal, self._stopping)
        while started:
            started.popleft().cancel()


@Kernel
def _wait_for_signal(signal: Address, stopping: Address) -> None:
    """Polling from Python would take the GIL from the consumer, again and again."""
    nap = _SHORTEST_NAP_MICROSECONDS
    while not (atomic_load(signal) or atomic_load(stopping)):
        call("usleep", (nap,))
        nap = min(nap + nap // 16, _LONGEST_NAP_MICROSECONDS)
    atomic_store(signal, 0)
