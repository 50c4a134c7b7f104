"""A heap in which any address tells at once whether it belongs to a live allocation.

One large range of addresses is cut into regions. Region `k` holds blocks of `2**k` bytes, and a
table has one word for each block: the size of the allocation at its start, negated while it is
poisoned, or 0 if it is free. The rest of a block stays unused, so an overrun lands on forbidden
bytes. Blocks are handed out in turn, so a freed one stays free for a long time.

The functions of this file that run as machine code are not checked themselves.
"""

import ctypes
import functools
import mmap
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.extending import register_jitable

from stoker.native.disk_cache import compile_c_function
from stoker.native.memory import (
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    copy_bytes,
    pointer,
    record,
    symbol,
)
from stoker.native.records import address, struct

Function = TypeVar("Function", bound=Callable[..., Any])

_POISON = 0xDB

# What no region has a block for goes to the C library, and is not checked.
_FIRST_REGION, _REGIONS, _REGION_BITS = 7, 34, 36
_HEAP_BYTES = _REGIONS << _REGION_BITS
_MOST_BLOCKS = 1 << 12
_LEAST_GAP = 64
# After meeting this many live blocks, an allocation tries the next region.
_TRIES = 64
# Blocks from this size go back to the system when they are freed, and then read as zeros. The
# smaller ones stay, and come to 16 MiB, so tests of the memory in use still hold.
_RELEASED_BYTES = mmap.PAGESIZE
_DONT_NEED, _NO_RESERVE = mmap.MADV_DONTNEED, 0x4000

# `turns` and `sizes` are tables. `kernel_key` finds the name of each thread's running kernel.
_STATE = struct("heap", "turns", "sizes", "kernel_key", "report", "malloc", "realloc", "free")
_OPTIONS = {"error_model": "numpy", "_nrt": False}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_int64
_libc.mmap.argtypes = [ctypes.c_int64] * 6
_libc.madvise.argtypes = [ctypes.c_int64] * 3


def _helper(function: Function) -> Function:
    return cast(Function, register_jitable(**_OPTIONS)(function))


@_helper
def _state() -> Any:
    return record(symbol("stoker_heap_state"), _STATE)


@_helper
def _is_in_heap(at: int) -> bool:
    return bool(0 <= at - _state().heap < _HEAP_BYTES)


@_helper
def _find_block(at: int) -> tuple[int, int, int]:
    """Where the block around `at` starts, its length, and the address of its word in the table."""
    state = _state()
    region, within = (at - state.heap) >> _REGION_BITS, (at - state.heap) % (1 << _REGION_BITS)
    # The addresses beyond a region's last block share one word, which stays 0.
    block = min(within >> region, _MOST_BLOCKS)
    word = state.sizes + 8 * (region * (_MOST_BLOCKS + 1) + block)
    return at - within % (1 << region), 1 << region, word


@_helper
def _allocate(size: int) -> int:
    """The address of a free block, or 0 if there is none."""
    state = _state()
    turns = pointer(state.turns, np.int64)
    for region in range(_FIRST_REGION, _REGIONS):
        if not 0 <= size <= (1 << region) - _LEAST_GAP:
            continue
        for _ in range(_TRIES):
            # Threads may race for a turn. Only the claim below has to be atomic.
            turn = turns[region] = (turns[region] + 1) % _MOST_BLOCKS
            at: int = state.heap + (region << _REGION_BITS) + (turn << region) % (1 << _REGION_BITS)
            if compare_and_swap(_find_block(at)[2], 0, max(size, 1)):
                return at
    return 0


@_helper
def _release(at: int) -> None:
    _, length, word = _find_block(at)
    if length >= _RELEASED_BYTES:
        call("madvise", (at, length, _DONT_NEED))
    atomic_store(word, 0)


def check(at: int, count: int, place: int) -> int:
    """End the process unless `count` bytes at `at` may be used. `place` is text for the message."""
    if count and _is_in_heap(at):
        start, _, word = _find_block(at)
        size = atomic_load(word)
        if not 0 < count <= start + size - at:
            kernel = call("pthread_getspecific", (_state().kernel_key,))
            call(_state().report, (kernel, place, at, count, start, size))
    return 0


def enter(name: int) -> int:
    """Note the name of the kernel that this thread runs, and return the one before."""
    before: int = call("pthread_getspecific", (_state().kernel_key,))
    call("pthread_setspecific", (_state().kernel_key, name))
    return before


def malloc(size: int) -> int:
    return _allocate(size) or int(call("malloc", (size,)))


def free(at: int) -> int:
    if _is_in_heap(at):
        call(symbol("stoker_checked_check"), (at, 1, 0))
        _release(at)
    else:
        call("free", (at,))
    return 0


