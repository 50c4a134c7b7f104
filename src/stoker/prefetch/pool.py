"""Worker threads whose results are collected in order, and which always stop."""

import collections
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar, cast

import numpy as np

from stoker.errors import StokerError

Result = TypeVar("Result")

# Work that ignores `stopping`, such as a user's stuck function, is left behind after this long.
_PATIENCE_SECONDS = 1.0


def usable_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Task(Generic[Result]):
    """Submitted work, whose result or exception one thread collects."""

    __slots__ = ("_error", "_finished", "_pid", "_result", "_work", "done")

    def __init__(self, work: Callable[[], Result]) -> None:
        self.done = False
        self._work: Callable[[], Result] | None = work
        self._result: Result | None = None
        self._error: BaseException | None = None
        self._pid = os.getpid()
        self._finished = threading.Lock()
        self._finished.acquire()

    @property
    def succeeded(self) -> bool:
        return self.done and self._error is None

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the work has ended or `timeout` seconds have passed; say if it ended."""
        if not self.done:
            if self._pid != os.getpid():
                raise StokerError("this iteration began before a fork; start a new one")
            self._finished.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        return self.done

    def result(self) -> Result:
        """Wait, then return what the work returned or raise what it raised."""
        self.wait()
        if self._error is not None:
            raise self._error
        return cast(Result, self._result)

    def _run(self, cancelled: bool) -> None:
        try:
            if cancelled or self._work is None:
                raise StokerError("the work was cancelled because its owner was closed")
            self._result = self._work()
        except BaseException as error:
            self._error = error
        self._work = None
        self.done = True
        self._finished.release()


class Pool:
    """Threads that take tasks in submission order.

    They stop on `close()`, when the pool is garbage collected, and at interpreter exit. Work
    must not refer to the pool's owner, or the pool lives for as long as that work is queued.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._crew = _Crew()
        self._finalizer = weakref.finalize(self, self._crew.stop)

    @property
    def stopping(self) -> np.ndarray[Any, np.dtype[np.int64]]:
        """One int64 that turns 1 on closing. Long work polls it, also from inside kernels."""
        return self._crew.stopping

    def submit(self, work: Callable[[], Result], *, when_idle: bool = False) -> Task[Result]:
        """Queue `work`; with `when_idle`, behind all other work, present or future."""
        if not self._finalizer.alive:
            raise StokerError("the worker pool is closed")
        task = Task(work)
        self._crew.add(task, when_idle, self.threads)
        return task

    def ordered(
        self, works: Iterable[Callable[[], Result]], ahead: int
    ) -> Generator[Result, None, None]:
        """The results of `works` in order, with up to `ahead` later ones under way."""
        pending: collections.deque[Task[Result]] = collections.deque()
        for work in works:
            pending.append(self.submit(work))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        """Cancel queued work and wait for running work. Safe on any thread, and twice."""
        self._finalizer()


class _Crew:
    """The part of a pool that its threads refer to, so that they do not keep the pool alive."""

    def __init__(self) -> None:
        self.stopping = np.zeros(1, np.int64)
        self._threads: list[threading.Thread] = []
        self._urgent: collections.deque[Task[Any]] = collections.deque()
        self._idle: collections.deque[Task[Any]] = collections.deque()
        # One True for each task, and one False for each thread that is to end. This queue is
        # safe to use from the garbage collector, which a condition variable is not.
        self._calls: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def add(self, task: Task[Any], when_idle: bool, max_threads: int) -> None:
        (self._idle if when_idle else self._urgent).append(task)
        self._calls.put(True)
        if len(self._threads) < max_threads:
            thread = threading.Thread(target=self._serve, name="stoker-worker", daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self) -> None:
        self.stopping[0] = 1
        for _ in self._threads:
            self._calls.put(False)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while self._calls.get():
            self._next_task()._run(cancelled=bool(self.stopping[0]))

    def _next_task(self) -> Task[Any]:
        try:
            return self._urgent.popleft()
        except IndexError:
            return self._idle.popleft()
