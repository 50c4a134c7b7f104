"""Many local files under one folder, each of which must stay as it was on opening.

Where a file has no checksum, a new time is only a doubt, unless another file has taken its place.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stoker.errors import warn
from stoker.fields import Array
from stoker.io.failures import ChangedError, naming_errors
from stoker.io.file_list import FileList, open_by_name
from stoker.io.local import LOCAL_FILES
from stoker.io.open_files import OpenFiles
from stoker.io.versions import (
    LISTED_VERSION,
    NO_CHECKSUM,
    check_listed_version,
    checksum_of,
    is_all_compared,
    settled,
    wait_until_settled,
)
from stoker.native.compile import Kernel
from stoker.native.memory import call, nth_record, record
from stoker.native.records import Record

_CHECKED_TOGETHER = 1 << 16


def summary(status: os.stat_result) -> tuple[int, int, int, int]:
    """What `WatchedFiles` needs to know of a file."""
    inode = status.st_ino
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, inode - (inode >> 63 << 64)


class WatchedFiles(FileList):
    """`summaries` has a row for each file, taken no earlier than the time `since`."""

    is_checked_by_reads = True

    def __init__(
        self, root: Path, names: Sequence[str], summaries: Array, since: int, *, checksums: bool
    ) -> None:
        super().__init__(root, names)
        self._versions = versions = np.zeros(len(names), LISTED_VERSION)
        versions["size"], versions["modified"], changed, versions["inode"] = summaries.T
        versions["changed"], versions["checksum"] = settled(changed, since), NO_CHECKSUM
        self._has_warned = False
        with naming_errors(root):
            for number, name in enumerate(names if checksums else ()):
                size = int(summaries[number, 0])
                versions["checksum"][number] = checksum_of(f"{root}/{name}", size)

    def read(self, number: int, offset: int, size: int) -> bytes:
        size = max(min(size, int(self._versions["size"][number]) - offset), 0)
        return super().read(number, offset, size)

    def check(self) -> int:
        stamp, root = 0, os.fsencode(f"{self._root}/")
        packed, starts = self.names.packed, self.names.starts
        for first in range(0, len(self), _CHECKED_TOGETHER):
            end = min(first + _CHECKED_TOGETHER, len(self))
            names = packed[starts[first] : starts[end] - 1].tobytes()
            with naming_errors(self._root):
                times = np.array([os.stat(root + x).st_ctime_ns for x in names.split(b"\0")])  # noqa: PTH116
            for number in np.flatnonzero(times != self._versions["changed"][first:end]).tolist():
                self.check_file(first + number)
            stamp = max(stamp, int(times.max()))
        return stamp

    def identity(self) -> object:
        wait_until_settled(stamp := self.check())
        opened = [self._versions[name] for name in ("size", "modified", "inode", "checksum")]
        with naming_errors(self._root):
            folder = self._root.stat()
        return folder.st_dev, folder.st_ino, self.names.packed, opened, stamp

    def check_file(self, number: int) -> int:
        """As `check`, for one of the files."""
        path, opened = self.name(number), self._versions[number]
        with naming_errors(path):
            size, modified, changed, inode = summary(Path(path).stat())
            if size != opened["size"]:
                verb = "was truncated" if size < opened["size"] else "grew"
                raise ChangedError(
                    f"{path} {verb} from {opened['size']} to {size} bytes after opening"
                )
            if changed == opened["changed"]:
                return changed
            is_touched = modified != opened["modified"]
            if opened["checksum"] == NO_CHECKSUM:
                is_rewritten = is_touched and inode != opened["inode"]
            else:
                is_rewritten = checksum_of(path, size) != opened["checksum"]
        if is_rewritten:
            raise ChangedError(f"{path} was rewritten after opening; make the source again")
        if is_touched:
            self._doubt(number)
        return changed

    def local_files(self, open_files: OpenFiles) -> Record:
        files = super().local_files(open_files)
        any_doubted = open_files.watch(self._warn_of_doubts)
        files.set(open_listed=_open_unchanged, versions=self._versions, any_doubted=any_doubted)
        return files

    def _warn_of_doubts(self) -> None:
        for number in np.flatnonzero(self._versions["doubted"]).tolist():
            self._versions["doubted"][number] = 0
            self._doubt(number)

    def _doubt(self, number: int) -> None:
        opened = self._versions[number]
        is_certain = opened["checksum"] != NO_CHECKSUM and is_all_compared(opened["size"])
        if not (is_certain or self._has_warned):
            self._has_warned = True
            warn(
                f"{self.name(number)} was touched or written to after opening, as other files "
                "there may have been; its size is the same, so it is still read. If it did "
                "change, make the source again"
            )


@Kernel
def _open_unchanged(files_at: int, number: int) -> int:
    files = record(files_at, LOCAL_FILES)
    descriptor = open_by_name(files, number)
    if descriptor < 0:
        return descriptor
    version = nth_record(files.versions, LISTED_VERSION, number)
    failure = check_listed_version(version, descriptor, files.any_doubted)
    if failure:
        call("close", (descriptor,))
    return failure if failure else descriptor
