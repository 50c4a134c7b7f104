"""The threads that wait for answers: one for each request that is under way.

obstore lets go of the GIL while it waits. Beside busy Python, such threads complete more requests
than its asyncio interface does.
"""

import os
import queue
import resource
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from stoker.threads import DaemonThread, Future, Lock

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_REQUESTS = 512
_IDLE_SECONDS = 20


class _RequestThreads:
    """Threads that start when none is idle, and end when they have been idle for a while.

    Unlike those of a `ThreadPoolExecutor`, they do not keep a process from exiting.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = Lock()
        self._threads = self._unfinished = 0
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # Each request has a socket.
        self._most = min(descriptors // 4, _MOST_REQUESTS) if descriptors > 0 else _MOST_REQUESTS

    def submit(self, work: Callable[[], None]) -> None:
        """`work` must not raise."""
        with self._lock:
            self._unfinished += 1
            grows = self._lacks_thread()
        self._work.put(work)
        if grows:
            try:
                DaemonThread(self._serve, "stoker-request").start()
            except RuntimeError:  # The system allows no more, so those that exist must do.
                with self._lock:
                    if not self._threads:
                        raise
                    self._most = self._threads

    def _lacks_thread(self) -> bool:
        return self._threads < min(self._unfinished, self._most)

    def _serve(self) -> None:
        # It counts itself, since a Ctrl-C can come between counting a thread and starting it.
        with self._lock:
            if not self._lacks_thread():
                return
            self._threads += 1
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


def in_background(work: Callable[[], Result]) -> Future[Result]:
    future = Future[Result]()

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
