"""What a format says about one stored array: its shape, and how its values can be reached.

Every shape, stride and chunk grid here has the sample axis first.
"""

import abc
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from stoker.codecs.chunks import Codec
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.objects import Objects
from stoker.io.open_files import OpenFiles
from stoker.io.packed_names import PackedNames
from stoker.native.program import Program
from stoker.native.records import Record, address, struct
from stoker.sources.model import excerpts
from stoker.sources.model.group_index import GroupIndex

Box: TypeAlias = tuple[slice, ...]

MAX_AXES = 8

# Where one chunk is stored. Its size may be WHOLE. Bit `k` of `skipped` is set if the chunk
# did not go through codec `k`.
CHUNK = struct("object", "offset", "size", "skipped")
# The offset of a chunk that was never stored, and reads as the fill value.
UNWRITTEN = -1

# Rows that are not compressed together are still read about this many bytes at a time.
PLAIN_GROUP_BYTES = 256 * 1024
_PAGE = 4096


# Evenly spaced places along one axis of a chunk, whose values have neighbouring indices in the
# part. `direction` is 1 if those rise from `index`, and -1 if they fall.
RUN = struct("place", "step", "count", "index", "direction")


class Scattered(NamedTuple):
    """An axis of a grid whose cells each take any values of their chunk, to any indices."""

    runs: Array  # The `RUN`s of each cell in turn, by rising place.
    first_runs: Array  # Each cell's first, then their number.
    # For each index, the lowest cell of it and those after, and the highest of it and those before.
    cell_bounds: Array
    reach: int  # The most places from the first value of a cell to its last.


class ChunkIndex(NamedTuple):
    """Where the chunks of a fixed-size array lie. A contiguous array is one chunk."""

    objects: Objects
    chunks: Array  # A `CHUNK` for each cell of the grid, in C order.
    chunk_shape: tuple[int, ...]
    strides: tuple[int, ...]  # Inside a decoded chunk, in bytes.
    codecs: tuple[Codec, ...] = ()  # In the order in which they were applied on writing.
    fill: bytes = b""
    # The rest is for a part that is only some of what its chunks hold; see `picking.py`.
    start: int = 0  # The byte of a decoded chunk from which `strides` count.
    decoded_bytes: int = 0
    # For each axis, if any is scattered. On those, `chunk_shape` is that of the stored chunk.
    scattered: tuple[Scattered | None, ...] = ()


class RowIndex(NamedTuple):
    """Where the rows of a variable-length array lie.

    The format keeps a fixed-size reference to each row, and those are read like any other array.
    """

    references: "Part"
    # What a row's bytes are in a batch, such as a str.
    to_value: Callable[[memoryview], Any]
    # Where references lead. With None, a reference is the row itself, padded to a fixed size.
    objects: Objects | None = None
    # Queues a kernel that completes `BYTE_ROW` records from their references. With None, the
    # references are `EXTENT`s. For remote objects they lie in memory and start with an `EXTENT`,
    # which is fetched first; the kernel then narrows each record from that extent to its row.
    locate: Callable[[Program, Array, Record], None] | None = None
    # The bytes of an item of `references` that are the reference.
    member: slice = slice(None)
    rows_are_files: bool = False
    # Gives the bytes of each row, where the references are no `EXTENT`s in memory that say so.
    sizes: Callable[[], Array] | None = None
    # Whether the rows are members of an archive, with headers and other columns' rows between.
    in_archive: bool = False
    # Whether a row's bytes are its values. If not, only `to_value` can make sense of them.
    is_verbatim: bool = True


class RowNames(NamedTuple):
    """What messages call a part's rows, where a number would not do: a key, or a file's name."""

    prefix: str
    names: Sequence[str]


class Fallback(abc.ABC):
    """A way to read an array through its format's own library, for what kernels cannot read."""

    library: str  # Its name, for messages.
    rechunker: str  # The tool that rewrites such an array in other chunks, for advice.
    chunk_rows: int | None  # The rows that the library decodes together, if it is known.
    objects: tuple[Objects, ...]  # All that it reads from.

    @abc.abstractmethod
    def read(self, boxes: Sequence[Box]) -> Iterator[Array | DataError]:
        """The values in each box, or why they cannot be read."""


