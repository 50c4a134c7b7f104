"""A file that is compressed as a whole, such as a .tar.gz, and so can be read only from memory."""

import bz2
import contextlib
import gzip
import io
import lzma
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, SupportsIndex

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.file import File
from stoker.io.local import ANY_SIZE, IN_MEMORY, LOCAL_FILES
from stoker.io.objects import Objects
from stoker.io.open_files import OpenFiles
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.skimming import SkimmingStream
from stoker.native.records import Record

INFLATION_ERRORS = (gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_TAR_MARK_AT, _PIECE_BYTES = 257, 1 << 20


@contextlib.contextmanager
def open_inflating(file: File | RemoteFile) -> Iterator[tuple[IO[bytes], bool]]:
    """A stream for going through any file once, and whether that file is compressed."""
    raw = SkimmingStream(file) if isinstance(file, RemoteFile) else io.FileIO(file.path)
    with io.BufferedReader(raw) as stored:
        start = stored.peek()
        opener = next((x for mark, x in _OPENERS.items() if start.startswith(mark)), None)
        if start.startswith(b"ustar", _TAR_MARK_AT):  # Its first name may start like a mark.
            opener = None
        with opener(stored) if opener else stored as stream:
            yield stream, opener is not None


class Inflated(Objects):
    """The first `size` bytes that a file inflates to. They are made when they are first needed."""

    is_local = True

    def __init__(self, file: File | RemoteFile, size: int) -> None:
        self._file, self.inflated_bytes = file, size
        self._content: Array | None = None
        self._lock = threading.Lock()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return Inflated, (self._file, self.inflated_bytes)

    def name(self, number: int) -> str:
        return self._file.path

    def read(self, number: int, offset: int, size: int) -> bytes:
        return self._inflated()[offset : offset + size].tobytes()

    def local_files(self, open_files: OpenFiles) -> Record:
        return Record(LOCAL_FILES, descriptor=IN_MEMORY, path=self._inflated(), size=ANY_SIZE)

    def _inflated(self) -> Array:
        with self._lock, naming_errors(self._file.path):
            if self._content is None:
                self._content = self._inflate()
            return self._content

    def _inflate(self) -> Array:
        self._file.check()
        content = np.empty(self.inflated_bytes, np.uint8)
        try:
            with open_inflating(self._file) as (stream, _):
                for first in range(0, len(content), _PIECE_BYTES):
                    piece = content[first : first + _PIECE_BYTES]
                    piece[:] = np.frombuffer(stream.read(len(piece)), np.uint8, len(piece))
        except (*INFLATION_ERRORS, ValueError) as error:
            raise DataError(f"{self._file.path} is damaged: {error}") from error
        return content
