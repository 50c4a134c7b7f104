"""The parts of a remote file that have been fetched, and those that are wanted next."""

import bisect
import ctypes
from collections.abc import Iterable, Sequence

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import EXTENT, Fetched, Objects, Traffic
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.url import Url
from stoker.native.records import address
from stoker.sources.formats.hdf5.remote.indexes import Node, children_of
from stoker.threads import Future

# Most files have their groups, headers and the roots of their indexes in so many first bytes.
_HEAD_BYTES = 64 << 10


class FetchError(DataError):
    """Bytes could not be fetched. That says nothing about what the file holds."""


class SparseCopy:
    """Some runs of a remote file's bytes, in memory.

    When a wanted node arrives, its children become wanted.
    """

    def __init__(self, file: RemoteFile) -> None:
        self.file = file
        self.base = 0  # The offset of the superblock.
        self.wanted: dict[int, Node] = {}  # By offset.
        self.held_bytes = 0
        self._starts: list[int] = []  # In order. No two pieces overlap.
        self._pieces: list[bytes] = []
        self._followed: set[int] = set()
        self._room = 2 * file.size  # Only the nodes of a damaged index take more.

    @classmethod
    def with_head(cls, url: Url) -> "SparseCopy":
        try:
            head = url.read_start(_HEAD_BYTES)
        except DataError as error:
            raise FetchError(str(error)) from None
        copy = cls(url.file())
        copy._add(0, head)
        return copy

    def __str__(self) -> str:
        return self.file.path

    @property
    def wanted_bytes(self) -> int:
        return sum(node.size for node in self.wanted.values())

    def read(self, offset: int, size: int) -> bytes | None:
        """None unless all of them are here. There are zeros past the end, as HDF5 expects."""
        found = self._find(offset, size)
        return None if found is None else b"".join(found).ljust(size, b"\0")

    def holds(self, offset: int, size: int) -> bool:
        return self._find(offset, size) is not None

    def want(self, offset: int, size: int) -> None:
        size = min(size, self.file.size - offset)
        known = self.wanted.get(offset, Node(offset - self.base, 0))
        if size > known.size:
            self.wanted[offset] = known._replace(size=size)

    def follow(self, nodes: Iterable[Node]) -> None:
        """Want these nodes and all below them, as far as they are not here."""
        stack = list(nodes)
        while stack:
            node = stack.pop()
            offset = self.base + node.address
            size = min(node.size, self.file.size - offset)
            if offset in self._followed or not 0 < size <= self._room:
                continue
            self._followed.add(offset)
            self._room -= size
            if (data := self.read(offset, size)) is None:
                self.want(offset, size)
                self.wanted[offset] = self.wanted[offset]._replace(children=node.children)
            else:
                stack += children_of(node, data)

    def _find(self, offset: int, size: int) -> list[memoryview] | None:
        found, at, end = [], offset, min(offset + size, self.file.size)
        number = bisect.bisect_right(self._starts, at) - 1
        while at < end:
            if not 0 <= number < len(self._starts) or (start := self._starts[number]) > at:
                return None
            found.append(memoryview(self._pieces[number])[at - start : end - start])
            at, number = at + len(found[-1]), number + 1
        return found

    def _add(self, offset: int, data: bytes) -> None:
        at, end = offset, offset + len(data)
        number = bisect.bisect_right(self._starts, at)
        while True:
            if number:
                at = max(at, self._starts[number - 1] + len(self._pieces[number - 1]))
            if at >= end:
                return
            gap_end = min(self._starts[number], end) if number < len(self._starts) else end
            if gap_end > at:
                self._starts.insert(number, at)
                self._pieces.insert(number, data[at - offset : gap_end - offset])
                self.held_bytes += gap_end - at
            number += 1


class HeldBytes(Objects):
    """A copy as object 0, so that kernels can decode chunks that it holds."""

    def __init__(self, copy: SparseCopy) -> None:
        self._copy = copy

    def name(self, number: int) -> str:
        return str(self._copy)

    def read(self, number: int, offset: int, size: int) -> bytes:
        data = self._copy.read(offset, size)
        assert data is not None
        return data

    def fetch(self, extents: Array, gap: int = 0) -> Future[Fetched]:
        memory = [np.frombuffer(self.read(*extent), np.uint8) for extent in extents.tolist()]
        addresses, future = np.array(list(map(address, memory)), np.int64), Future[Fetched]()
        future.set_result(Fetched(addresses, extents["size"].copy(), memory, {}, Traffic()))
        return future


def fetch_wanted(copies: Sequence[SparseCopy]) -> None:
    """One round trip, for all that these copies want now."""
    asked = [sorted(copy.wanted.items()) for copy in copies]
    futures = [
        copy.file.fetch(np.array([(0, offset, node.size) for offset, node in nodes], EXTENT))
        for copy, nodes in zip(copies, asked, strict=True)
    ]
    try:
        for copy, nodes, future in zip(copies, asked, futures, strict=True):
            fetched = future.result()
            if fetched.errors:
                raise FetchError(str(fetched.errors[min(fetched.errors)]))
            copy.wanted, below = {}, []
            for (offset, node), at in zip(nodes, fetched.addresses.tolist(), strict=True):
                copy._add(offset, data := bytes((ctypes.c_char * node.size).from_address(at)))
                below += children_of(node, data)
            copy.follow(below)
    finally:
        for future in futures:
            future.cancel()
