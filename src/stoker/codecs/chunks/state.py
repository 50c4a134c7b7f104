"""Decompressor contexts, made by kernels on first need and reused from chunk to chunk."""

import ctypes
import functools

import numpy as np

from stoker.cleanup import when_collected
from stoker.fields import Array

# Each context takes two words: its address, and the address of the C function that frees it.
_CONTEXTS = 3
DEFLATE, ZSTD, BLOSC2 = range(0, 2 * _CONTEXTS, 2)

_Destructor = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def new_codec_state() -> Array:
    """Room for the contexts of one thread at a time. They are freed when it is collected."""
    contexts = np.zeros((_CONTEXTS, 2), np.int64)
    state = contexts.reshape(-1)
    when_collected(state, functools.partial(_free, contexts))
    return state


def _free(contexts: Array) -> None:
    listed = contexts.tolist()
    contexts.fill(0)
    for context, destructor in listed:
        if context:
            _Destructor(destructor)(context)
