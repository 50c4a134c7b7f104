"""Where a pool's threads wait for work, and run programs without ever taking the GIL.

A thread that took it between programs would wait 5 ms each time that another runs Python.
"""

import time
from array import array

import numpy as np

from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, address_of, call, record, stack_words
from stoker.native.program import Program, run_steps

# Room for any system's pthread mutex or condition, three times, then the board's own entries.
_MUTEX, _POSTED, _ENDED, _ENTRIES = 0, 128, 256, 384
_BOARD = np.dtype([(name, np.int64) for name in ("first", "last", "calls", "closed", "runner")])
_TICKET = np.dtype([(name, np.int64) for name in ("state", "next", "steps", "words", "meters")])
WAITING, DONE, CANCELLED = 0, 1, 2

# Besides a ticket's address, these can be posted.
_SET_UP, _CALL, _CLOSE = -1, -2, -3
_NAP_NANOSECONDS = 50_000_000  # After this long, a waiting thread looks for signals.


def ticket_for(program: Program) -> "array[int]":
    """Its first word is its state."""
    return array("q", (WAITING, 0, *program.arguments()))


class Board:
    """Programs are run in the order of their posting, and before any call is answered."""

    def __init__(self) -> None:
        self._memory = np.zeros(_ENTRIES + _BOARD.itemsize, np.uint8)
        self._memory[_ENTRIES:].view(_BOARD)["runner"] = run_steps.address
        self._address = self._memory.ctypes.data
        _ = _serve.address
        _post(self._address, _SET_UP)

    def post(self, ticket: "array[int]") -> None:
        """The ticket and its program must be kept while it is WAITING."""
        _post(self._address, ticket.buffer_info()[0])

    def wait_for(self, ticket: "array[int]") -> None:
        address = ticket.buffer_info()[0]
        while ticket[0] == WAITING:
            _wait.without_gil(self._address, address, time.time_ns() + _NAP_NANOSECONDS)
        # Passing through the mutex makes the program's writes visible to this thread.
        _wait(self._address, address, 0)

    def call_thread(self) -> None:
        """Have one `serve` return True."""
        _post(self._address, _CALL)

    def close(self) -> None:
        """Cancel the programs that have not started, and let `serve` return False."""
        _post(self._address, _CLOSE)

    def serve(self) -> bool:
        """Run programs until there is a call to answer, or the board is closed."""
        return bool(_serve.without_gil(self._address))


@Kernel
def _post(at: int, what: int) -> None:
    board = record(at + _ENTRIES, _BOARD)
    if what == _SET_UP:
        call("pthread_mutex_init", (at + _MUTEX, 0))
        call("pthread_cond_init", (at + _POSTED, 0))
        call("pthread_cond_init", (at + _ENDED, 0))
        return
    call("pthread_mutex_lock", (at + _MUTEX,))
    if what == _CLOSE:
        # At once, since their owner may free them before any thread comes by.
        board.closed = 1
        while board.first:
            ticket = record(board.first, _TICKET)
            board.first, ticket.state = ticket.next, CANCELLED
    elif what == _CALL:
        board.calls += 1
    elif board.closed:
        record(what, _TICKET).state = CANCELLED
    elif board.first:
        record(board.last, _TICKET).next = what
        board.last = what
    else:
        board.first = board.last = what
    call("pthread_mutex_unlock", (at + _MUTEX,))
    if what == _CLOSE:
        call("pthread_cond_broadcast", (at + _POSTED,))
        call("pthread_cond_broadcast", (at + _ENDED,))
    else:
        call("pthread_cond_signal", (at + _POSTED,))


@Kernel
def _serve(at: int) -> int:
    board = record(at + _ENTRIES, _BOARD)
    call("pthread_mutex_lock", (at + _MUTEX,))
    while board.first or not (board.calls or board.closed):
        if not board.first:
            call("pthread_cond_wait", (at + _POSTED, at + _MUTEX))
            continue
        ticket = record(board.first, _TICKET)
        board.first = ticket.next
        call("pthread_mutex_unlock", (at + _MUTEX,))
        call(board.runner, (ticket.steps, ticket.words, ticket.meters))
        call("pthread_mutex_lock", (at + _MUTEX,))
        ticket.state = DONE
        call("pthread_cond_broadcast", (at + _ENDED,))
    called = min(board.calls, 1)
    board.calls -= called
    call("pthread_mutex_unlock", (at + _MUTEX,))
    return int(called)


@Kernel
def _wait(at: int, ticket: Int64s, deadline: int) -> None:
    until = stack_words(2)
    until[0], until[1] = divmod(deadline, 1_000_000_000)
    call("pthread_mutex_lock", (at + _MUTEX,))
    while ticket[0] == WAITING:
        if np.int32(call("pthread_cond_timedwait", (at + _ENDED, at + _MUTEX, address_of(until)))):
            break
    call("pthread_mutex_unlock", (at + _MUTEX,))