@dataclass(eq=False)
class ChangedFallback(Fallback):
    """A fallback that changes what another one reads."""

    inner: Fallback

    def __post_init__(self) -> None:
        self.library, self.rechunker = self.inner.library, self.inner.rechunker
        self.chunk_rows, self.objects = self.inner.chunk_rows, self.inner.objects


@dataclass(frozen=True, eq=False)
class Part:
    """One array in one file or group. `dtype` is in the stored byte order.

    A format gives an index wherever it can, and a fallback where it has one. Whether it gives an
    index must depend on the file alone, never on what is installed: checkpoints depend on it.
    A part with neither is computed by its table's own reader.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    index: ChunkIndex | None = None
    row_index: RowIndex | None = None  # In place of `index`, if `dtype` is `object`.
    fallback: Fallback | None = None
    _: KW_ONLY
    row_names: RowNames | None = None
    groups: GroupIndex | None = None  # In place of either index.

    in_memory = False

    @classmethod
    def contiguous(
        cls,
        objects: Objects,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...] | None = None,
    ) -> "Part":
        """An array that lies in object 0 as it would in memory, by default in C order."""
        chunks = np.array([(0, offset, math.prod(shape) * dtype.itemsize, 0)], CHUNK)
        chunk_shape = tuple(max(length, 1) for length in shape)
        strides = strides or dense_strides(shape, dtype.itemsize)
        return cls(shape, dtype, ChunkIndex(objects, chunks, chunk_shape, strides))

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        """The size of a decoded chunk, or 0 without an index."""
        if not (index := self.index):
            return 0
        return index.decoded_bytes or math.prod(index.chunk_shape) * self.dtype.itemsize

    @property
    def grid(self) -> tuple[int, ...]:
        """How many cells its chunk index has along each axis."""
        index = self.index
        assert index
        scattered = index.scattered or [None] * len(self.shape)
        axes = zip(self.shape, index.chunk_shape, scattered, strict=True)
        return tuple(len(x.first_runs) - 1 if x else -(-n // side) for n, side, x in axes)

    @property
    def objects(self) -> tuple[Objects, ...]:
        if self.index:
            return (self.index.objects,)
        if self.groups:
            return (self.groups.objects,)
        if rows := self.row_index:
            return rows.references.objects if rows.objects is None else (rows.objects,)
        return self.fallback.objects if self.fallback else ()

    @property
    def file_names(self) -> PackedNames | None:
        """Those of its rows, if each is a file."""
        return None

    @property
    def is_local(self) -> bool:
        return all(objects.is_local for objects in self.objects)

    @property
    def needs_whole_group(self) -> bool:
        """Whether one row costs about as much to read as its whole row group, even locally."""
        if self.index:
            return bool(self.index.codecs)
        return bool(self.groups) or (self.fallback is not None and not self.dtype.hasobject)

    @functools.cached_property
    def row_sizes(self) -> Array:
        """The bytes of each variable-length row, for a row index that leads to other objects."""
        index = self.row_index
        assert index
        sizes = index.sizes() if index.sizes else index.references.values()["size"]
        by_row: Array = sizes.reshape(self.shape[0], -1).sum(axis=1, dtype=np.int64)
        return by_row

    @property
    def group_rows(self) -> int:
        """The rows in a row group: those that are read together. If groups differ, the most."""
        if self.groups:
            return int(np.diff(self.groups.starts).max())
        plain = max(PLAIN_GROUP_BYTES // self.row_bytes, 1)
        if index := self.index:
            return index.chunk_shape[0] if index.codecs else max(plain, _PAGE // index.strides[0])
        return (self.fallback and self.fallback.chunk_rows) or plain

    def cut(self, rows: int) -> Array:
        """The starts of pieces of so many rows. Groups that differ in length stay whole."""
        if self.groups:
            return self.groups.starts[: -1 : max(rows // self.group_rows, 1)]
        return np.arange(0, self.shape[0], rows)

    @property
    def can_map(self) -> bool:
        """Whether each row lies in a local file as it is, in one chunk."""
        if not (index := self.index) or index.codecs or not index.objects.can_map:
            return False
        sides = zip(index.chunk_shape[1:], self.shape[1:], strict=True)
        whole_rows = not index.scattered and all(side >= length for side, length in sides)
        return whole_rows and bool((index.chunks["offset"] != UNWRITTEN).all())

    @property
    def has_dense_rows(self) -> bool:
        """Whether a chunk is whole rows, back to back, each in C order."""
        if not (index := self.index) or index.scattered:
            return False
        dense = dense_strides(self.shape, self.dtype.itemsize)
        return index.chunk_shape[1:] == self.shape[1:] and index.strides == dense

    def chunk_addresses(self, open_files: OpenFiles) -> tuple[Array, int, tuple[int, ...]]:
        """For a part that is in memory or can be mapped: each chunk's address, rows and strides."""
        index = self.index
        assert index
        addresses = index.objects.map(open_files) + index.chunks["offset"] + index.start
        return addresses, index.chunk_shape[0], index.strides

    def values(self) -> Array:
        """The whole array, if it is in memory."""
        raise NotImplementedError

    @functools.cached_property
    def digest(self) -> bytes:
        """Of its shape and excerpts, which are read once however many parts are picked from it."""
        content = b"".join([repr(self.shape).encode(), *self.excerpts()])
        return hashlib.blake2b(content, digest_size=16).digest()

    def excerpts(self) -> Iterator[bytes]:
        """A little of the content, by which a checkpoint tells this data from other data."""
        if index := self.index:
            written = index.chunks[index.chunks["offset"] != UNWRITTEN]
            yield index.chunks["size"].astype("<i8").tobytes()
            yield from excerpts.of_extents(index.objects, written)
        elif self.fallback:
            for values in self.fallback.read([excerpts.corner(self.shape)]):
                if not isinstance(values, DataError):
                    yield from excerpts.of_array(values)
        elif self.row_index:
            yield from self.row_index.references.excerpts()


