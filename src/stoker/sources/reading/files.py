"""Open and mapped files, within the process's limits."""

import collections
import contextlib
import ctypes
import mmap
import os
import resource
import weakref
from collections.abc import Iterable

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.model.storage import File, naming_errors
from stoker.sources.reading.guard import Guard

# Half of Linux's default limit on a process's mappings.
MAX_MAPPED_FILES = 32_000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_int64
_libc.mmap.argtypes = [ctypes.c_int64] * 6
_libc.munmap.argtypes = [ctypes.c_int64] * 2


class OpenFiles:
    """Holds a few files open; kernels open the others for each read. All closes with it."""

    def __init__(self, files: Iterable[File]) -> None:
        self._descriptors: dict[File, int] = {}
        self._mappings: dict[File, Guard] = {}
        self._torn: dict[File, Array] = collections.defaultdict(lambda: np.zeros(1, np.int64))
        # At exit a worker may still be reading, and the system closes everything anyway.
        weakref.finalize(self, _release, self._descriptors, self._mappings).atexit = False
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        allowance = 512 if limit == resource.RLIM_INFINITY else min(limit // 8, 512)
        for file in list(files)[:allowance]:
            # The rows of a file that is gone fail one by one, so that they can be masked.
            with naming_errors(file.path), contextlib.suppress(FileNotFoundError):
                self._descriptors[file] = os.open(file.path, os.O_RDONLY)

    def descriptor(self, file: File) -> int:
        return self._descriptors.get(file, -1)

    def torn_flag(self, file: File) -> int:
        """The address of a word that is set once the file's mapping has failed."""
        return int(self._torn[file].ctypes.data)

    def map(self, file: File) -> int:
        """The address of the whole file. Unlike Python's mmap, this keeps no descriptor."""
        if file not in self._mappings:
            with naming_errors(file.path):
                try:
                    with open(file.path, "rb") as stream:  # noqa: PTH123
                        address = _map(file, mmap.MAP_SHARED, stream.fileno())
                except FileNotFoundError:
                    address = _map(file, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
                    self._torn[file][0] = 1
            self._mappings[file] = Guard(address, file.size, self._torn[file])
        return self._mappings[file].address


def _map(file: File, flags: int, descriptor: int) -> int:
    address: int = _libc.mmap(0, file.size, mmap.PROT_READ, flags, descriptor, 0)
    if address == -1:
        cause = os.strerror(ctypes.get_errno())
        raise DataError(f"{file.path} cannot be mapped ({cause}); pass mmap=False")
    return address


def _release(descriptors: dict[File, int], mappings: dict[File, Guard]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
    for file, guard in mappings.items():
        guard.release()
        _libc.munmap(guard.address, file.size)
