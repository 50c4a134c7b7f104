"""One local file, which must stay as it was on opening."""

import os
import stat
import zlib
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.io.failures import naming_errors
from stoker.io.objects import Objects
from stoker.io.open_files import OpenFiles
from stoker.native.records import Record

_HEADER_BYTES = 4096


@dataclass(frozen=True)
class File(Objects):
    """A local file as it was on opening. It is its own object 0."""

    path: str
    size: int
    modified: int
    header: int  # A checksum of its first page, where formats say what lies where.

    is_local = True
    can_map = True

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"a path is needed, not {path!r}")
        with naming_errors(path):
            status = Path(path).stat()
            header = _header_checksum(path) if stat.S_ISREG(status.st_mode) else 0
            return cls(str(Path(path).absolute()), status.st_size, status.st_mtime_ns, header)

    def name(self, number: int) -> str:
        return self.path

    def read(self, number: int, offset: int, size: int) -> bytes:
        return read_file(self.path, offset, size)

    def check(self) -> None:
        with naming_errors(self.path):
            status = Path(self.path).stat()
        if (size := status.st_size) != self.size:
            verb = "was truncated" if size < self.size else "grew"
            raise DataError(f"{self.path} {verb} from {self.size} to {size} bytes after opening")
        # A file that was only touched, or copied to this place, is still good.
        if status.st_mtime_ns != self.modified and _header_checksum(self.path) != self.header:
            raise DataError(f"{self.path} was rewritten after opening; make the source again")

    def local_files(self, open_files: OpenFiles) -> Record:
        return open_files.record(self.path, self.size)

    def map(self, open_files: OpenFiles) -> int:
        return open_files.map(self.path, self.size)


def read_file(path: str | os.PathLike[str], offset: int, size: int) -> bytes:
    with naming_errors(path), Path(path).open("rb", buffering=0) as stream:
        return os.pread(stream.fileno(), size, offset)


def _header_checksum(path: str | os.PathLike[str]) -> int:
    return zlib.crc32(read_file(path, 0, _HEADER_BYTES))
