"""Reading a remote file through h5py, for what kernels cannot read."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.remote.file import RemoteFile
from stoker.sources.formats.hdf5.access import open_file
from stoker.sources.formats.hdf5.fallback import H5pyFallback
from stoker.sources.formats.hdf5.remote.sparse_copy import SparseCopy
from stoker.sources.formats.hdf5.remote.stream import Metadata, Stream
from stoker.sources.formats.hdf5.remote.values import Extents
from stoker.sources.model.parts import Box

# The stored bytes that are fetched together, unless one box has more.
_RUN_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class RemoteH5pyFallback(H5pyFallback):
    """It keeps the metadata that h5py has read, so a read fetches only its values.

    Each answer shows the object's version, so one that was replaced is noticed as it is fetched.
    """

    metadata: Metadata = field(repr=False)

    @functools.cached_property
    def _extents(self) -> Extents:
        with open_file(self._stream()) as file:
            return Extents(file[self.path], repr(self.path))

    def _check_files(self) -> None:
        pass

    def _read_in_runs(self, boxes: Sequence[Box]) -> Iterator[list[Array | DataError]]:
        run: list[Box] = []
        extents: set[tuple[int, int]] = set()
        size = 0
        for box in boxes:
            own = set(self._extents.of(self._as_stored(box))) - extents
            if own and size >= _RUN_BYTES:
                yield self._read_run(run, extents)
                own = set(self._extents.of(self._as_stored(box)))
                run, extents, size = [], set(), 0
            run.append(box)
            extents |= own
            size += sum(length for _, length in own)
        yield self._read_run(run, extents)

    def _read_run(self, boxes: list[Box], extents: set[tuple[int, int]]) -> list[Array | DataError]:
        stream = self._stream()
        with open_file(stream) as file:
            fetch = functools.partial(self._fetch, file[self.path])
            with stream.reading_values(extents):
                return [self._read(fetch, box) for box in boxes]

    def _stream(self) -> Stream:
        file = self.objects[0]
        assert isinstance(file, RemoteFile)
        return Stream(SparseCopy(file), self.metadata)
