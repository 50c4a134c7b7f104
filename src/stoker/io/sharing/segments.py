"""Shared memory that has no path, so that it goes with its last user, however that one ends.

A segment is an anonymous file. Each process that uses it also listens at one of a few abstract
sockets, its *seat*. Nothing is ever sent there: connecting only tells a newcomer whose descriptors
to look through. The system lets only the same user open those, and needs no help from their holder.
"""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import socket
import struct
import sys
import time
from pathlib import Path

import numpy as np

from stoker.cleanup import when_collected
from stoker.fields import Array

_SEATS = 64
# Two processes may go for one seat. The loser gives the winner so long to start listening.
_TRIES, _PAUSE_SECONDS = 200, 0.005
_CREDENTIALS = struct.Struct("iII")  # A process, its user and its group.
_CLOSE_ON_EXEC = 1
_OVERCOMMIT, _STRICT = Path("/proc/sys/vm/overcommit_memory"), "2"


def attach(key: str, nbytes: int) -> Array:
    """The segment of that name and size, which starts as zeros. Raises `OSError` if none is had."""
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "only Linux has what that needs")
    with contextlib.ExitStack() as held:
        descriptor = _join(f"stoker-{os.geteuid()}-{key}-{nbytes}", nbytes, held)
        mapping = mmap.mmap(descriptor, nbytes)
        with contextlib.suppress(OSError):  # Not every system has huge pages.
            mapping.madvise(mmap.MADV_HUGEPAGE)
        when_collected(mapping, held.pop_all().close)
    return np.frombuffer(mapping, np.uint8)


def _join(name: str, nbytes: int, held: contextlib.ExitStack) -> int:
    """A descriptor of the segment that others have, or else of a new one. `held` closes all."""
    seats = [f"\0{name}-{number}" for number in range(_SEATS)]
    for _ in range(_TRIES):
        empty = []
        for seat in seats:
            try:
                found = _open_through(seat, name)
            except ConnectionRefusedError:
                empty.append(seat)
                continue
            if found is not None:
                held.callback(os.close, found)
                any(_take(seat, held) for seat in seats)  # So that it can outlast its maker.
                return found
        with contextlib.ExitStack() as attempt:
            made = _create(name, nbytes, attempt)
            # All who found nobody go for the same seat, so only one of their segments is used.
            if empty and _take(empty[0], attempt):
                held.push(attempt.pop_all())
                return made
        time.sleep(_PAUSE_SECONDS)
    raise OSError(errno.EADDRINUSE, "other processes hold the sockets at which ranks meet")


def _open_through(seat: str, name: str) -> int | None:
    """A descriptor of the segment that the seat's holder has. None if it is gone, or a stranger."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(seat)
        except BlockingIOError:  # Thousands have asked there before.
            return None
        holder = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    process, user, _ = _CREDENTIALS.unpack(holder)
    if user != os.geteuid():
        return None
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in Path(f"/proc/{process}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if _leads_to(link, name) and (found := _reopen(link, name)) is not None:
                    return found
    return None


def _leads_to(link: Path, name: str) -> bool:
    return str(link.readlink()) == f"/memfd:{name} (deleted)"


def _reopen(link: Path, name: str) -> int | None:
    """Its holder may have given the number to another file by now, which must not be opened."""
    handle = os.open(link, os.O_PATH)
    try:
        own = Path(f"/proc/self/fd/{handle}")
        is_ours = _leads_to(own, name) and os.fstat(handle).st_uid == os.geteuid()
        return os.open(own, os.O_RDWR) if is_ours else None
    finally:
        os.close(handle)


def _create(name: str, nbytes: int, held: contextlib.ExitStack) -> int:
    # Many builds of Python lack `os.memfd_create`, although the C library beside them has it.
    if not (create := getattr(_libc(), "memfd_create", None)):
        raise OSError(errno.ENOSYS, "the C library is too old")
    descriptor: int = create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    held.callback(os.close, descriptor)
    os.fchmod(descriptor, 0o600)
    os.ftruncate(descriptor, nbytes)
    # Pages are otherwise given on first use. A system that may refuse one then would send SIGBUS.
    if _OVERCOMMIT.exists() and _OVERCOMMIT.read_text().strip() == _STRICT:
        os.posix_fallocate(descriptor, 0, nbytes)
    return descriptor


def _take(seat: str, held: contextlib.ExitStack) -> bool:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(seat)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        listener.listen(socket.SOMAXCONN)
        held.callback(os.close, listener.detach())
    return True


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
