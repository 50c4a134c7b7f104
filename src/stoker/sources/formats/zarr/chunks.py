"""Where the chunks of one array lie."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from stoker.errors import DataError, warn
from stoker.fields import Array
from stoker.io.objects import ABSENT, WHOLE
from stoker.prefetch.limits import usable_memory
from stoker.sources.formats.zarr.encoding import encoding_of
from stoker.sources.formats.zarr.keys import ChunkKeys
from stoker.sources.formats.zarr.metadata import MAX_CHUNK_BYTES, Metadata, grid_of
from stoker.sources.formats.zarr.places import Place, each, unwritten, wrong_size
from stoker.sources.formats.zarr.shards import Sharding, chunks_in_shards, sharding_of
from stoker.sources.model import excerpts
from stoker.sources.model.parts import UNWRITTEN, ChunkIndex
from stoker.units import format_bytes

# No codec makes a chunk longer than twice its size and this much.
_MOST_GROWTH = 1 << 20
# About what a source and its loader keep for each chunk, absent or not.
_INDEX_BYTES = 100


class Chunks:
    """The smallest pieces of an array that can be read alone, with the array's own axes.

    They are whole shards where those are compressed, as in some zips, or have an unusual index.
    """

    def __init__(self, place: Place, path: str, metadata: Metadata) -> None:
        self.metadata, self._declared = metadata, sharding_of(metadata)
        sides = self._declared.chunk_shape if self._declared else metadata.entry_shape
        self._require_sane(sides)
        self._require_room(math.prod(grid_of(metadata.shape, sides)))
        keys = ChunkKeys(grid_of(metadata.shape, metadata.entry_shape), *metadata.key_encoding)
        self.entries = place.entries(path, keys, are_shards=bool(self._declared))
        self._sharding: Sharding | None = self._declared if self.entries.can_seek else None
        self.shape = self._sharding.chunk_shape if self._sharding else metadata.entry_shape
        self._codecs = self._sharding.codecs if self._sharding else metadata.codecs
        self._require_sane(self.shape)
        self.grid = grid_of(metadata.shape, self.shape)
        self.encoding = encoding_of(metadata, self._codecs) if self.entries.can_index else None
        self._proved_absent: set[int] = set()  # Of those that no listing had told of.
        self._told_absent = 0
        self._in_shards = None
        if self._sharding:
            self._in_shards = chunks_in_shards(self.entries, self._sharding, self.grid).reshape(-1)

    @property
    def nbytes(self) -> int:
        """Of one decoded chunk."""
        return math.prod(self.shape) * self.metadata.dtype.itemsize

    @property
    def absent(self) -> tuple[int, int]:
        """How many are known to be absent, and how many the grid has."""
        if self._in_shards is None:
            count = (self.entries.sizes == ABSENT).sum() + len(self._proved_absent)
        else:
            count = (self._in_shards["offset"] == UNWRITTEN).sum()
        return int(count), math.prod(self.grid)

    @property
    def repacking(self) -> bytes:
        """Empty, unless a zip's compression gives the array other row groups than in a folder.

        A streamed order can be replayed only on the same ones, so checkpoints must tell them apart.
        """
        if self.entries.can_seek:
            return b""
        if self._declared:
            return b"whole shards"
        if not (encoding := encoding_of(self.metadata, self._codecs)):
            return b""
        if not self.entries.can_index:
            return b"no index"
        return b"" if encoding.codecs else b"not plain"

    @functools.cached_property
    def one_chunk(self) -> Metadata:
        """What decodes a chunk through zarr-python."""
        return self.metadata.of_one_chunk(self.shape, self._codecs)

    @functools.cached_property
    def index(self) -> ChunkIndex | None:
        """None if kernels cannot decode the chunks."""
        if not (encoding := self.encoding):
            return None
        plain_bytes = 0 if encoding.codecs else self.nbytes
        self._require_sizes(plain_bytes)
        if self._in_shards is None:
            chunks, wrappers = self.entries.as_chunks(plain_bytes)
        else:
            chunks, wrappers = unwritten(len(self._in_shards)), ()
            is_written = self._in_shards["offset"] != UNWRITTEN
            written = self._in_shards[is_written]
            cells, which = np.unique(written["object"], return_inverse=True)
            objects, starts = np.broadcast_arrays(*self.entries.locate(cells))
            written["object"] = objects[which]
            written["offset"] += starts[which]
            chunks[is_written] = written
        fill = self.metadata.fill.astype(encoding.dtype).tobytes()
        strides, codecs = encoding.strides(self.shape), encoding.codecs + wrappers
        return ChunkIndex(self.entries.objects, chunks, self.shape, strides, codecs, fill)

    def name(self, cell: int) -> str:
        """What messages call a chunk."""
        if self._in_shards is None:
            return f"the chunk {self.entries.name(cell)}"
        return f"a chunk in {self.entries.name(int(self._in_shards['object'][cell]))}"

    def read(self, cell: int) -> bytes | None:
        """The stored bytes of a chunk, or None if it is absent."""
        if not (extent := self._extent(cell)):
            return None
        entry, offset, size = extent
        if size > 2 * MAX_CHUNK_BYTES:
            raise DataError(f"{self.name(cell)} is damaged: it has {size:,} bytes")
        try:
            data = self.entries.read(entry, offset, MAX_CHUNK_BYTES if size == WHOLE else size)
        finally:  # A change to the file names the cause better than what follows from it.
            self.entries.check(entry)
        if size != WHOLE and len(data or b"") != size:
            raise DataError(f"{self.name(cell)} is cut off")
        if data is None:
            self._proved_absent.add(cell)
        return data

    def warn_of_absent(self) -> None:
        """Count those that `read` has found absent: at first, and whenever they grow tenfold."""
        if len(found := self._proved_absent.copy()) > 10 * self._told_absent:
            self._told_absent = len(found)
            warn(
                f"chunks are missing: {len(found):,} of the {math.prod(self.grid):,} of "
                f"{self.metadata.what} have been found absent so far, such as "
                f"{self.entries.name(min(found))}, and read as the fill value"
            )

    def check(self, cell: int) -> int:
        """As `Objects.check`, for one chunk."""
        return self.entries.check(extent[0]) if (extent := self._extent(cell)) else 0

    def excerpts(self) -> Iterator[bytes]:
        """The layout and the start of a few entries, which are the same wherever the store lies.

        Checkpoints store a digest of these, so nothing here may change what it gives.
        """
        metadata, entries, sharding = self.metadata, self.entries, self._declared
        sides = sharding.chunk_shape if sharding else metadata.entry_shape
        kind = "O" if metadata.dtype.hasobject else metadata.dtype.descr
        yield repr((kind, sides, metadata.entry_shape, metadata.order)).encode()
        yield self.repacking
        yield from excerpts.of_array(metadata.fill.reshape(1).astype("O" if kind == "O" else kind))
        # An index says little of the values. Its last byte is there even in an empty shard.
        offset = sharding.index_bytes - 1 if sharding and sharding.is_at_start else 0

        def start_of(cell: int) -> bytes:
            if entries.sizes[cell] == ABSENT:
                return b""
            try:
                return entries.read(cell, offset, excerpts.EXCERPT_BYTES) or b""
            except DataError:
                if not entries.objects.is_local:  # The next try could give another digest.
                    raise
                return b""  # Reading its samples reports it, or masks them.

        last, steps = len(entries.keys) - 1, excerpts.EXTENT_STEPS
        cells = sorted({last * step // steps for step in range(steps + 1)}) if last >= 0 else []
        yield from each(start_of, cells, entries.objects.is_local)

    def _extent(self, cell: int) -> tuple[int, int, int] | None:
        """A chunk's entry, and its offset and size there. None if it is known to be absent."""
        if self._in_shards is None:
            size = int(self.entries.sizes[cell])
            return None if size == ABSENT else (cell, 0, size)
        entry, offset, size, _ = self._in_shards[cell].item()
        return None if offset == UNWRITTEN else (entry, offset, size)

    def _require_sane(self, shape: tuple[int, ...]) -> None:
        nbytes = math.prod(shape) * self.metadata.dtype.itemsize
        if not 0 < nbytes <= MAX_CHUNK_BYTES:
            raise DataError(
                f"{self.metadata.what} has chunks of {nbytes:,} bytes; they must have from 1 to "
                f"{MAX_CHUNK_BYTES:,}"
            )

    def _require_room(self, count: int) -> None:
        if (needed := count * _INDEX_BYTES) > (memory := usable_memory()):
            raise DataError(
                f"{self.metadata.what} has shape {self.metadata.shape}, and so {count:,} chunks; "
                f"their index needs about {format_bytes(needed)}, but this machine has "
                f"{format_bytes(memory)}"
            )

    def _require_sizes(self, plain_bytes: int) -> None:
        """Kernels trust the size of a plain chunk, and make room for the largest of the others."""
        sizes: Array = self.entries.sizes
        if self._in_shards is not None:
            sizes = np.where(
                self._in_shards["offset"] == UNWRITTEN, ABSENT, self._in_shards["size"]
            )
        is_wrong = sizes != plain_bytes if plain_bytes else sizes > 2 * self.nbytes + _MOST_GROWTH
        for cell in np.flatnonzero(is_wrong & (sizes >= 0))[:1].tolist():
            raise wrong_size(self.name(cell), sizes[cell], self.nbytes)
