"""What the reading code asks of any place where bytes lie.

Local files are read inline, by the kernel that goes on to decode them. Everything else is fetched
before its decoding is queued. For streamed data that starts well ahead, so a worker waits only for
bytes that are late.
"""

import abc
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.open_files import OpenFiles
from stoker.native.records import Record, struct

# A run of bytes in one object.
EXTENT = struct("object", "offset", "size")


class Fetched(NamedTuple):
    """The bytes of some extents, in host memory."""

    addresses: Array  # Of each extent, or 0 for one that failed.
    memory: object  # Whatever must be kept for the addresses to stay valid.
    errors: Mapping[int, DataError]  # By the index of the extent.


class Objects(abc.ABC):
    """A numbered set of files or remote objects, into which a format's index points.

    A local kind supplies `local_files`, and any other kind `fetch`.
    """

    is_local = False
    can_map = False

    @abc.abstractmethod
    def name(self, number: int) -> str:
        """What messages call one object."""

    @abc.abstractmethod
    def read(self, number: int, offset: int, size: int) -> bytes:
        """Up to `size` bytes, read here and now. This is for metadata, not for batches."""

    def check(self) -> int:
        """Raise `DataError` if the objects are no longer those that were opened.

        Otherwise give a stamp that moves whenever they may have changed unnoticed.
        """
        return 0

    def fetch(self, extents: Array) -> Future[Fetched]:
        """Start getting an array of `EXTENT`s, and return at once."""
        raise NotImplementedError

    def local_files(self, open_files: OpenFiles) -> Record:
        """The `LOCAL_FILES` record through which kernels read. It needs `open_files` kept."""
        raise NotImplementedError

    def map(self, open_files: OpenFiles) -> int:
        """The address of the one object, if `can_map`. It lasts as long as `open_files`."""
        raise NotImplementedError
