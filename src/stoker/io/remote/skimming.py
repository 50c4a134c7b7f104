"""Reads a remote file from start to end for a reader that skips much of it, as `tarfile` does."""

from typing import Any

from stoker.io.remote.file import RawRemoteFile, RemoteFile

_LEAST_BYTES, _MOST_BYTES = 32 << 10, 4 << 20
# About what arrives in the time that another request would take.
_LONG_SKIP = 1 << 20


class SkimmingStream(RawRemoteFile):
    """Requests grow while the reader skips little, and are small again after a long skip."""

    def __init__(self, file: RemoteFile) -> None:
        super().__init__(file)
        self._last_read = 0
        self._block, self._block_start, self._block_bytes = b"", 0, _LEAST_BYTES

    def readinto(self, target: Any) -> int:
        at = self._position - self._block_start
        if not 0 <= at < len(self._block):
            has_skipped = not self._block or self._position - self._last_read > _LONG_SKIP
            self._block_bytes = (
                _LEAST_BYTES if has_skipped else min(4 * self._block_bytes, _MOST_BYTES)
            )
            self._block = self._file.read(0, self._position, self._block_bytes)
            self._block_start, at = self._position, 0
        data = self._block[at : at + len(target)]
        target[: len(data)] = data
        self._last_read = self._position = self._position + len(data)
        return len(data)
