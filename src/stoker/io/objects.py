"""What the reading code asks of any place where bytes lie.

Local files are read inline, by the kernel that goes on to decode them. Everything else is fetched
before its decoding is queued. For streamed data that starts well ahead, so a worker waits only for
bytes that are late.
"""

import abc
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.open_files import OpenFiles
from stoker.native.records import Record, struct
from stoker.threads import Future

# A run of bytes in one object.
EXTENT = struct("object", "offset", "size")
# The size of an extent that is all of a remote object, of which nothing is known yet.
WHOLE = -1
# The size that a fetch gives an extent of an object that proves absent on first use.
ABSENT = -2


@dataclass
class Traffic:
    """What went over the network. Retries count among the requests too."""

    bytes: int = 0
    requests: int = 0
    retries: int = 0

    def add(self, other: "Traffic") -> None:
        self.bytes += other.bytes
        self.requests += other.requests
        self.retries += other.retries


class Fetched(NamedTuple):
    """The bytes of some extents, in host memory."""

    addresses: Array  # Of each extent, or 0 for one that failed or is absent.
    sizes: Array
    memory: object  # Whatever must be kept for the addresses to stay valid.
    errors: Mapping[int, DataError]  # By the index of the extent.
    traffic: Traffic


class Objects(abc.ABC):
    """A numbered set of files or remote objects, into which a format's index points.

    A local kind other than `File` supplies `local_files`, and any other kind `fetch`.
    """

    is_local = False
    can_map = False
    inflated_bytes = 0  # The memory that they take once they are read.
    is_checked_by_reads = False  # If so, `check` matters only to what is kept of them.

    @abc.abstractmethod
    def name(self, number: int) -> str:
        """What messages call one object."""

    @abc.abstractmethod
    def read(self, number: int, offset: int, size: int) -> bytes:
        """Up to `size` bytes, read here and now. This is for metadata, not for batches."""

    def read_each(self, extents: Sequence[tuple[int, int, int]]) -> Iterable[bytes]:
        """As `read`, for several."""
        return itertools.starmap(self.read, extents)

    def check(self) -> int:
        """Raise `DataError` if the objects are no longer those that were opened.

        Otherwise give a stamp that moves whenever they may have changed unnoticed.
        """
        return 0

    def identity(self) -> object:
        """Values that are equal in two processes only if both get the same bytes, from now on.

        None if that cannot be told, and then ranks share nothing that is read from here.
        """
        return None

    def fetch(self, extents: Array, gap: int = 0) -> Future[Fetched]:
        """Start getting an array of `EXTENT`s, and return at once. It can be cancelled.

        Memory has been set aside for reading over gaps of up to `gap` bytes.
        """
        raise NotImplementedError

    def start_check(self) -> list[Future[None]]:
        """As `check`, where that takes requests. Each future may raise a `DataError`."""
        return []

    def local_files(self, open_files: OpenFiles) -> Record:
        """The `LOCAL_FILES` record through which kernels read. It needs `open_files` kept."""
        raise NotImplementedError

    def map(self, open_files: OpenFiles) -> int:
        """The address of the one object, if `can_map`. It lasts as long as `open_files`."""
        raise NotImplementedError
