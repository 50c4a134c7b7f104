"""Many local files under one folder."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.io.byte_rows import BYTE_ROW
from stoker.io.failures import SYSTEM_ERROR
from stoker.io.file import read_file
from stoker.io.local import ANY_SIZE, CLOSED, LOCAL_FILES, OPEN_FLAGS, c_string, system_error
from stoker.io.objects import Objects
from stoker.io.open_files import OpenFiles
from stoker.io.packed_names import PackedNames
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Int64s,
    address_of,
    call,
    copy_bytes,
    nth_record,
    pointer,
    record,
    stack_words,
)
from stoker.native.program import Meter, Program
from stoker.native.records import Record

_PATH_WORDS = 512
_TOO_LONG = SYSTEM_ERROR - errno.ENAMETOOLONG


class FileList(Objects):
    """Files named by their paths under `root`. None is even looked at until it is read."""

    is_local = True

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self._root, self.names = root, PackedNames(names)

    def __len__(self) -> int:
        return len(self.names)

    def name(self, number: int) -> str:
        return str(self._root / self.names[number])

    def read(self, number: int, offset: int, size: int) -> bytes:
        return read_file(self.name(number), offset, size)

    def local_files(self, open_files: OpenFiles) -> Record:
        return Record(
            LOCAL_FILES,
            descriptor=CLOSED,
            path=c_string(f"{self._root}{os.sep}"),
            size=ANY_SIZE,
            open_listed=_open_listed,
            names=self.names.packed,
            name_starts=self.names.starts,
        )


def locate_whole_files(program: Program, references: Array, rows: Record) -> None:
    """Queue the completion of `rows` that are each a whole file. A reference is its number."""
    program.add(Meter.READ, _name_files, len(rows), references.view(np.int64), rows)


@helper
def open_by_name(files: Any, number: int) -> int:
    """A new descriptor for one of the listed `files`, or a failure."""
    starts = pointer(files.name_starts, np.int64)
    root_bytes, name_bytes = call("strlen", (files.path,)), starts[number + 1] - starts[number]
    if root_bytes + name_bytes > 8 * _PATH_WORDS:
        return _TOO_LONG
    path = address_of(stack_words(_PATH_WORDS))
    copy_bytes(path, files.path, root_bytes)
    copy_bytes(path + root_bytes, files.names + starts[number], name_bytes)
    descriptor = int(np.int32(call("open", (path, OPEN_FLAGS))))
    return descriptor if descriptor >= 0 else system_error()


@Kernel
def _open_listed(files_at: int, number: int) -> int:
    return open_by_name(record(files_at, LOCAL_FILES), number)


@Kernel
def _name_files(count: int, numbers: Int64s, rows: int) -> None:
    for i in range(count):
        row = nth_record(rows, BYTE_ROW, i)
        row.object, row.is_file, row.descriptor = numbers[i], 1, CLOSED
