"""One local file, which must stay as it was on opening."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import ConfigError
from stoker.io.failures import ChangedError, naming_errors
from stoker.io.objects import Objects
from stoker.io.open_files import OpenFiles
from stoker.io.versions import Version, wait_until_settled, warn_of_doubt
from stoker.native.records import Record


@dataclass(frozen=True)
class File(Objects):
    """A local file as it was on opening. It is its own object 0."""

    path: str
    version: Version

    is_local = True
    can_map = True

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        status = status_of(path)
        with naming_errors(path):
            if stat.S_ISREG(status.st_mode):
                return cls(str(Path(path).absolute()), Version.of(path, status))
            return cls(str(Path(path).absolute()), Version(status.st_size, 0, 0, 0))

    @property
    def size(self) -> int:
        return self.version.size

    def name(self, number: int) -> str:
        return self.path

    def read(self, number: int, offset: int, size: int) -> bytes:
        return read_file(self.path, offset, size)

    def check(self) -> int:
        status, opened = status_of(self.path), self.version
        self._require_size(status.st_size)
        if status.st_ctime_ns == opened.changed or not stat.S_ISREG(status.st_mode):
            return status.st_ctime_ns
        with naming_errors(self.path):
            found = Version.of(self.path, status)
        if found.checksum != opened.checksum:
            self._require_size(status_of(self.path).st_size)  # It may have been cut just now.
            raise ChangedError(f"{self.path} was rewritten after opening; make the source again")
        if found.modified != opened.modified:
            warn_of_doubt(self.path, opened)
        return status.st_ctime_ns

    def identity(self) -> object:
        status, opened = status_of(self.path), self.version
        if not stat.S_ISREG(status.st_mode):
            return None
        wait_until_settled(status.st_ctime_ns)
        now = status.st_dev, status.st_ino, status.st_ctime_ns
        return now, opened.size, opened.modified, opened.checksum

    def local_files(self, open_files: OpenFiles) -> Record:
        return open_files.record(self.path, self.version)

    def map(self, open_files: OpenFiles) -> int:
        return open_files.map(self.path, self.version)

    def _require_size(self, size: int) -> None:
        if size != self.size:
            verb = "was truncated" if size < self.size else "grew"
            raise ChangedError(f"{self.path} {verb} from {self.size} to {size} bytes after opening")


def status_of(path: str | os.PathLike[str]) -> os.stat_result:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"a path is needed, not {path!r}")
    with naming_errors(path):
        return os.stat(path)  # noqa: PTH116


def read_file(path: str | os.PathLike[str], offset: int, size: int) -> bytes:
    with naming_errors(path), Path(path).open("rb", buffering=0) as stream:
        return os.pread(stream.fileno(), size, offset)
