"""A store in a bucket or on an HTTP server."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from stoker.codecs.chunks import Codec
from stoker.errors import DataError, warn_once
from stoker.fields import Array
from stoker.io.failures import MissingError
from stoker.io.objects import ABSENT, WHOLE
from stoker.io.remote.client import RefusedError, Reply, Status
from stoker.io.remote.objects import RemoteObjects
from stoker.io.remote.url import Url
from stoker.io.remote.witnesses import Witnesses
from stoker.sources.formats.zarr.keys import ChunkKeys
from stoker.sources.formats.zarr.places import MAX_DOCUMENT_BYTES, Entries, Place, join, wrong_size

Listing = TypeVar("Listing")

# A listing takes a round trip for each thousand objects.
_MOST_LISTED = 100_000
# The index of each shard takes a request on opening.
MAX_REMOTE_SHARDS = 100_000
# Fewer shards are asked for outright, which also tells which are absent.
_FEWEST_SHARDS_LISTED = 2000
_MOST_NOTED = 1024


def is_forbidden(error: object) -> bool:
    """Whether it is the answer that absent keys, too, get without the right to list."""
    return isinstance(error, RefusedError) and error.refusal.status == 403


class Prefix(Place):
    """The objects whose keys start with that of a URL."""

    is_local = False

    def __init__(self, root: Url) -> None:
        self.label, self._root = str(root), root
        self._folders: dict[str, list[str] | None] = {}
        self._documents: dict[str, Status] = {}
        self._opened_at = time.time()

    def document(self, key: str) -> bytes | None:
        objects = RemoteObjects(self._root.client, self._root.prefix, [key])
        try:
            reply = objects.reply(0, 0, MAX_DOCUMENT_BYTES)
        except MissingError:
            return None
        self._documents[key] = reply.status
        return bytes(reply.data)

    def folders(self, path: str) -> list[str] | None:
        if path not in self._folders:
            found = self._list((self._root / path if path else self._root).iterdir)
            self._folders[path] = found and [x.name for x in found if not x.is_file()]  # type: ignore[assignment]
        return self._folders[path]

    def entries(self, path: str, keys: ChunkKeys, *, are_shards: bool) -> Entries:
        folder = self._root / path
        if are_shards and len(keys) > MAX_REMOTE_SHARDS:
            raise DataError(
                f"{folder} has {len(keys):,} shards; the limit at a URL is {MAX_REMOTE_SHARDS:,}"
            )
        fewest = _FEWEST_SHARDS_LISTED if are_shards else 1
        listed = self._list(folder.list_all) if fewest <= len(keys) <= _MOST_LISTED else None
        if listed is None:
            objects = (
                _ChunkObjects(folder.client, folder.prefix, keys)  # Opening asks for each.
                if are_shards
                else _UnlistedChunks(folder, keys, self._metadata_of(path), self._opened_at)
            )
            return _RemoteEntries(keys, objects, np.full(len(keys), WHOLE))

        sizes, versions = np.full((2, len(keys)), ABSENT)
        others = []
        for status in listed:
            key = status.key.removeprefix(folder.prefix)
            if (cell := keys.cell_of(key)) is None:
                others.append(key)
            else:
                sizes[cell], versions[cell] = status.size, status.version
        entries = _RemoteEntries(
            keys, _ChunkObjects(folder.client, folder.prefix, keys, versions), sizes
        )
        entries.stray = keys.find_stray(others) if ABSENT in sizes else None
        return entries

    def recall_keys(self, purpose: object) -> list[str]:
        cache = self._root.client.cache
        keys = cache.recall(self._identity(purpose)) if cache else None
        return [] if keys is None else list(map(str, keys))

    def note_keys(self, purpose: object, keys: list[str]) -> None:
        if (cache := self._root.client.cache) and len(keys) <= _MOST_NOTED:
            cache.note(self._identity(purpose), np.array(keys))

    def _metadata_of(self, path: str) -> list[Status]:
        """The one document that described an array: its own, or the consolidated one."""
        keys = (join(path, "zarr.json"), join(path, ".zarray"), "zarr.json", ".zmetadata")
        return [self._documents[key] for key in keys if key in self._documents][:1]

    def _identity(self, purpose: object) -> object:
        return "Zarr documents", self._root.client.origin.identity(self._root.key), purpose

    def _list(self, listing: Callable[[], Listing]) -> Listing | None:
        """None where there are no listings, or only objects may be read."""
        try:
            return listing() if self._root.client.can_list else None
        except RefusedError as error:
            if not is_forbidden(error):
                raise
            return None


class _ChunkObjects(RemoteObjects):
    """Plain chunks are fetched in ranges, and a range of anything else would pass for values."""

    plain_bytes = 0  # If not 0, the size that each object must have.

    def require_status(self, number: int, status: Status) -> None:
        super().require_status(number, status)
        if self.plain_bytes not in (0, status.size):
            raise wrong_size(f"the chunk {self.name(number)}", status.size, self.plain_bytes)


class _UnlistedChunks(_ChunkObjects):
    """Chunks that are first seen when they are read.

    One that is absent, or newer than the opening, may mean that the array was deleted or rewritten.
    Its metadata and the first chunk that was read then decide, since clocks can be wrong.
    """

    def __init__(
        self, folder: Url, keys: ChunkKeys, metadata: list[Status], opened_at: float
    ) -> None:
        super().__init__(folder.client, folder.prefix, keys)
        self._label, self._opened_at, self._has_seen_chunk = str(folder), opened_at, False
        self._witnesses = Witnesses(folder.client, metadata)

    def admit(self, reply: Reply | None) -> None:
        if reply is None:
            self._witnesses.require_unchanged()
        elif reply.written_at > self._opened_at:
            self._witnesses.require_unchanged()
            warn_once(
                f"chunks of {self._label} were written after it was opened, unless the server's "
                "clock is ahead; if they were, make the source again"
            )

    def require_status(self, number: int, status: Status) -> None:
        super().require_status(number, status)
        if not self._has_seen_chunk:
            self._has_seen_chunk = True
            self._witnesses.seen.append(status)


class _RemoteEntries(Entries):
    """The objects of an array. Each has the number of its cell."""

    objects: _ChunkObjects

    def __init__(self, keys: ChunkKeys, objects: _ChunkObjects, sizes: Array) -> None:
        self.keys, self.objects, self.sizes = keys, objects, sizes

    def name(self, cell: int) -> str:
        return self.objects.name(cell)

    def read(self, cell: int, offset: int, size: int) -> bytes | None:
        if (total := int(self.sizes[cell])) != WHOLE:
            size = max(min(size, total - offset), 0)
        try:
            return self.objects.read(cell, offset, size)
        except MissingError:
            return None

    def read_end(self, cell: int, size: int) -> tuple[bytes, int] | None:
        if self.sizes[cell] == WHOLE:
            return self.objects.read_end(cell, size)
        return super().read_end(cell, size)

    def locate(self, cells: Array) -> tuple[Array, int]:
        return cells, 0

    def as_chunks(self, plain_bytes: int) -> tuple[Array, tuple[Codec, ...]]:
        self.objects.plain_bytes = plain_bytes
        return super().as_chunks(plain_bytes)
