"""Keeps the process alive when a mapped file is cut, or its disk fails, in the midst of a read.

The system then sends SIGBUS. Inside a guarded mapping, the handler puts zeros in the mapping's
place and raises a flag, which fails the samples that were read. It passes any other SIGBUS on.
"""

import ctypes
import functools
import mmap
import platform
import signal
import sys

import llvmlite.binding
import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel
from stoker.native.memory import Int64s, atomic_store, call, pointer, symbol

# The layouts of `sigaction` and `siginfo_t` that are used here.
CAN_GUARD = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_ACTION_WORDS, _FLAGS_WORD, _SA_SIGINFO = 19, 17, 4
_CODE_WORD, _ADDRESS_WORD = 1, 2

_ZEROS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x10  # MAP_FIXED
_PROT_READ = mmap.PROT_READ
_SIGBUS = int(signal.SIGBUS)
_MOST_MAPPINGS = 1 << 16
# The state holds the previous action, then (address, size, flag's address) for each mapping.
_STATE = "stoker_guarded_mappings"
_STATE_WORDS = _ACTION_WORDS + 3 * _MOST_MAPPINGS

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
_unused_places, _free_places = iter(range(_MOST_MAPPINGS)), list[int]()


class Guard:
    """Sets `flag` if reading the mapping fails, until `release`."""

    def __init__(self, address: int, size: int, flag: Array) -> None:
        self.address, self._flag = address, flag
        try:
            self._place: int | None = _free_places.pop()
        except IndexError:
            self._place = next(_unused_places, None) if CAN_GUARD else None
        if self._place is not None:
            _mappings()[self._place] = address, size, flag.ctypes.data

    def release(self) -> None:
        if self._place is not None:
            _mappings()[self._place] = 0
            _free_places.append(self._place)


@functools.cache
def _mappings() -> Array:
    """Installs the handler. Its state is never freed, since it may run until the very end."""
    address = _libc.calloc(_STATE_WORDS, 8)
    llvmlite.binding.add_symbol(_STATE, address)
    action = np.zeros(_ACTION_WORDS, np.int64)
    action[[0, _FLAGS_WORD]] = _on_bus_error.address, _SA_SIGINFO
    _libc.sigaction(_SIGBUS, ctypes.c_void_p(action.ctypes.data), ctypes.c_void_p(address))
    state = np.ctypeslib.as_array((ctypes.c_int64 * _STATE_WORDS).from_address(address))
    return state[_ACTION_WORDS:].reshape(-1, 3)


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
    if not from_hardware:  # A fault happens again by itself.
        call("raise", (_SIGBUS,))
