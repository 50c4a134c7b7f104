"""Worker threads whose results are collected in order, and which always stop."""

import collections
import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

from stoker.errors import ConfigError, StokerError
from stoker.native.program import Program
from stoker.prefetch.limits import cpu_quota
from stoker.prefetch.work_queue import ProgramTask, Task, WorkQueue
from stoker.threads import DaemonThread

Result = TypeVar("Result")

# Work that ignores `stopping`, such as a user's stuck function, is left behind after this long.
_PATIENCE_SECONDS = 1.0
_EXIT_PATIENCE_SECONDS, _EXIT_NAP_SECONDS = 10.0, 0.25
_THREAD_NAME = "stoker-worker"


def usable_cores() -> int:
    """The cores that this process may run on, or its container's CPU quota if that is less."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(cores, cpu_quota() or cores)


class Pool:
    """A set of worker threads, which take work in submission order.

    They stop on `close()`, when the pool is garbage collected, and at interpreter exit. Work
    must not refer to the pool's owner, or the pool lives for as long as that work is queued.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._queue, self._started = WorkQueue(), list[DaemonThread]()
        self._running, self._arrivals = 0, itertools.count()
        # One int64 that turns 1 on closing. Long work polls it, also from inside kernels.
        self.stopping = self._queue.stopping
        self._finalizer = weakref.finalize(self, _stop, self._queue, self._started)

    def submit(self, work: Callable[[], Result]) -> Task[Result]:
        if self.stopping[0]:
            raise StokerError("the worker pool is closed")
        task = Task(work)
        self._queue.add(task)
        self._start_thread()
        return task

    def submit_program(self, program: Program, memory: object) -> ProgramTask:
        """Queue `program` ahead of all other work, to run with no Python before or after it.

        `memory` is whatever it reads and writes, which is kept for as long as it may run.
        """
        if self.stopping[0]:
            raise StokerError("the worker pool is closed")
        task = ProgramTask(self._queue, program, memory)
        self._start_thread()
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
            _stop(self._queue, self._started)
            self._finalizer.detach()  # Only now, so that an interrupted stop is made again.

    def _start_thread(self) -> None:
        if self._running < self.threads:
            serve = functools.partial(_serve, self._queue, self._arrivals, self.threads)
            self._started.append(thread := DaemonThread(serve, _THREAD_NAME))
            try:
                thread.start()
            except RuntimeError as error:
                raise ConfigError(
                    f"the system refuses to start thread {self._running + 1} of {self.threads}; "
                    "ask for fewer threads, or raise the limit on processes or memory"
                ) from error
            self._running += 1


def _serve(queue: WorkQueue, arrivals: Iterator[int], most: int) -> None:
    """An interrupted start is made again, so one thread too many may arrive."""
    if next(arrivals) < most:
        queue.serve()


def _stop(queue: WorkQueue, threads: list[DaemonThread]) -> None:
    queue.stopping[0] = 1
    if queue.pid != os.getpid():  # A fork has no threads, and may have their mutex locked.
        return
    queue.close()
    others = [x for x in threads if x is not threading.current_thread()]
    _join(others, _PATIENCE_SECONDS)
    if not any(thread.is_alive() for thread in others) and len(others) == len(threads):
        queue.posted.clear()


def _join(threads: Iterable[DaemonThread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        if thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


def _wait_for_work_left_behind() -> None:
    """A thread that is inside PyTorch, or other C++, aborts the process when Python ends it."""
    ours = [x for x in threading.enumerate() if isinstance(x, DaemonThread)]
    for _ in range(round(_EXIT_PATIENCE_SECONDS / _EXIT_NAP_SECONDS)):
        used = time.process_time()
        _join([x for x in ours if x.name == _THREAD_NAME], _EXIT_NAP_SECONDS)
        # Either all have ended, or they wait for what has, such as zarr-python's event loop.
        if time.process_time() - used < _EXIT_NAP_SECONDS / 100:
            return


# At exit, finalisers run from the newest to the oldest, so every pool has been stopped by then.
weakref.finalize(Pool, _wait_for_work_left_behind)