def _poison(at: int, poisoned: int) -> int:
    if _is_in_heap(at):
        word = _find_block(at)[2]
        size = abs(atomic_load(word))
        atomic_store(word, -size if poisoned else size)
    return 0


# NumPy's allocator. Arrays that are older than the heap still go to the functions that it had.


def _numpy_malloc(context: int, size: int) -> int:
    return _allocate(size) or int(call(_state().malloc, (context, size)))


def _numpy_calloc(context: int, count: int, each: int) -> int:
    at = _allocate(count * each)
    if at and _find_block(at)[1] < _RELEASED_BYTES:
        call("memset", (at, 0, count * each))
    return at or int(call("calloc", (count, each)))


def _numpy_realloc(context: int, old: int, size: int) -> int:
    if not _is_in_heap(old):
        return int(call(_state().realloc, (context, old, size)))
    new: int = _allocate(size) or call(_state().malloc, (context, size))
    if new:
        copy_bytes(new, old, min(size, atomic_load(_find_block(old)[2])))
        _release(old)
    return new


def _numpy_free(context: int, at: int, size: int) -> int:
    if _is_in_heap(at):
        _release(at)
    else:
        call(_state().free, (context, at, size))
    return 0


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 4)  # type: ignore[untyped-decorator]
def _report(kernel: bytes, place: bytes | None, at: int, count: int, start: int, size: int) -> None:
    if size == 0:
        fault = "that memory was freed, or never allocated"
    elif size < 0:
        fault = "that slot was returned to its ring"
    else:
        fault = f"the allocation there has {size} bytes from {start:#x}"
    access = f"touched {count} bytes at {at:#x} in {place.decode()}" if place else f"freed {at:#x}"
    os.write(2, f"STOKER_CHECKED: the kernel {kernel.decode()} {access}, but {fault}\n".encode())
    os.abort()


def install() -> None:
    """Make the heap, give its functions their names in machine code, and have NumPy use it."""
    allocator = _numpy_allocator()
    key = ctypes.c_int64()
    _libc.pthread_key_create(ctypes.byref(key), None)
    state = {
        "heap": _reserve(_HEAP_BYTES),
        "turns": _reserve(8 * _REGIONS),
        "sizes": _reserve(8 * _REGIONS * (_MOST_BLOCKS + 1)),
        "kernel_key": key.value,
        "report": ctypes.cast(_report, ctypes.c_void_p).value,
        "malloc": allocator[0],
        "realloc": allocator[2],
        "free": allocator[3],
    }
    filled = np.array(tuple(state[name] for name in _STATE.names or ()), _STATE)
    state_at = _reserve(filled.nbytes)
    ctypes.memmove(state_at, address(filled), filled.nbytes)
    llvmlite.binding.add_symbol("stoker_heap_state", state_at)
    for function in (check, enter, malloc, free):
        name = f"stoker_checked_{function.__name__}"
        llvmlite.binding.add_symbol(name, _compiled(function).address)
    _compiled(_poison)
    ours = (_numpy_malloc, _numpy_calloc, _numpy_realloc, _numpy_free)
    allocator[:] = [_compiled(function).address for function in ours]


def set_poisoned(memory: object, poisoned: bool) -> None:
    """Forbid or allow the whole allocation of an array. Bytes are also spoiled, for Python."""
    if isinstance(memory, np.ndarray):
        if poisoned and memory.dtype == np.uint8:
            memory.fill(_POISON)
        _compiled(_poison).ctypes(address(memory), poisoned)


@functools.cache
def _compiled(function: Callable[..., int]) -> Any:
    parameters = (numba.int64,) * function.__code__.co_argcount
    return compile_c_function(function, (parameters, numba.int64), _OPTIONS)


def _reserve(nbytes: int) -> int:
    """Zeros that cost nothing until touched. They stay, since arrays are freed until the end."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    at: int = _libc.mmap(0, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if at == -1:
        raise OSError(ctypes.get_errno(), f"STOKER_CHECKED cannot reserve {nbytes} addresses")
    _libc.madvise(at, nbytes, mmap.MADV_NOHUGEPAGE)
    return at


def _numpy_allocator() -> "ctypes.Array[ctypes.c_int64]":
    """The malloc, calloc, realloc and free of NumPy's default `PyDataMem_Handler`, in place.

    `PyDataMem_SetHandler` would hold for one thread only.
    """
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    open_capsule = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    c_interface = open_capsule(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    # Entry 306 points at `PyDataMem_DefaultHandler`, a capsule.
    capsule = ctypes.py_object.from_address(
        ctypes.c_int64.from_address(c_interface + 8 * 306).value
    )
    # The functions follow a name and a version, of 128 bytes together, and a context.
    return (ctypes.c_int64 * 4).from_address(open_capsule(capsule.value, b"mem_handler") + 136)
