"""Open and mapped files, within the process's limits."""

import contextlib
import ctypes
import functools
import mmap
import os
import resource
from collections.abc import Callable, Sequence

import numpy as np

from stoker.cleanup import when_collected
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.guard import Guard
from stoker.io.local import CLOSED, LOCAL_FILES, c_string
from stoker.io.versions import Version, warn_of_doubt
from stoker.native.records import Record, bytes_at, entry_addresses

# Half of Linux's default limit on a process's mappings.
MAX_MAPPED_FILES = 32_000
_MOST_DESCRIPTORS = 512
_MAPPING_FAILED = 8 * (LOCAL_FILES.names or ()).index("mapping_failed")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_int64
_libc.mmap.argtypes = [ctypes.c_int64] * 6
_libc.munmap.argtypes = [ctypes.c_int64] * 2


class OpenFiles:
    """The descriptors and mappings of one reader. They all close when it is collected.

    With `holds`, the first few files stay open. Kernels open the others for each read.
    """

    def __init__(self, *, holds: bool) -> None:
        self._addresses: dict[tuple[str, Version], int] = {}
        self._tables: list[tuple[Record, list[tuple[str, Version]]]] = []
        self._kept: list[Record] = []
        self._descriptors: list[int] = []
        self._mappings: dict[tuple[str, Version], Guard] = {}
        self._missing = 0  # How many of the mappings only stand in for a file.
        self._any_doubted = np.zeros(1, np.int64)
        self._watchers: list[Callable[[], None]] = []
        self._most_descriptors = _descriptor_share() if holds else 0
        when_collected(self, functools.partial(_release, self._descriptors, self._mappings))

    @property
    def has_failed_mapping(self) -> bool:
        flags = (table["mapping_failed"] for table, _ in self._tables)
        return bool(sum(map(np.count_nonzero, flags)) > self._missing)

    def describe(self, files: Sequence[tuple[str, Version]]) -> list[int]:
        """The address of a `LOCAL_FILES` record for each file, which must stay at its version."""
        if new := [x for x in dict.fromkeys(files) if x not in self._addresses]:
            paths, versions = zip(*new, strict=True)
            table, names = Record(LOCAL_FILES, len(new)), c_string("\0".join(paths))
            table.point("path", names, np.append(0, np.flatnonzero(names[:-1] == 0) + 1))
            table.point("any_doubted", self._any_doubted, np.zeros(len(new), np.int64))
            table["descriptor"][:] = [*map(self._hold, paths)]
            table["size"][:] = [version.size for version in versions]
            table["modified"][:] = [version.modified for version in versions]
            table["checksum"][:] = [version.checksum for version in versions]
            table["accepted"][:] = [version.changed for version in versions]
            self._tables.append((table, new))
            addresses = entry_addresses(table, np.arange(len(new))).tolist()
            self._addresses.update(zip(new, addresses, strict=True))
        return [self._addresses[file] for file in files]

    def keep(self, record: Record) -> int:
        """The address of a record that lasts as long as this."""
        self._kept.append(record)
        return record.address

    def map(self, path: str, version: Version) -> int:
        """The address of the whole file. Unlike Python's mmap, this keeps no descriptor."""
        if (path, version) not in self._mappings:
            size, (record,) = version.size, self.describe([(path, version)])
            failed = bytes_at(record + _MAPPING_FAILED, 8, self._tables).view(np.int64)
            with naming_errors(path):
                try:
                    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
                        address = _map(path, size, mmap.MAP_SHARED, stream.fileno())
                except FileNotFoundError:
                    address = _map(path, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
                    failed[0], self._missing = 1, self._missing + 1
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
            for table, files in self._tables:
                for number in np.flatnonzero(table["doubted"]).tolist():
                    warn_of_doubt(*files[number])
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
