"""Reads local files inside kernels."""

import os
import sys
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.io.failures import SYSTEM_ERROR, UNREADABLE
from stoker.io.versions import check_version
from stoker.native.compile import helper
from stoker.native.memory import address_of, call, copy_bytes, pointer
from stoker.native.records import struct

LOCAL_FILES = struct(
    "descriptor",  # Of the one file, if it is held open. Otherwise CLOSED or IN_MEMORY.
    "path",  # Of the one file, or of the folder that holds several.
    "size",  # That the one file must still have, or ANY_SIZE.
    "modified",  # The rest of its `Version`.
    "checksum",
    "accepted",  # The times of the last change of status that proved harmless, and harmful.
    "refused",
    "doubted",  # Set if it has a new time but the same excerpts, as is the word at `any_doubted`.
    "any_doubted",
    "mapping_failed",  # Set once reading the file's mapping has raised SIGBUS.
    "open_listed",  # For several files: the kernel that opens one, and the tables that it needs.
    "names",
    "name_starts",
    "versions",
)
CLOSED = ANY_SIZE = -1
IN_MEMORY = -2  # The file's bytes are then at `path`.

OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
CAN_ANNOUNCE = sys.platform == "linux"

_ERRNO = "__error" if sys.platform == "darwin" else "__errno_location"
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)
_READ_ATTEMPTS = 3  # Network file systems let signals interrupt a read.


@helper
def system_error() -> int:
    """The failure code for the system call that has just failed."""
    return SYSTEM_ERROR - int(pointer(call(_ERRNO, ()), np.int32)[0])


@helper
def open_local(files: Any, number: int) -> int:
    """A new descriptor for one of `files`, or a failure."""
    if files.open_listed:
        return int(call(files.open_listed, (address_of(files), number)))
    descriptor = int(np.int32(call("open", (files.path, OPEN_FLAGS))))
    return descriptor if descriptor >= 0 else system_error()


@helper
def read_local(files: Any, number: int, offset: int, size: int, target: int) -> int:
    """Read exactly `size` bytes of one of `files`. Returns 0 or a failure."""
    return read_then_check(files, number, offset, size, target, True)


@helper
def read_then_check(
    files: Any, number: int, offset: int, size: int, target: int, checks: bool
) -> int:
    """As `read_local`. Without `checks`, the caller must check the file's version later."""
    descriptor: int = files.descriptor
    if descriptor == IN_MEMORY:
        copy_bytes(target, files.path + offset, size)
        return 0
    if descriptor == CLOSED:
        descriptor = open_local(files, number)
        if descriptor < 0:
            return descriptor
    attempts, failure = _READ_ATTEMPTS, UNREADABLE
    while size and attempts:
        got = call("pread", (descriptor, target, size, offset))
        if got > 0:
            target, size, offset = target + got, size - got, offset + got
        else:
            attempts -= 1
            failure = system_error() if got else UNREADABLE
    result = failure if size else 0
    if files.size != ANY_SIZE and (checks or result):
        change = check_version(files, descriptor)
        result = change if change else result
    if files.descriptor == CLOSED:
        call("close", (descriptor,))
    return result


@helper
def announce_read(files: Any, offset: int, size: int) -> None:
    """Tell the system of a read that is about to come, so that several can overlap."""
    if files.descriptor >= 0:
        call("posix_fadvise", (files.descriptor, offset, size, _WILL_NEED))


def c_string(path: str) -> Array:
    return np.frombuffer(os.fsencode(path) + b"\0", np.uint8)
