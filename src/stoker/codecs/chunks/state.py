"""Decompressor contexts, made by kernels on first need and reused from chunk to chunk."""

import ctypes
import weakref

import numpy as np

from stoker.fields import Array

# Each context takes two words: its address, and the address of the C function that frees it.
_CONTEXTS = 3
DEFLATE, ZSTD, BLOSC2 = range(0, 2 * _CONTEXTS, 2)

_Destructor = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def new_codec_state() -> Array:
    """Room for the contexts of one thread at a time. They are freed when it is collected."""
    contexts = np.zeros((_CONTEXTS, 2), np.int64)
    state = contexts.reshape(-1)
    # Not at exit, when a worker may still be decoding.
    weakref.finalize(state, _free, contexts).atexit = False
    return state


def _free(contexts: Array) -> None:
    for context, destructor in contexts.tolist():
        if context:
            _Destructor(destructor)(context)
