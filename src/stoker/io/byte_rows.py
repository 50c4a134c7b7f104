"""Rows of any number of bytes, which lie in memory or are read when they are needed."""

import io
import itertools
import os
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import explain_read
from stoker.io.local import ANY_SIZE, CLOSED, LOCAL_FILES, open_local, read_local, system_error
from stoker.native.compile import Kernel, helper
from stoker.native.memory import (
    Address,
    Int64s,
    address_of,
    call,
    copy_bytes,
    nth_record,
    record,
    stack_words,
)
from stoker.native.records import Record, struct

BYTE_ROW = struct(
    "size",  # Or a negative failure code.
    "address",  # Of the bytes, if they are in memory. Otherwise 0, and the next three say where.
    "files",  # A LOCAL_FILES record.
    "object",
    "offset",
    "is_file",  # Set if it is a whole file. Its size is then known only from `open_row` on.
    "descriptor",  # Of that file, until `close_row`.
)
# The failure of a row whose format finds that its own records of it make no sense.
NOT_FOUND = -110
_FILES_WORDS, _SEEK_END = LOCAL_FILES.itemsize // 8, os.SEEK_END
_STREAM_BUFFER_BYTES = 1 << 18
# Small rows that follow each other closely are read together, up to this many bytes at a time.
_JOINED_BYTES, _WIDEST_GAP = 1 << 16, 4096


class ByteRows:
    """Variable-length rows, such as the encoded images of a batch, as `BYTE_ROW` records.

    A consumer that takes them one at a time never holds more than one that is not kept anyway.
    """

    def __init__(self, count: int) -> None:
        self.records = Record(BYTE_ROW, count)
        # Failures that were found in Python. Those that kernels find are in the rows' sizes.
        self.errors: dict[int, DataError] = {}
        self.shapes: Array | None = None  # Of each row, if they are arrays and these are known.
        self._is_measured = False

    @classmethod
    def in_memory(cls, addresses: Array, sizes: Array | int, memory: object) -> "ByteRows":
        rows = cls(len(addresses))
        rows.records["address"][:], rows.records["size"][:] = addresses, sizes
        rows.records.keep(memory)
        return rows

    def __len__(self) -> int:
        return len(self.records)

    def fail(self, index: int, error: DataError) -> None:
        self.errors[index] = error
        self.records["size"][index] = NOT_FOUND

    def put(self, indices: Array, others: "ByteRows", picked: Array | None = None) -> None:
        """Replace the rows at `indices` by all of `others`, or by those that are `picked`."""
        picked = np.arange(len(others)) if picked is None else picked
        self.records.array[indices] = others.records.array[picked]
        self.records.keep(others)
        pairs = zip(indices.tolist(), picked.tolist(), strict=True) if others.errors else ()
        self.errors |= {ours: others.errors[k] for ours, k in pairs if k in others.errors}

    def failures(self) -> Iterator[tuple[int, DataError]]:
        for index in np.flatnonzero(self.records["size"] < 0).tolist():
            yield index, self._error(index)

    def sizes(self) -> Array:
        """The bytes of each row. One that failed has none."""
        if not self._is_measured and self.records["is_file"].any():
            _measure_files.without_gil(len(self), self.records)
            self._is_measured = True
        sizes: Array = np.maximum(self.records["size"], 0)
        return sizes

    def copy_to(self, target: Array) -> Array:
        """Copy the rows back to back into `target`. Returns where each starts, then the end."""
        starts = np.append(0, self.sizes().cumsum())
        assert starts[-1] <= target.nbytes
        scratch = np.empty(_JOINED_BYTES, np.uint8)
        _copy_rows.without_gil(len(self), self.records, starts, target, scratch)
        return starts

    def to_objects(self, to_value: Callable[[memoryview], Any]) -> Array:
        """What `to_value` makes of each row's bytes. A `DataError` from it fails that row."""
        packed = np.empty(self.sizes().sum(), np.uint8)
        data, bounds = packed.data, itertools.pairwise(self.copy_to(packed).tolist())

        def values() -> Iterator[Any]:
            for index, (start, end) in enumerate(bounds):
                try:
                    yield to_value(data[start:end])
                except DataError as error:
                    if self.records["size"][index] >= 0:
                        self.fail(index, DataError(str(error)))
                    yield None

        return np.fromiter(values(), object, len(self))

    def stream(self, index: int) -> IO[bytes]:
        """One row as a file, so that a decoder can refuse a huge one from its header."""
        row = Record(BYTE_ROW)
        row.array[0] = self.records.array[index]
        row.keep(self)
        if (size := _open_one.without_gil(row)) < 0:
            raise self.errors.get(index) or _error_of(size)
        return io.BufferedReader(_RowStream(row, size), _STREAM_BUFFER_BYTES)

    def _error(self, index: int) -> DataError:
        return self.errors.get(index) or _error_of(int(self.records["size"][index]))


