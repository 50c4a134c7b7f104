"""The threads that wait for answers: one for each request that is under way.

obstore lets go of the GIL while it waits. Beside busy Python, such threads complete more requests
than its asyncio interface does.
"""

import os
import queue
import resource
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_REQUESTS = 512
_IDLE_SECONDS = 20
_NAP_SECONDS = 0.1


class _RequestThreads:
    """Threads that start when none is idle, and end when they have been idle for a while.

    Unlike those of a `ThreadPoolExecutor`, they do not keep a process from exiting.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # Each request has a socket.
        self._most = min(descriptors // 4, _MOST_REQUESTS) if descriptors > 0 else _MOST_REQUESTS

    def submit(self, work: Callable[[], None]) -> None:
        """`work` must not raise."""
        with self._lock:
            self._unfinished += 1
            grows = self._threads < min(self._unfinished, self._most)
            self._threads += grows
        self._work.put(work)
        if grows:
            try:
                threading.Thread(target=self._serve, name="stoker-request", daemon=True).start()
            except RuntimeError:  # The system allows no more, so those that exist must do.
                with self._lock:
                    self._most = self._threads = self._threads - 1
                if not self._most:
                    raise

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


_threads = _RequestThreads()
os.register_at_fork(after_in_child=_threads.__init__)  # type: ignore[misc]
submit = _threads.submit


def naps(futures: Collection[Future[Any]]) -> Iterator[None]:
    """Wait for them all, and give the caller a turn before each nap.

    A plain wait sleeps through a Ctrl-C that comes just before it, or that another thread gets.
    """
    while not all(future.done() for future in futures):
        yield
        wait(futures, _NAP_SECONDS)


class _Answer(Future[Result]):
    """A future that the main thread waits for in naps."""

    def result(self, timeout: float | None = None) -> Result:
        if timeout is None and threading.current_thread() is threading.main_thread():
            for _ in naps([self]):
                pass
        return super().result(timeout)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = _Answer()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    submit(run)
    return future


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work(item)` for all the items at once. The first error, in their order, is raised."""
    started = [(x, in_background(lambda x=x: work(x))) for x in items]  # type: ignore[misc]
    # Work that waits for other work must be able to do it, or all threads could end up waiting.
    helps = threading.current_thread().name == "stoker-request"
    try:
        return [work(x) if helps and future.cancel() else future.result() for x, future in started]
    finally:
        for _, future in started:
            future.cancel()
