"""Decompressor contexts, made by kernels on first need and reused from chunk to chunk."""

import ctypes
import weakref

import numpy as np

from stoker.fields import Array

# Each slot is two words: a context, and the address of the C function that frees it.
_SLOTS = 3
DEFLATE, ZSTD, BLOSC2 = range(0, 2 * _SLOTS, 2)

_Destructor = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class CodecState:
    """The contexts of one thread at a time. They are freed when `words` is collected."""

    def __init__(self) -> None:
        slots = np.zeros((_SLOTS, 2), np.int64)
        self.words: Array = slots.reshape(-1)
        # Not at exit, when a worker may still be decoding.
        weakref.finalize(self.words, _free, slots).atexit = False


def _free(slots: Array) -> None:
    for context, destructor in slots.tolist():
        if context:
            _Destructor(destructor)(context)
