"""One remote object, as the counterpart of a local `File`."""

import io
import os
from typing import IO, Any

import numpy as np

from stoker.io.remote.client import Client, Status
from stoker.io.remote.objects import RemoteObjects

_STREAM_BUFFER_BYTES = 1 << 20


class RemoteFile(RemoteObjects):
    """An object whose size and version are known. It is its own object 0."""

    def __init__(self, client: Client, status: Status) -> None:
        super().__init__(client, "", [status.key], np.array([status.version]))
        self.status, self.size, self.path = status, status.size, self.name(0)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RemoteFile):
            return NotImplemented
        return other.client is self.client and other.status == self.status

    def __hash__(self) -> int:
        return hash(self.status)

    def read(self, number: int, offset: int, size: int) -> bytes:
        return super().read(0, offset, max(min(size, self.size - offset), 0))

    def open(self, buffer_bytes: int = _STREAM_BUFFER_BYTES) -> IO[bytes]:
        """For libraries such as `zipfile`. Each refill of the buffer is one request."""
        return io.BufferedReader(RawRemoteFile(self), buffer_bytes)


class RawRemoteFile(io.RawIOBase):
    """A position in a remote file, from which each read is a request."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("a seek leads before the start of the file")
        self._position = position
        return position

    def readinto(self, target: Any) -> int:
        data = self._file.read(0, self._position, len(target))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = self._file.read(0, self._position, self._file.size)
        self._position += len(data)
        return data