def _error_of(code: int) -> DataError:
    return DataError(explain_read(code) or "it is damaged: the file's record of it leads nowhere")


class _RowStream(io.RawIOBase):
    """An open `BYTE_ROW`, as a file that can be read and sought."""

    def __init__(self, row: Record, size: int) -> None:
        self._row, self._size, self._position = row, size, 0

    def close(self) -> None:
        # A decoder's traceback may outlive the batch, and must not keep the rows' memory.
        row, self._row = self._row, Record(BYTE_ROW)
        if row.get("is_file"):
            os.close(row.get("descriptor"))
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("cannot seek before the start")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = np.frombuffer(buffer, np.uint8)[: max(self._size - self._position, 0)]
        arguments = (self._row, self._position, len(target), target)
        if len(target) and (failure := _read_part_of_row.without_gil(*arguments)):
            raise _error_of(failure)
        self._position += len(target)
        return len(target)

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""


@helper
def open_row(row: Any) -> None:
    """If the row is a whole file, open and measure it, so that it is read through one opening."""
    if row.is_file:
        row.size = descriptor = open_local(record(row.files, LOCAL_FILES), row.object)
        if descriptor >= 0:
            row.descriptor, size = descriptor, call("lseek", (descriptor, 0, _SEEK_END))
            row.size = size if size >= 0 else system_error()
            if size < 0:
                close_row(row)


@helper
def close_row(row: Any) -> None:
    if row.is_file and row.descriptor != CLOSED:
        call("close", (row.descriptor,))
        row.descriptor = CLOSED


@helper
def read_row(row: Any, first: int, size: int, target: int) -> int:
    """Copy `size` bytes of a `BYTE_ROW`, from its byte `first`. Returns 0 or a failure."""
    if row.address:
        copy_bytes(target, row.address + first, size)
        return 0
    files = record(row.files, LOCAL_FILES)
    if row.is_file and row.descriptor != CLOSED:
        files = record(address_of(stack_words(_FILES_WORDS)), LOCAL_FILES)
        files.descriptor, files.size = row.descriptor, ANY_SIZE
    return read_local(files, row.object, row.offset + first, size, target)


@Kernel
def _open_one(row_at: int) -> int:
    row = record(row_at, BYTE_ROW)
    open_row(row)
    return int(row.size)


@Kernel
def _measure_files(count: int, rows: int) -> None:
    for number in range(count):
        open_row(nth_record(rows, BYTE_ROW, number))
        close_row(nth_record(rows, BYTE_ROW, number))


@Kernel
def _read_part_of_row(row_at: int, first: int, size: int, target: Address) -> int:
    return read_row(record(row_at, BYTE_ROW), first, size, target)


@helper
def _end_of_run(rows: int, first: int, count: int) -> int:
    """The row after the last that can be read together with row `first`."""
    head = last = nth_record(rows, BYTE_ROW, first)
    for number in range(first + 1, count):
        row = nth_record(rows, BYTE_ROW, number)
        is_beside = not row.address and row.files == head.files and row.object == head.object
        is_near = 0 <= row.offset - (last.offset + last.size) <= _WIDEST_GAP
        fits = row.size > 0 and row.offset + row.size - head.offset <= _JOINED_BYTES
        if head.address or not (is_beside and is_near and fits):
            return number
        last = row
    return count


@Kernel
def _copy_rows(count: int, rows: int, starts: Int64s, target: Address, scratch: Address) -> None:
    first = 0
    while first < count:
        head = nth_record(rows, BYTE_ROW, first)
        if head.size <= 0:
            first += 1
            continue
        end = _end_of_run(rows, first, count)
        last, start, is_alone = nth_record(rows, BYTE_ROW, end - 1), head.offset, end == first + 1
        into = target + starts[first] if is_alone else scratch
        failure = read_row(head, 0, last.offset + last.size - start, into)
        for number in range(first, end):
            row = nth_record(rows, BYTE_ROW, number)
            if failure:
                row.size = failure
            elif not is_alone:
                copy_bytes(target + starts[number], scratch + row.offset - start, row.size)
        first = end
