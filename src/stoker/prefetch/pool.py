"""Worker threads whose results are collected in order, and which always stop."""

import collections
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar, cast

import numpy as np

from stoker.errors import StokerError
from stoker.native.program import Program
from stoker.prefetch.board import DONE, Board, ticket_for

Result = TypeVar("Result")

# Work that ignores `stopping`, such as a user's stuck function, is left behind after this long.
_PATIENCE_SECONDS = 1.0
_CANCELLED = "the work was cancelled because its owner was closed"
_FORKED = "this iteration began before a fork; start a new one"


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
                raise StokerError(_FORKED)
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
                raise StokerError(_CANCELLED)
            self._result = self._work()
        except BaseException as error:
            self._error = error
        self._work = None
        self.done = True
        self._finished.release()


class ProgramTask:
    """A submitted program, which one thread collects."""

    __slots__ = ("_crew", "_program", "_ticket")

    def __init__(self, crew: "_Crew", program: Program, memory: object) -> None:
        self._crew, self._program, self._ticket = crew, program, ticket_for(program)
        # Kept from before it is posted, lest an interrupt free it under a thread.
        crew.posted[self] = memory
        crew.board.post(self._ticket)

    @property
    def succeeded(self) -> bool:
        return self._ticket[0] == DONE

    def result(self) -> None:
        """Wait until the program has run, and raise what its checks raise."""
        crew = self._crew
        if crew.pid != os.getpid():
            raise StokerError(_FORKED)
        crew.board.wait_for(self._ticket)
        crew.posted.pop(self, None)
        if self._ticket[0] != DONE:
            raise StokerError(_CANCELLED)
        self._program.finish()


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

    def submit(self, work: Callable[[], Result]) -> Task[Result]:
        if self._crew.stopping[0]:
            raise StokerError("the worker pool is closed")
        task = Task(work)
        self._crew.add(task)
        self._crew.hire(self.threads)
        return task

    def submit_program(self, program: Program, memory: object) -> ProgramTask:
        """Queue `program` ahead of all other work, to run with no Python before or after it.

        `memory` is whatever it reads and writes, which is kept for as long as it may run.
        """
        if self._crew.stopping[0]:
            raise StokerError("the worker pool is closed")
        task = ProgramTask(self._crew, program, memory)
        self._crew.hire(self.threads)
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
        if self._finalizer.alive:
            self._crew.stop()
            self._finalizer.detach()  # Only now, so that an interrupted stop is made again.


class _Crew:
    """The part of a pool that its threads refer to, so that they do not keep the pool alive."""

    def __init__(self) -> None:
        self.stopping = np.zeros(1, np.int64)
        self._threads: list[threading.Thread] = []
        self._tasks: collections.deque[Task[Any]] = collections.deque()
        self.pid = os.getpid()
        self.board = Board()
        self.posted: dict[ProgramTask, object] = {}

    def add(self, task: Task[Any]) -> None:
        self._tasks.append(task)
        self.board.call_thread()

    def hire(self, most: int) -> None:
        if len(self._threads) < most:
            thread = threading.Thread(target=self._serve, name="stoker-worker", daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self) -> None:
        self.stopping[0] = 1
        if self.pid != os.getpid():  # A fork has no threads, and may have their mutex locked.
            return
        self.board.close()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        others = [x for x in self._threads if x is not threading.current_thread()]
        for thread in others:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
        if not any(thread.is_alive() for thread in others) and len(others) == len(self._threads):
            self.posted.clear()

    def _serve(self) -> None:
        while self.board.serve():
            self._tasks.popleft()._run(cancelled=bool(self.stopping[0]))
