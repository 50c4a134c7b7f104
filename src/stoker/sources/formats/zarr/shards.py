"""Shards: entries that each hold many chunks, and an index of where those lie."""

import math
from typing import NamedTuple

import numpy as np

from stoker.codecs.chunks import crc32c
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import ABSENT, WHOLE
from stoker.sources.formats.zarr.encoding import short_name
from stoker.sources.formats.zarr.metadata import (
    SHARDING,
    Document,
    Metadata,
    checked_sides,
    grid_of,
)
from stoker.sources.formats.zarr.places import Entries, each, unwritten
from stoker.sources.model.parts import UNWRITTEN

MAX_CHUNKS_IN_SHARD = 1 << 24

_EMPTY = -1  # All bits are set.
_CRC_BYTES = 4
_FARTHEST = 1 << 62


class Sharding(NamedTuple):
    """How an array's shards are made. Shapes have the array's own axes."""

    chunk_shape: tuple[int, ...]
    grid: tuple[int, ...]  # Of the chunks in one shard.
    order: tuple[int, ...]  # The axes of the index, from the slowest to the fastest.
    codecs: list[Document]  # Of each chunk.
    word: str  # The type of the numbers in the index.
    has_crc: bool
    is_at_start: bool

    @property
    def index_bytes(self) -> int:
        return 16 * math.prod(self.grid) + _CRC_BYTES * self.has_crc


def sharding_of(metadata: Metadata) -> Sharding | None:
    """None without shards, and for shards that can only be decoded whole."""
    codecs, what = metadata.codecs, metadata.what
    if [codec["name"] for codec in codecs] != [SHARDING]:
        return None
    settings = codecs[0]["configuration"]
    chunk_shape = checked_sides(settings["chunk_shape"], metadata.shape, what)
    if any(whole % side for whole, side in zip(metadata.entry_shape, chunk_shape, strict=True)):
        raise DataError(f"{what} has shards {metadata.entry_shape}, so no chunks {chunk_shape}")
    grid = grid_of(metadata.entry_shape, chunk_shape)
    if (count := math.prod(grid)) > MAX_CHUNKS_IN_SHARD:
        raise DataError(
            f"{what} has {count:,} chunks a shard; the limit is {MAX_CHUNKS_IN_SHARD:,}"
        )
    names = [x["name"] for x in settings["index_codecs"]]
    if names not in (["bytes"], ["bytes", "crc32c"]):
        return None
    is_big = settings["index_codecs"][0].get("configuration", {}).get("endian") == "big"
    return Sharding(
        chunk_shape,
        grid,
        metadata.index_order,
        list(settings["codecs"]),
        word=">i8" if is_big else "<i8",
        has_crc=len(names) > 1,
        is_at_start=settings["index_location"] == "start",
    )


def describe_codecs(codecs: list[Document]) -> list[str]:
    """Their names, with those inside shards."""
    names = []
    for codec in codecs:
        if codec["name"] == SHARDING:
            names += describe_codecs(codec["configuration"]["codecs"])
        elif codec["name"] != "bytes":
            names.append(short_name(codec))
    return names


def chunks_in_shards(entries: Entries, sharding: Sharding, grid: tuple[int, ...]) -> Array:
    """A `CHUNK` for each cell of `grid`. Its object is a shard's cell, where its offset counts."""
    chunks = unwritten(grid)

    def place(cell: int) -> None:
        if (index := _read_index(entries, cell, sharding)) is None:
            return
        corner = np.unravel_index(cell, entries.keys.grid)
        box = (slice(k * n, (k + 1) * n) for k, n in zip(corner, sharding.grid, strict=True))
        own = chunks[tuple(box) or ...]
        index = index[tuple(map(slice, own.shape))]
        is_empty = index[..., 0] == _EMPTY
        own["object"] = cell
        own["offset"] = np.where(is_empty, UNWRITTEN, index[..., 0])
        own["size"] = np.where(is_empty, 0, index[..., 1])

    each(place, np.flatnonzero(entries.sizes != ABSENT).tolist(), entries.objects.is_local)
    return chunks


def _read_index(entries: Entries, cell: int, sharding: Sharding) -> Array | None:
    """The offset and size of each of a shard's chunks, or None if the shard proves absent."""
    size = sharding.index_bytes
    if sharding.is_at_start:
        data, total = entries.read(cell, 0, size), int(entries.sizes[cell])
        first, end = size, _FARTHEST if total == WHOLE else total
    else:
        data, total = entries.read_end(cell, size) or (None, 0)
        first, end = 0, total - size
    if data is None:
        return None

    def damaged(cause: str) -> DataError:
        return DataError(f"the shard {entries.name(cell)} is damaged or cut off: {cause}")

    if len(data) < size:
        raise damaged(f"it is shorter than its index of {size:,} bytes")
    if sharding.has_crc:
        data, stored = data[:-_CRC_BYTES], data[-_CRC_BYTES:]
        if crc32c.checksum(data) != int.from_bytes(stored, "little"):
            raise damaged("the checksum of its index is wrong")
    index = np.frombuffer(data, sharding.word).reshape(-1, 2)
    offsets, sizes = index[(index != _EMPTY).any(axis=1)].T
    if ((offsets < first) | (sizes < 0) | (sizes > end - offsets)).any():
        raise damaged("its index puts a chunk outside it")
    index = index.reshape(*(sharding.grid[axis] for axis in sharding.order), 2)
    return index.transpose(*np.argsort(sharding.order), -1)
