"""Good and bad accesses to memory, for `test_checked`, which runs this in a checked process."""

import ctypes
import json
import mmap
import os
import resource
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import types

from stoker.native import memory
from stoker.native.compile import Kernel, helper, jit
from stoker.native.memory import Int64s, address_of, call, pointer
from stoker.native.records import address, struct
from stoker.native.simd import emit
from stoker.prefetch.ring import Ring

PAIR = struct("first", "second")
# For each branch of `touch`, where it goes wrong in 80 bytes. None stands for its own memory.
OFFSETS = {
    "parameter": 80,
    "before_the_start": -8,
    "pointer_in_a_helper": 77,
    "nth_record": 88,
    "copy_from": 0,
    "copy_to": 0,
    "atomic_load": 80,
    "atomic_store": 80,
    "compare_and_swap": 80,
    "memset": 0,
    "pread": 0,
    "vector": 69,
    "own_allocation": None,
    "own_allocation_freed": None,
    "after_an_inner_kernel": 80,
}


@helper
def _store(at):
    pointer(at, np.int32)[0] = 1


@memory.intrinsic
def load_three(typing, at):
    def generate(context, builder, signature, args):
        return builder.extract_element(emit.load(builder, args[0], "i4", 3), memory.WORD(2))

    return types.int32(types.int64), generate


@Kernel
def inner(value: int) -> int:
    return value


@Kernel
def touch(words: Int64s, way: int, beyond: int, other_kernel: int) -> int:
    """Touch the very end of 80 bytes, or with `beyond` 1 go a step too far."""
    at, stack = address_of(words), address_of(memory.stack_words(16))
    if way == 0:
        return words[9 + beyond]
    if way == 1:
        return words[-beyond]
    if way == 2:
        _store(at + 76 + beyond)
    if way == 3:
        return memory.nth_record(at, PAIR, 4 + beyond).second
    if way == 4:
        memory.copy_bytes(stack, at, 80 + beyond)
    if way == 5:
        memory.copy_bytes(at, stack, 80 + beyond)
    if way == 6:
        return memory.atomic_load(at + 72 + 8 * beyond)
    if way == 7:
        memory.atomic_store(at + 72 + 8 * beyond, 1)
    if way == 8:
        memory.compare_and_swap(at + 72 + 8 * beyond, 0, 1)
    if way == 9:
        call("memset", (at, 0, 80 + beyond))
    if way == 10:
        call("pread", (-1, at, 80 + beyond, 0))
    if way == 11:
        return load_three(at + 68 + beyond)
    if way == 12:
        own = call("malloc", (80,))
        pointer(own, np.uint8)[79 + beyond] = 1
        call("free", (own,))
    if way == 13:
        own = call("malloc", (80,))
        call("free", (own * beyond,))
        pointer(own, np.uint8)[0] = 1
    if way == 14:
        return words[9 + call(other_kernel, (beyond,))]
    return 0


@jit
def last(values, beyond):
    return values[len(values) - 1 + beyond]


def in_a_child(place, function, *arguments):
    """How a process that makes the call ends, the address that is wrong, and its message."""
    with tempfile.TemporaryFile() as errors:
        if not (child := os.fork()):
            os.dup2(errors.fileno(), 2)
            function(*arguments)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        errors.seek(0)
        return status, place, errors.read().decode()


def bad():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    words, outcomes = np.zeros(10, np.int64), {}
    # Compile here, and not in each child.
    touch(words, 0, 0, inner.address), last(words, 0)
    for way, (name, offset) in enumerate(OFFSETS.items()):
        place = None if offset is None else address(words) + offset
        outcomes[name] = in_a_child(place, touch, words, way, 1, inner.address)
    outcomes["array_kernel"] = in_a_child(None, last, words, 1)
    with ThreadPoolExecutor() as pool:
        words = pool.submit(np.ones, 10, np.int64).result()
    outcomes["array_of_another_thread"] = in_a_child(address(words) + 80, touch, words, 0, 1, 0)

    def pair():
        return (slot := np.empty(80, np.uint8)), address(slot)

    arrays, pairs = Ring(lambda: np.empty(10), 1), Ring(pair, 1)
    stale = {
        "freed_array": address(np.zeros(10)),
        "freed_large_array": address(np.zeros(10**6)),
        "returned_slot": address(arrays.lease().slot),
        "returned_pair": pairs.lease().slot[1],
    }
    for name, at in stale.items():
        outcomes[name] = in_a_child(at + 72, touch, at, 0, 0, 0)
    print(json.dumps(outcomes))


def good():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_int64
    ring = Ring(lambda: np.zeros(80, np.uint8), 1)
    slot = ring.lease().slot
    assert slot.all(), "Python sees that a returned slot is spoiled"
    lease = ring.lease()
    assert lease.slot is slot
    grown = np.arange(3)
    grown.resize(10, refcheck=False)
    assert grown.tolist() == [0, 1, 2] + [0] * 7
    many = [np.full(10, number) for number in range(40_000)]
    assert [array[9] for array in many] == list(range(40_000))
    del many[:-1]
    assert not any(np.zeros(size).any() for size in [10] * 20_000 + [10**5])
    mapped, plain = (np.frombuffer(x, np.int64) for x in (mmap.mmap(-1, 80), bytearray(80)))
    for words in grown, many[0], mapped, plain, libc.malloc(80), address(slot):
        for way in range(len(OFFSETS)):
            touch(words, way, 0, inner.address)
    assert last(np.arange(3), 0) == 2
    print("passed")


def loaded():
    print([name for name in sys.modules if name.startswith("stoker.native.checked")])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
