"""Tells whether a local file still holds what it held on opening, in Python and in kernels.

Any change to a file moves the time at which its status last changed. So do harmless ones, such as
`touch` or a copy to the same place, and so a checksum of some excerpts decides.
"""

import os
import platform
import sys
import time
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.errors import warn
from stoker.io.failures import RESIZED, REWRITTEN, UNREADABLE
from stoker.native.compile import helper
from stoker.native.memory import address_of, call, pointer, stack_words
from stoker.native.records import struct

# The excerpts are the head, where formats say what lies where, and evenly spaced pieces after it.
_HEAD_BYTES, _PIECE_BYTES, _PIECES = 4096, 1024, 4
_EXCERPT_BYTES = _HEAD_BYTES + _PIECES * _PIECE_BYTES
_HEAD_WORDS = _HEAD_BYTES // 8
_CRC_POLYNOMIAL, _CRC_MASK = 0xEDB88320, 0xFFFFFFFF

# File times move in ticks, so a younger file could change again and keep its time.
SETTLED_NANOSECONDS = 20_000_000
_UNSETTLED = -1
_SECOND = 1_000_000_000
# So much longer are the ticks where times are whole seconds, as on Lustre, or even ones.
_COARSE_NANOSECONDS = 2 * _SECOND

# The number of Linux's `fstat` call, or 0 where kernels compare only sizes; then its layout.
_FSTAT = {"x86_64": 5, "aarch64": 80}.get(platform.machine(), 0) if sys.platform == "linux" else 0
_STAT_WORDS, _INODE_WORD, _SIZE_WORD, _MODIFIED_WORD, _CHANGED_WORD = 18, 1, 6, 11, 13
_SEEK_END, _WALL_CLOCK = os.SEEK_END, time.CLOCK_REALTIME

# One of many files. Few of those have a checksum, since it would mean reading them all on opening.
LISTED_VERSION = struct("size", "modified", "changed", "inode", "checksum", "doubted")
NO_CHECKSUM = -1

_doubted: set[tuple[str, "Version"]] = set()


@dataclass(frozen=True)
class Version:
    """What is remembered of a file's content: its size, its times, and a checksum of excerpts."""

    size: int
    modified: int
    checksum: int
    changed: int = field(compare=False)  # When its status last changed, or _UNSETTLED.

    @classmethod
    def of(cls, path: str | os.PathLike[str], status: os.stat_result) -> "Version":
        changed, size = status.st_ctime_ns, status.st_size
        if is_recent(changed, time.time_ns()):
            changed = _UNSETTLED
        return cls(size, status.st_mtime_ns, checksum_of(path, size), changed)


@helper
def tick_of(changed: Any) -> Any:
    """For how long after a change of status the next one could get the same time."""
    return SETTLED_NANOSECONDS + _COARSE_NANOSECONDS * (changed % _SECOND == 0)


@helper
def is_recent(changed: Any, now: int) -> Any:
    return abs(now - changed) <= tick_of(changed)


def settled(changed: Any, now: int) -> Any:
    """Times of changes of status, less those so recent that the next change could have the same."""
    return np.where(is_recent(changed, now), _UNSETTLED, changed)


def wait_until_settled(changed: int) -> None:
    """Return once any further change to a file would move this time of its last one."""
    if is_recent(changed, now := time.time_ns()):
        time.sleep((changed + tick_of(changed) - now) / _SECOND)


def is_all_compared(size: int) -> bool:
    """Whether a file's checksum covers all of it."""
    return size <= _EXCERPT_BYTES


def warn_of_doubt(path: str, version: Version) -> None:
    """Say, once, that a file has a new time although its excerpts are as they were."""
    if not is_all_compared(version.size) and (path, version) not in _doubted:
        _doubted.add((path, version))
        warn(
            f"{path} was touched, copied or written to after opening; its size and the parts that "
            "were compared are the same, so it is still read. If it did change, make the source "
            "again"
        )


