"""Open and mapped files, within the process's limits."""

import contextlib
import ctypes
import functools
import mmap
import os
import resource
from collections.abc import Callable

import numpy as np

from stoker.cleanup import when_collected
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.guard import Guard
from stoker.io.local import CLOSED, LOCAL_FILES, c_string
from stoker.io.versions import Version, warn_of_doubt
from stoker.native.records import Record

# Half of Linux's default limit on a process's mappings.
MAX_MAPPED_FILES = 32_000
_MOST_DESCRIPTORS = 512

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_int64
_libc.mmap.argtypes = [ctypes.c_int64] * 6
_libc.munmap.argtypes = [ctypes.c_int64] * 2


class OpenFiles:
    """The descriptors and mappings of one reader. They all close when it is collected.

    With `holds`, the first few files stay open. Kernels open the others for each read.
    """

    def __init__(self, *, holds: bool) -> None:
        self._records: dict[tuple[str, Version], Record] = {}
        self._descriptors: list[int] = []
        self._mappings: dict[tuple[str, Version], Guard] = {}
        self._mapping_failed: list[Array] = []  # The flag of each file that really is mapped.
        self._any_doubted = np.zeros(1, np.int64)
        self._watchers: list[Callable[[], None]] = []
        self._most_descriptors = _descriptor_share() if holds else 0
        when_collected(self, functools.partial(_release, self._descriptors, self._mappings))

    @property
    def has_failed_mapping(self) -> bool:
        return any(flag[0] for flag in self._mapping_failed)

    def record(self, path: str, version: Version) -> Record:
        """The `LOCAL_FILES` record of a file that must stay at this `version`."""
        if (path, version) not in self._records:
            self._records[path, version] = Record(
                LOCAL_FILES,
                descriptor=self._hold(path),
                path=c_string(path),
                size=version.size,
                modified=version.modified,
                checksum=version.checksum,
                accepted=version.changed,
                any_doubted=self._any_doubted,
            )
        return self._records[path, version]

    def map(self, path: str, version: Version) -> int:
        """The address of the whole file. Unlike Python's mmap, this keeps no descriptor."""
        if (path, version) not in self._mappings:
            size, failed = version.size, self.record(path, version)["mapping_failed"]
            with naming_errors(path):
                try:
                    with open(path, "rb") as stream:  # noqa: PTH123
                        address = _map(path, size, mmap.MAP_SHARED, stream.fileno())
                    self._mapping_failed.append(failed)
                except FileNotFoundError:
                    address = _map(path, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
                    failed[0] = 1
            self._mappings[path, version] = Guard(address, size, failed)
        return self._mappings[path, version].address

    def watch(self, warn: Callable[[], None]) -> Array:
        """The flag that kernels set to have `warn_of_doubts` call `warn`."""
        self._watchers.append(warn)
        return self._any_doubted

    def warn_of_doubts(self) -> None:
        """Pass on what kernels have found: files that may have changed."""
        if self._any_doubted[0]:
            self._any_doubted[0] = 0
            for (path, version), record in self._records.items():
                if record["doubted"][0]:
                    warn_of_doubt(path, version)
            for warn in self._watchers:
                warn()

    def _hold(self, path: str) -> int:
        if len(self._descriptors) < self._most_descriptors:
            # The rows of a file that is gone fail one by one, so that they can be masked.
            with naming_errors(path), contextlib.suppress(FileNotFoundError):
                self._descriptors.append(os.open(path, os.O_RDONLY))
                return self._descriptors[-1]
        return CLOSED


def _descriptor_share() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return _MOST_DESCRIPTORS
    return min(limit // 8, _MOST_DESCRIPTORS)


def _map(path: str, size: int, flags: int, descriptor: int) -> int:
    address: int = _libc.mmap(0, size, mmap.PROT_READ, flags, descriptor, 0)
    if address == -1:
        cause = os.strerror(ctypes.get_errno())
        raise DataError(f"{path} cannot be mapped ({cause}); pass mmap=False")
    return address


def _release(descriptors: list[int], mappings: dict[tuple[str, Version], Guard]) -> None:
    while descriptors:
        os.close(descriptors.pop())
    while mappings:
        (_, version), guard = mappings.popitem()
        guard.release()
        _libc.munmap(guard.address, version.size)
