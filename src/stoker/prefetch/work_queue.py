"""Where a pool's threads wait for work, and run programs without ever taking the GIL.

A thread that took it between programs would wait 5 ms each time that another runs Python.
"""

import collections
import contextlib
import os
import sys
import threading
import time
from array import array
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import numpy as np

from stoker.cleanup import clear_own_frames
from stoker.errors import StokerError
from stoker.native.compile import Kernel, helper
from stoker.native.memory import address_of, call, record, stack_words
from stoker.native.program import Program, run_steps
from stoker.native.records import Record, struct

Result = TypeVar("Result")

_QUEUE = struct(
    "mutex",
    # A condition that is signalled when work comes to an empty queue, and then by each thread that
    # takes some and leaves more. That spares the poster, which holds the GIL, a system call.
    "posted",
    "ended",  # A condition that is signalled when an awaited program has run or was cancelled.
    "first",  # The _TICKETs that wait, as a linked list.
    "last",
    "python_tasks",  # How many wait.
    "closed",
    "run_steps",
)
_TICKET = struct("state", "next", "is_awaited", "steps", "words", "meters")
_WAITING, _DONE, _CANCELLED = 0, 1, 2
_PTHREAD_WORDS = 16  # Room for any system's mutex or condition.

# Besides a ticket's address, these can be posted.
_SET_UP, _PYTHON_TASK, _CLOSE = -1, -2, -3
_NAP_NANOSECONDS = 50_000_000  # After this long, a waiting thread looks for signals.

_CLOSED_BY_OWNER = "the work was cancelled because its owner was closed"
_FORKED = "this iteration began before a fork; start a new one"


class Task(Generic[Result]):
    """A submitted Python function, whose result or exception one thread collects."""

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
        while not self.wait(_NAP_NANOSECONDS / 1e9):
            pass
        if self._error is not None:
            raise self._error
        return cast(Result, self._result)

    def _run(self, cancelled: bool) -> None:
        try:
            if cancelled or self._work is None:
                raise StokerError(_CLOSED_BY_OWNER)
            self._result = self._work()
        except BaseException as error:
            clear_own_frames(error)
            self._error = error
        self._work = None
        self.done = True
        self._finished.release()
        del self  # An error's traceback keeps this frame, which would close a cycle.


class ProgramTask:
    """A submitted program, which one thread collects."""

    __slots__ = ("_at", "_program", "_queue", "_ticket")

    def __init__(self, queue: "WorkQueue", program: Program, memory: object) -> None:
        self._queue, self._program = queue, program
        # A _TICKET. As a `Record`, it would cost as much as all the rest of posting it.
        self._ticket = array("q", (_WAITING, 0, 0, *program.arguments()))
        self._at = self._ticket.buffer_info()[0]
        # Kept from before it is posted, lest an interrupt free it under a thread.
        queue.posted[self] = memory
        _post(queue.record.address, self._at)

    @property
    def succeeded(self) -> bool:
        return self._ticket[0] == _DONE

    def withdraw(self) -> bool:
        """Cancel it unless a thread has taken it. Says whether it will never run."""
        if self._ticket[0] == _WAITING:
            _withdraw(self._queue.record, self._at)
        if is_cancelled := self._ticket[0] == _CANCELLED:
            self._queue.posted.pop(self, None)
        return is_cancelled

    def result(self) -> None:
        """Wait until the program has run, and raise what its checks raise."""
        queue, at = self._queue, self._queue.record.address
        if queue.pid != os.getpid():
            raise StokerError(_FORKED)
        # Only by passing through the mutex is this thread sure to see the program's writes.
        state = _WAITING if self._ticket[0] == _WAITING else _wait(at, self._at, 0)
        while state == _WAITING:
            state = _wait.without_gil(at, self._at, time.time_ns() + _NAP_NANOSECONDS)
        queue.posted.pop(self, None)
        if state != _DONE:
            raise StokerError(_CLOSED_BY_OWNER)
        self._program.finish()