def checksum_of(path: str | os.PathLike[str], size: int) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        checksum = zlib.crc32(os.pread(descriptor, _HEAD_BYTES, 0))
        for piece in range(1, _PIECES + 1) if size > _HEAD_BYTES else ():
            end = _HEAD_BYTES + (size - _HEAD_BYTES) * piece // _PIECES
            checksum = zlib.crc32(os.pread(descriptor, _PIECE_BYTES, end - _PIECE_BYTES), checksum)
        return checksum
    finally:
        os.close(descriptor)


@helper
def _checksum_in_kernel(descriptor: int, size: int) -> int:
    """What `checksum_of` gives, or a failure."""
    buffer, checksum = address_of(stack_words(_HEAD_WORDS)), _CRC_MASK
    for piece in range(_PIECES + 1 if size > _HEAD_BYTES else 1):
        wanted = _PIECE_BYTES if piece else min(size, _HEAD_BYTES)
        end = _HEAD_BYTES + (size - _HEAD_BYTES) * piece // _PIECES if piece else wanted
        got = call("pread", (descriptor, buffer, wanted, end - wanted))
        if got != wanted:
            return UNREADABLE if got < 0 else RESIZED
        for at in range(wanted):
            checksum ^= np.int64(pointer(buffer, np.uint8)[at])  # type: ignore[assignment]
            for _ in range(8):
                checksum = (checksum >> 1) ^ (_CRC_POLYNOMIAL * (checksum & 1))
    return checksum ^ _CRC_MASK


@helper
def check_version(files: Any, descriptor: int) -> int:
    """0 if the open file is the one that a `LOCAL_FILES` record describes, or else a failure."""
    status, now = stack_words(_STAT_WORDS), stack_words(2)
    if not _FSTAT:
        return 0 if call("lseek", (descriptor, 0, _SEEK_END)) == files.size else RESIZED
    if call("syscall", (_FSTAT, descriptor, address_of(status))):
        return UNREADABLE
    if status[_SIZE_WORD] != files.size:
        return RESIZED
    changed = status[_CHANGED_WORD] * _SECOND + status[_CHANGED_WORD + 1]
    if changed == files.accepted:
        return 0
    if changed == files.refused:
        return REWRITTEN

    call("clock_gettime", (_WALL_CLOCK, address_of(now)))
    if is_recent(changed, now[0] * _SECOND + now[1]):
        changed = _UNSETTLED
    checksum = _checksum_in_kernel(descriptor, files.size)
    if checksum < 0:
        return checksum
    if checksum != files.checksum:
        files.refused = changed
        return REWRITTEN
    if status[_MODIFIED_WORD] * _SECOND + status[_MODIFIED_WORD + 1] != files.modified:
        files.doubted = 1
        pointer(files.any_doubted, np.int64)[0] = 1
    files.accepted = changed
    return 0


@helper
def check_listed_version(version: Any, descriptor: int, any_doubted: int) -> int:
    """As `check_version`, for a `LISTED_VERSION`."""
    status, now = stack_words(_STAT_WORDS), stack_words(2)
    if not _FSTAT:
        return 0 if call("lseek", (descriptor, 0, _SEEK_END)) == version.size else RESIZED
    if call("syscall", (_FSTAT, descriptor, address_of(status))):
        return UNREADABLE
    if status[_SIZE_WORD] != version.size:
        return RESIZED
    changed = status[_CHANGED_WORD] * _SECOND + status[_CHANGED_WORD + 1]
    if changed == version.changed:
        return 0

    is_touched = status[_MODIFIED_WORD] * _SECOND + status[_MODIFIED_WORD + 1] != version.modified
    if version.checksum != NO_CHECKSUM:
        checksum = _checksum_in_kernel(descriptor, version.size)
        if checksum != version.checksum:
            return checksum if checksum < 0 else REWRITTEN
    elif is_touched and status[_INODE_WORD] != version.inode:
        return REWRITTEN
    if is_touched:
        version.doubted = 1
        pointer(any_doubted, np.int64)[0] = 1
    call("clock_gettime", (_WALL_CLOCK, address_of(now)))
    if not is_recent(changed, now[0] * _SECOND + now[1]):
        version.changed = changed
    return 0