class ArrayPart(Part):
    """A part that is a NumPy array in memory."""

    in_memory = True

    def __init__(self, array: Array, row_names: RowNames | None = None) -> None:
        super().__init__(array.shape, array.dtype, row_names=row_names)
        self._array = array

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # NumPy unpickles an array in native byte order, which would change the stored bytes.
        if self.dtype.isnative:
            return ArrayPart, (self._array, self.row_names)
        return _viewed_as, (self._array.view(self.dtype.newbyteorder("=")), self.dtype)

    @property
    def has_dense_rows(self) -> bool:
        return bool(self._array[:1].flags.c_contiguous)

    def chunk_addresses(self, open_files: OpenFiles) -> tuple[Array, int, tuple[int, ...]]:
        return np.array([address(self._array)]), self.shape[0], self._array.strides

    def values(self) -> Array:
        return self._array

    def excerpts(self) -> Iterator[bytes]:
        return excerpts.of_array(self._array)


class RepeatedPart(ArrayPart):
    """A part whose `count` rows are all the same `row`, which is held once."""

    def __init__(self, row: Array, count: int) -> None:
        self.row = row.astype(row.dtype.newbyteorder("="), order="C", copy=False)
        super().__init__(np.broadcast_to(self.row, (count, *row.shape)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return RepeatedPart, (self.row, self.shape[0])


def _viewed_as(array: Array, dtype: np.dtype[Any]) -> ArrayPart:
    return ArrayPart(array.view(dtype))


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def check_shape(shape: tuple[int, ...], what: str) -> None:
    if len(shape) > MAX_AXES:
        raise DataError(f"{what} has {len(shape)} axes; the limit is {MAX_AXES}")
    if 0 in shape[1:]:
        raise DataError(f"{what} has nothing to give: its rows have shape {shape[1:]}")