class WorkQueue:
    """The programs and Python tasks that a pool's threads take, each kind in order.

    Programs go first. The threads refer to this and not to their pool, so that an unused pool is
    collected and stops them.
    """

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.stopping = np.zeros(1, np.int64)
        # Each program that has not been collected, with the memory that it uses.
        self.posted: dict[ProgramTask, object] = {}
        self._tasks: collections.deque[Task[Any]] = collections.deque()
        mutex, posted, ended = np.zeros((3, _PTHREAD_WORDS), np.int64)
        self.record = Record(_QUEUE, mutex=mutex, posted=posted, ended=ended, run_steps=run_steps)
        _ = _run_programs.address
        _post(self.record, _SET_UP)

    def add(self, task: Task[Any]) -> None:
        try:
            self._tasks.append(task)
            _post(self.record, _PYTHON_TASK)
        except BaseException:  # One post too few would keep the newest task waiting, from now on.
            _post(self.record, _PYTHON_TASK)
            raise

    def serve(self) -> None:
        """What each thread does, until the queue is closed."""
        _never_displace_waker()
        while _run_programs.without_gil(self.record):
            with contextlib.suppress(IndexError):  # An interrupted `add` may have posted twice.
                self._tasks.popleft()._run(cancelled=bool(self.stopping[0]))

    def close(self) -> None:
        """Cancel the work that has not started, and let `serve` return."""
        _post(self.record, _CLOSE)


def _never_displace_waker() -> None:
    """Linux would often give this thread the core of the one that woke it, which holds the GIL."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@Kernel
def _post(at: int, what: int) -> None:
    queue = record(at, _QUEUE)
    if what == _SET_UP:
        call("pthread_mutex_init", (queue.mutex, 0))
        call("pthread_cond_init", (queue.posted, 0))
        call("pthread_cond_init", (queue.ended, 0))
        return
    call("pthread_mutex_lock", (queue.mutex,))
    was_empty = not (queue.first or queue.python_tasks)
    if what == _CLOSE:
        # At once, since their owner may free them before any thread comes by.
        queue.closed = 1
        while queue.first:
            ticket = record(queue.first, _TICKET)
            queue.first, ticket.state = ticket.next, _CANCELLED
    elif what == _PYTHON_TASK:
        queue.python_tasks += 1
    elif queue.closed:
        record(what, _TICKET).state = _CANCELLED
    elif queue.first:
        record(queue.last, _TICKET).next = what
        queue.last = what
    else:
        queue.first = queue.last = what
    call("pthread_mutex_unlock", (queue.mutex,))
    if what == _CLOSE:
        call("pthread_cond_broadcast", (queue.posted,))
        call("pthread_cond_broadcast", (queue.ended,))
    elif was_empty:
        call("pthread_cond_signal", (queue.posted,))


@Kernel
def _withdraw(at: int, ticket_at: int) -> None:
    queue, ticket = record(at, _QUEUE), record(ticket_at, _TICKET)
    call("pthread_mutex_lock", (queue.mutex,))
    before, waiting = 0, queue.first
    while waiting and waiting != ticket_at:
        before, waiting = waiting, record(waiting, _TICKET).next
    if waiting:
        ticket.state = _CANCELLED
        if before:
            record(before, _TICKET).next = ticket.next
        else:
            queue.first = ticket.next
        if queue.last == ticket_at:
            queue.last = before
    call("pthread_mutex_unlock", (queue.mutex,))


@helper
def _unlock_and_pass_on(queue: Any) -> None:
    left = queue.first | queue.python_tasks
    call("pthread_mutex_unlock", (queue.mutex,))
    if left:
        call("pthread_cond_signal", (queue.posted,))


@Kernel
def _run_programs(at: int) -> int:
    """Returns 1 when a Python task is to be run, and 0 once the queue is closed."""
    queue = record(at, _QUEUE)
    call("pthread_mutex_lock", (queue.mutex,))
    while queue.first or not (queue.python_tasks or queue.closed):
        if not queue.first:
            call("pthread_cond_wait", (queue.posted, queue.mutex))
            continue
        ticket = record(queue.first, _TICKET)
        queue.first = ticket.next
        _unlock_and_pass_on(queue)
        call(queue.run_steps, (ticket.steps, ticket.words, ticket.meters))
        call("pthread_mutex_lock", (queue.mutex,))
        ticket.state = _DONE
        if ticket.is_awaited:  # Many threads finish out of order, and each would wake the consumer.
            call("pthread_cond_broadcast", (queue.ended,))
    taken = min(queue.python_tasks, 1)
    queue.python_tasks -= taken
    _unlock_and_pass_on(queue)
    return int(taken)


@Kernel
def _wait(at: int, ticket_at: int, deadline: int) -> int:
    """Returns the ticket's state."""
    queue, ticket, until = record(at, _QUEUE), record(ticket_at, _TICKET), stack_words(2)
    until[0], until[1] = divmod(deadline, 1_000_000_000)
    call("pthread_mutex_lock", (queue.mutex,))
    ticket.is_awaited = 1
    while ticket.state == _WAITING:
        if np.int32(call("pthread_cond_timedwait", (queue.ended, queue.mutex, address_of(until)))):
            break
    state: int = ticket.state
    call("pthread_mutex_unlock", (queue.mutex,))
    return state
