"""What the HDF5 library knows about chunks and h5py does not show."""

import ctypes
import functools
from typing import Any

import h5py

from stoker.errors import warn_once

EXTENSIBLE_ARRAY = 4
_QUERIES = ("H5Pget_chunk_opts", "H5Dget_chunk_index_type")


def why_missing() -> str | None:
    """Why the library cannot be asked about chunks in this process, or None if it can."""
    if missing := [name for name in _QUERIES if not hasattr(_library(), name)]:
        return f"{' and '.join(missing)} cannot be reached in h5py {h5py.__version__}"
    return None


def leaves_edge_chunks_unfiltered(properties: Any) -> bool:
    """If the option cannot be asked for, it is taken to be set."""
    return _ask("H5Pget_chunk_opts", properties) != 0


def chunk_index_type(dataset: Any) -> int | None:
    return _ask("H5Dget_chunk_index_type", dataset.id)


def _ask(name: str, identifier: Any) -> int | None:
    answer, function = ctypes.c_uint(), getattr(_library(), name, None)
    if not function:
        warn_once(f"{why_missing()}, so chunked datasets may be read through h5py, on one thread")
        return None
    with h5py._objects.phil:
        failed = function(ctypes.c_int64(identifier.id), ctypes.byref(answer)) < 0
    return None if failed else answer.value


@functools.cache
def _library() -> ctypes.PyDLL:
    return ctypes.PyDLL(h5py.h5p.__file__)
