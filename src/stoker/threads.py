"""Python's locks, threads, events and futures, made safe to interrupt.

Most of them wait on a `threading.Condition`, which is written in Python. A Ctrl-C between two of
its steps leaves its lock held for ever, or turns into "RuntimeError: release unlocked lock". Here
each gets a condition without those gaps.
"""

import concurrent.futures
import contextlib
import math
import operator
import threading
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# A wait sleeps through a Ctrl-C that comes just before it, or that another thread gets. So the
# main thread wakes this often. Others wake too, in case a Ctrl-C has cut their notice short.
NAP_SECONDS, _LONG_NAP_SECONDS = 0.1, 1.0


class Lock:
    """A reentrant lock that a `with` statement holds inside its block, and never after."""

    # A method in Python could be interrupted before its first line.
    __exit__ = property(operator.attrgetter("_mutex.__exit__"))

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self.acquire, self.release = self._mutex.acquire, self._mutex.release

    def __enter__(self) -> bool:
        """Python 3.14 looks for a Ctrl-C between taking a plain lock and entering the block."""
        taken: list[bool] = []
        try:
            taken.extend(map(self.acquire, (True,)))  # One step takes it and notes that.
        except BaseException:
            if taken:
                self.release()
            raise
        return True

    def reset_after_fork(self) -> None:
        self._mutex._at_fork_reinit()  # type: ignore[attr-defined]


class Condition(Lock, threading.Condition):
    """A condition that has its lock again after any wait, even an interrupted one."""

    def __init__(self) -> None:
        Lock.__init__(self)
        threading.Condition.__init__(self, self._mutex)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            if not self._mutex._is_owned():  # type: ignore[attr-defined]
                self.acquire()
            raise

    def wait_for(self, predicate: Callable[[], Result], timeout: float | None = None) -> Result:
        if result := predicate():
            return result
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        is_main = threading.current_thread() is threading.main_thread()
        while not (result := predicate()) and (left := deadline - time.monotonic()) > 0:
            self.wait(min(left, NAP_SECONDS if is_main else _LONG_NAP_SECONDS))
        return result


class ThreadEvent(threading.Event):
    """An event that an interrupted thread leaves usable."""

    def __init__(self) -> None:
        super().__init__()
        self._cond = Condition()


class DaemonThread(threading.Thread):
    """A thread whose `start` raises RuntimeError only if the system refuses it."""

    def __init__(self, target: Callable[[], None], name: str) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self._started = ThreadEvent()

    def start(self) -> None:
        try:
            super().start()
        except KeyboardInterrupt:
            # Python 3.14 may still hold its lock on the list of threads, which new ones wait for.
            with contextlib.suppress(RuntimeError, AttributeError):
                threading._active_limbo_lock.release()  # type: ignore[attr-defined]
            raise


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
