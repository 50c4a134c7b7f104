"""Keeps alive what an unfinished transfer needs."""

import collections
import threading
from collections.abc import Callable


class InFlight:
    """A list that keeps objects alive until their transfers, and all earlier ones, are over."""

    def __init__(self) -> None:
        self._held: collections.deque[tuple[object, Callable[[], bool]]] = collections.deque()
        self._releasing = threading.Lock()

    def hold(self, needed: object, is_over: Callable[[], bool]) -> None:
        self._held.append((needed, is_over))
        self.release_finished()

    def release_finished(self) -> None:
        # Never wait for the lock: a finaliser may come here again on the thread that holds it.
        if self._releasing.acquire(blocking=False):
            try:
                while self._held and self._held[0][1]():
                    self._held.popleft()
            finally:
                self._releasing.release()
