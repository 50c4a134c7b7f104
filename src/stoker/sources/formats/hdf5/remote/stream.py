"""The file object through which h5py reads a remote file."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from stoker.cleanup import no_garbage_collection
from stoker.sources.formats.hdf5.look_alikes import SIGNATURE
from stoker.sources.formats.hdf5.remote.indexes import Node, root_in
from stoker.sources.formats.hdf5.remote.sparse_copy import SparseCopy, fetch_wanted

# What h5py has read of a file apart from values, by offset and size.
Metadata: TypeAlias = dict[tuple[int, int], bytes]

_PAGE, _LEAST_FETCH, _MOST_FETCH = 4 << 10, 16 << 10, 4 << 20

_streams: dict[Any, "Stream"] = {}  # By HDF5's number for the open file.


class Miss(Exception):
    """A trial needs bytes that have not been fetched."""


class Stream:
    """A sparse copy as a file. Bytes that it lacks become wanted, and are waited for.

    A trial does not wait, but fails. Callers of h5py take many of its errors to mean that something
    is absent, so the first error of a read is also kept as `failure`.
    """

    def __init__(
        self, copy: SparseCopy, metadata: Metadata | None = None, *, is_trial: bool = False
    ) -> None:
        self.copy, self.is_trial = copy, is_trial
        self.metadata: Metadata = {} if metadata is None else metadata
        self.failure: BaseException | None = None
        self._position = 0
        self._is_open = self._reads_values = self._lists_names = self._knows_nodes = False
        self._name_indexes: list[Node] = []
        self._last_fetch = range(0)

    def __repr__(self) -> str:
        """h5py takes this as the file's name."""
        return str(self.copy)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.copy.file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        offset = self._position
        self._position += size
        # HDF5 opens the target of a link to another file through this object too, and would take
        # this file for that one. Without a signature, it finds the link broken.
        if self._is_open and (offset, size) == (self.copy.base, len(SIGNATURE)):
            return bytes(size)
        if (data := self.metadata.get((offset, size))) is None:
            # h5py's lock is held here, and freeing any of h5py's objects needs it too. A thread
            # that collected one in the middle of the awaited request would never finish it.
            with no_garbage_collection():
                data = self.read_at(offset, size)
            if not self._reads_values:
                self.metadata[offset, size] = data
            if self._knows_nodes and (root := root_in(offset - self.copy.base, data)):
                if root.is_of_chunks:
                    self.copy.follow([root.node])
                else:
                    self._name_indexes.append(root.node)
        if not self._is_open and data == SIGNATURE:
            self.copy.base = offset
        return data

    def read_at(self, offset: int, size: int) -> bytes:
        if (data := self.copy.read(offset, size)) is None:
            if self._lists_names:
                self.copy.follow(self._name_indexes)
                self._name_indexes.clear()
            if not (node := self.copy.wanted.get(offset)) or node.size < size:
                self._want_around(offset, size)
            self._wait()
            data = self.copy.read(offset, size)
        assert data is not None
        return data

    @contextlib.contextmanager
    def serving(self, file: Any) -> Iterator[None]:
        """While h5py has this stream open as `file`."""
        number = file.id.fileno
        self._is_open, self._knows_nodes = True, file.id.get_create_plist().get_sizes() == (8, 8)
        _streams[number] = self
        try:
            yield
        finally:
            del _streams[number]

    @contextlib.contextmanager
    def listing(self) -> Iterator[None]:
        """While all the names of a group are read. Looking up one needs few nodes of its index."""
        self._lists_names = True
        try:
            yield
        finally:
            self._lists_names = False

    @contextlib.contextmanager
    def reading_values(self, extents: Iterable[tuple[int, int]]) -> Iterator[None]:
        """While h5py reads values, which are not kept as metadata, from these extents."""
        self.fetch(extents)
        self._reads_values = True
        try:
            yield
        finally:
            self._reads_values = False

    def fetch(self, extents: Iterable[tuple[int, int]]) -> None:
        """Get those offsets and sizes together, and without holding h5py's lock."""
        if lacking := [extent for extent in extents if not self.copy.holds(*extent)]:
            for extent in lacking:
                self.copy.want(*extent)
            self._wait()

    def fetch_for(self, reads: Iterable[Callable[[], object]]) -> None:
        """Get together what some reads through h5py need, none of which depends on another."""
        while reads := [read for read in reads if self.misses(read)]:
            self._wait()

    def misses(self, read: Callable[[], object]) -> bool:
        """Try a read without waiting. If it fails for another cause, the real one will say so."""
        self.raise_failure()
        was_trial, self.is_trial = self.is_trial, True
        try:
            with contextlib.suppress(Exception):
                read()
            return self.failure is not None
        finally:
            self.is_trial, self.failure = was_trial, None

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure from None

    def finish(self) -> None:
        """Raise the failure, and forget it.

        Its traceback holds h5py's objects, which hold this stream where the garbage collector
        cannot see. HDF5 would free them after Python has ended, and crash the process.
        """
        try:
            self.raise_failure()
        finally:
            self.failure = None

    def _want_around(self, offset: int, size: int) -> None:
        """Whole pages, and more each time while reading goes straight on."""
        start, last = offset // _PAGE * _PAGE, self._last_fetch
        goes_on = last and last.start < offset <= last.stop + _PAGE and not self.is_trial
        ahead = min(2 * len(last), _MOST_FETCH) if goes_on else _LEAST_FETCH
        self._last_fetch = range(start, max(start + ahead, offset + size + _PAGE))
        self.copy.want(start, len(self._last_fetch))

    def _wait(self) -> None:
        self.raise_failure()
        try:
            if self.is_trial:
                raise Miss
            while self.copy.wanted:
                fetch_wanted([self.copy])
        except BaseException as error:
            self.failure = error
            raise


def stream_of(holder: Any) -> Stream | None:
    """That of the file in which an h5py object lies. None if the file is local."""
    return _streams.get(holder.id.fileno) if _streams else None
