"""What a store asks of the place where it lies: a folder, a zip or a URL."""

import abc
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from stoker.codecs.chunks import Codec
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import ABSENT, Objects
from stoker.io.remote.threads import in_parallel
from stoker.sources.formats.zarr.keys import ChunkKeys
from stoker.sources.model.parts import CHUNK, UNWRITTEN

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_DOCUMENT_BYTES = 256 << 20
# JSON can spell these, but no file name can. The other surrogates stand for stray bytes.
UNSPELLABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class Entries(abc.ABC):
    """The files, objects or zip entries of one array: each is a chunk, or a shard of chunks.

    They go by their cells in the grid of `keys`.
    """

    keys: ChunkKeys
    objects: Objects
    sizes: Array  # ABSENT for an entry that is not there, and WHOLE if that is not known.
    stray: str | None = None  # A key beside them that has another separator.
    can_seek = True  # Whether a piece of an entry can be read alone.
    can_index = True  # Whether kernels can read whole entries.

    @abc.abstractmethod
    def name(self, cell: int) -> str:
        """What messages call an entry."""

    @abc.abstractmethod
    def read(self, cell: int, offset: int, size: int) -> bytes | None:
        """Up to `size` bytes of an entry that may be there. None if it proves absent."""

    @abc.abstractmethod
    def locate(self, cells: Array) -> tuple[Array, Array | int]:
        """The objects that hold these entries, and where their bytes start. It needs `can_seek`."""

    def read_end(self, cell: int, size: int) -> tuple[bytes, int] | None:
        """As `read`, for the last `size` bytes, with the entry's whole size."""
        total = int(self.sizes[cell])
        return self.read(cell, max(total - size, 0), size) or b"", total

    def check(self, cell: int) -> int:
        """As `Objects.check`, for one entry."""
        return self.objects.check()

    def as_chunks(self, plain_bytes: int) -> tuple[Array, tuple[Codec, ...]]:
        """A `CHUNK` for each entry, and any codecs that the place has wrapped them in.

        `plain_bytes` is the size of a chunk that has no codecs of its own, or else 0.
        """
        chunks, cells = unwritten(len(self.keys)), np.flatnonzero(self.sizes != ABSENT)
        chunks["object"][cells], chunks["offset"][cells] = self.locate(cells)
        chunks["size"][cells] = self.sizes[cells]
        return chunks, ()


class Place(abc.ABC):
    """Bytes by key. A `path` is that of a node, and is "" for the root."""

    label: str
    is_local: bool

    @abc.abstractmethod
    def document(self, key: str) -> bytes | None:
        """A small entry, cut after `MAX_DOCUMENT_BYTES`. None only if there is no such key."""

    @abc.abstractmethod
    def folders(self, path: str) -> list[str] | None:
        """The names of the folders in one, or None if the place cannot be listed."""

    @abc.abstractmethod
    def entries(self, path: str, keys: ChunkKeys, *, are_shards: bool) -> Entries:
        """Those of the array at `path`."""

    def recall_keys(self, purpose: object) -> list[str]:
        """The documents that an earlier run needed. Asking for them early saves round trips."""
        return []

    def note_keys(self, purpose: object, keys: list[str]) -> None:  # noqa: B027
        """Tell later runs, if there is a cache."""


def each(work: Callable[[Item], Result], items: Iterable[Item], is_local: bool) -> list[Result]:
    """`work(item)` for all the items: at once if that saves round trips."""
    items = items if isinstance(items, Sequence) else list(items)
    return [work(x) for x in items] if is_local or len(items) < 2 else in_parallel(work, items)


def unwritten(shape: int | tuple[int, ...]) -> Array:
    """A grid of `CHUNK`s, none of which is stored."""
    chunks = np.zeros(shape, CHUNK)
    chunks["offset"] = UNWRITTEN
    return chunks


def wrong_size(name: str, size: int, decoded: int) -> DataError:
    return DataError(
        f"{name} is damaged or cut off: it has {size:,} bytes, for values that take {decoded:,}"
    )


def join(*paths: str) -> str:
    return "/".join(filter(None, paths))


def inner_path(path: str, label: str) -> str:
    """The usual spelling of a node's path, which must not lead out of the store."""
    names = path.split("/")
    if ".." in path.replace("\\", "/").split("/") or UNSPELLABLE.search(path):
        raise DataError(f"{label}: the path {path!r} does not lie inside the store")
    return join(*(name for name in names if name != "."))
