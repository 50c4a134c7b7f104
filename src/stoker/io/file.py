"""One local file, which must stay as it was on opening."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import ConfigError
from stoker.io.failures import ChangedError, naming_errors
from stoker.io.objects import Objects
from stoker.io.open_files import OpenFiles
from stoker.io.versions import Version, wait_until_settled, warn_of_doubt


@dataclass(frozen=True)
class File(Objects):
    """A local file as it was on opening. It is its own object 0."""

    path: str
    version: Version

    is_local = True
    can_map = True

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        status, whole = status_of(path), absolute_name(path)
        if not stat.S_ISREG(status.st_mode):
            return cls(whole, Version(status.st_size, 0, 0, 0))
        with naming_errors(path):
            return cls(whole, Version.of(path, status))

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def size(self) -> int:
        return self.version.size

    def name(self, number: int) -> str:
        return self.path

    def read(self, number: int, offset: int, size: int) -> bytes:
        return read_file(self.path, offset, size)

    def read_each(self, extents: Sequence[tuple[int, int, int]]) -> list[bytes]:
        with naming_errors(self.path):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                found = {x: os.pread(descriptor, x[2], x[1]) for x in set(extents)}
            finally:
                os.close(descriptor)
        return [found[extent] for extent in extents]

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

    def map(self, open_files: OpenFiles) -> int:
        return open_files.map(self.path, self.version)

    def _require_size(self, size: int) -> None:
        if size != self.size:
            verb = "was truncated" if size < self.size else "grew"
            raise ChangedError(f"{self.path} {verb} from {self.size} to {size} bytes after opening")


def describe_local(objects: Sequence[Objects], open_files: OpenFiles) -> list[int]:
    """The address of each one's `LOCAL_FILES` record, or 0. It lasts as long as `open_files`."""
    files = iter(open_files.describe([(x.path, x.version) for x in objects if type(x) is File]))

    def other(found: Objects) -> int:
        return open_files.keep(found.local_files(open_files)) if found.is_local else 0

    return [next(files) if type(x) is File else other(x) for x in objects]


def status_of(path: str | os.PathLike[str]) -> os.stat_result:
    if not isinstance(path, (str, os.PathLike)):
        raise ConfigError(f"a path is needed, not {path!r}")
    try:
        return os.stat(path)  # noqa: PTH116
    except OSError:
        with naming_errors(path):  # Entering it takes longer than the call itself.
            raise


def absolute_name(path: str | os.PathLike[str]) -> str:
    """`str(Path(path).absolute())`, which is slow for the many that are so already."""
    name = os.fspath(path)
    is_plain = name.startswith("/") and os.path.normpath(name) == name
    return name if is_plain else str(Path(name).absolute())


def read_file(path: str | os.PathLike[str], offset: int, size: int) -> bytes:
    with naming_errors(path), open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        return os.pread(stream.fileno(), size, offset)
