"""Python's threads, events and futures, made safe to interrupt.

They all wait on a `threading.Condition`, which is written in Python. A Ctrl-C between two of its
steps leaves its lock held for ever, or turns into "RuntimeError: release unlocked lock". Here each
gets a condition without those gaps.
"""

import concurrent.futures
import math
import operator
import threading
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# A wait sleeps through a Ctrl-C that comes just before it, or that another thread gets. So the
# main thread wakes this often.
NAP_SECONDS = 0.1


class Condition(threading.Condition):
    """A condition that a `with` block always holds inside, and never after."""

    # A `with` statement gets the lock's own methods, in which no Python runs.
    __enter__ = property(operator.attrgetter("_mutex.__enter__"))
    __exit__ = property(operator.attrgetter("_mutex.__exit__"))

    def __init__(self) -> None:
        self._mutex = threading.RLock()  # Unlike a plain lock, it knows who holds it.
        super().__init__(self._mutex)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            if not self._mutex._is_owned():  # type: ignore[attr-defined]
                self._mutex.acquire()
            raise

    def wait_for(self, predicate: Callable[[], Result], timeout: float | None = None) -> Result:
        if result := predicate():
            return result
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        is_main = threading.current_thread() is threading.main_thread()
        while not (result := predicate()) and (left := deadline - time.monotonic()) > 0:
            self.wait(min(left, NAP_SECONDS if is_main else threading.TIMEOUT_MAX))
        return result


class Event(threading.Event):
    """An event that an interrupted thread leaves usable."""

    def __init__(self) -> None:
        super().__init__()
        self._cond = Condition()


class Thread(threading.Thread):
    """A daemon thread. Its `start` raises RuntimeError only if the system refuses it."""

    def __init__(self, target: Callable[[], None], name: str) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self._started = Event()


class Future(concurrent.futures.Future[Result]):
    """A future that can still be completed after a wait for it was interrupted."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = Condition()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until it is done or `timeout` seconds have passed; say if it is done."""
        with self._condition:
            return self._condition.wait_for(self.done, timeout)

    def result(self, timeout: float | None = None) -> Result:
        if not self.done():
            self.wait(timeout)
        return super().result(0)
