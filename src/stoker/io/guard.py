"""Keeps the process alive when a mapped file is cut, or its disk fails, in the midst of a read.

The system then sends SIGBUS. Inside a guarded mapping, the handler puts zeros in the mapping's
place and raises a flag, which fails the samples that were read. It passes any other SIGBUS on.
"""

import ctypes
import functools
import itertools
import mmap
import platform
import signal
import sys

import llvmlite.binding
import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import (
    Int64s,
    address_of,
    atomic_store,
    call,
    pointer,
    stack_words,
    symbol,
)

# The layouts of `sigaction` and `siginfo_t` that are used here.
CAN_GUARD = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_ACTION_WORDS, _FLAGS_WORD, _SA_SIGINFO = 19, 17, 4
_CODE_WORD, _ADDRESS_WORD = 1, 2

_ZEROS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x10  # MAP_FIXED
_PROT_READ = mmap.PROT_READ
_SIGBUS, _SIG_DFL = int(signal.SIGBUS), int(signal.SIG_DFL)
_MOST_MAPPINGS = 1 << 16
# The state holds the previous action, then (address, size, flag's address) for each mapping.
_STATE = "stoker_guarded_mappings"
_STATE_WORDS = _ACTION_WORDS + 3 * _MOST_MAPPINGS

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
# Never freed, since the handler may run until the very end.
_state = (ctypes.c_int64 * _STATE_WORDS).from_address(_libc.calloc(_STATE_WORDS, 8))
llvmlite.binding.add_symbol(_STATE, ctypes.addressof(_state))
_mappings = np.ctypeslib.as_array(_state)[_ACTION_WORDS:].reshape(-1, 3)
# Without a GIL, threads can get the same number from a range's iterator, but not from a count.
_unused_places, _free_places = itertools.count(), list[int]()


class Guard:
    """A watch on one mapping, which sets `flag` if reading it fails. It lasts until `release`."""

    def __init__(self, address: int, size: int, flag: Array) -> None:
        self.address, self._flag = address, flag
        try:
            self._place: int | None = _free_places.pop()
        except IndexError:
            place = next(_unused_places)
            self._place = place if CAN_GUARD and place < _MOST_MAPPINGS else None
        if self._place is not None:
            _mappings[self._place] = address, size, flag.ctypes.data

    def release(self) -> None:
        if self._place is not None:
            _mappings[self._place] = 0
            _free_places.append(self._place)


@functools.cache
def our_action() -> Array:
    """The `sigaction` to give to `claim_signal`."""
    action = np.zeros(_ACTION_WORDS, np.int64)
    action[[0, _FLAGS_WORD]] = _on_bus_error.address, _SA_SIGINFO
    return action


@Kernel
def claim_signal(action: Int64s) -> None:
    """Install the handler before each read: LLVM, in OpenCL and GL drivers, puts its own there."""
    found, state = stack_words(_ACTION_WORDS), pointer(symbol(_STATE), np.int64)
    call("sigaction", (_SIGBUS, address_of(action), address_of(found)))
    if found[0] != action[0]:
        for word in range(_ACTION_WORDS):
            state[word] = found[word]


@Kernel
def _on_bus_error(number: int, info: Int64s, context: int) -> None:
    state = pointer(symbol(_STATE), np.int64)
    from_hardware = np.int32(info[_CODE_WORD]) > 0
    for at in range(_ACTION_WORDS, _STATE_WORDS if from_hardware else 0, 3):
        if state[at] <= info[_ADDRESS_WORD] < state[at] + state[at + 1]:
            atomic_store(state[at + 2], 1)
            if call("mmap", (state[at], state[at + 1], _PROT_READ, _ZEROS, -1, 0)) != -1:
                return
    call("sigaction", (_SIGBUS, symbol(_STATE), 0))
    state[0] = _SIG_DFL  # That handler may pass the signal back.
    if not from_hardware:  # A fault happens again by itself.
        call("raise", (_SIGBUS,))
