"""What the HDF5 library knows about chunks and h5py does not show."""

import ctypes
import functools
from typing import Any

import h5py

EXTENSIBLE_ARRAY = 4


def leaves_edge_chunks_unfiltered(properties: Any) -> bool:
    """If the option cannot be asked for, it is taken to be set."""
    return _ask("H5Pget_chunk_opts", properties) != 0


def chunk_index_type(dataset: Any) -> int | None:
    return _ask("H5Dget_chunk_index_type", dataset.id)


def _ask(name: str, identifier: Any) -> int | None:
    answer, function = ctypes.c_uint(), getattr(_library(), name, None)
    with h5py._objects.phil:
        failed = not function or function(ctypes.c_int64(identifier.id), ctypes.byref(answer)) < 0
    return None if failed else answer.value


@functools.cache
def _library() -> ctypes.PyDLL:
    return ctypes.PyDLL(h5py.h5p.__file__)
