"""How data is stored, whatever the format: columns of rows, cut into one part for each file.

Every shape, stride and chunk grid here has the sample axis first.
"""

import contextlib
import functools
import hashlib
import math
import os
import stat
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from stoker.codecs.images import Encoding, FileList
from stoker.errors import ConfigError, DataError
from stoker.fields import VARIES, Array

Box: TypeAlias = tuple[slice, ...]

MAX_AXES = 8
UNWRITTEN = -1
# Rows that are not compressed together are still read about this many bytes at a time.
SLAB_BYTES = 256 * 1024
_PAGE = 4096


@contextlib.contextmanager
def naming_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's errors into ones that name the file."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror or error}") from error


class File(NamedTuple):
    """A file as it was on opening."""

    path: str
    size: int
    modified: int
    header: int  # A checksum of its first page, where formats say what lies where.

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"a path is needed, not {path!r}")
        with naming_errors(path):
            status = Path(path).stat()
            header = _header_checksum(path) if stat.S_ISREG(status.st_mode) else 0
            return cls(str(Path(path).absolute()), status.st_size, status.st_mtime_ns, header)

    def check(self) -> None:
        with naming_errors(self.path):
            status = Path(self.path).stat()
            if (size := status.st_size) != self.size:
                verb = "was truncated" if size < self.size else "grew"
                raise DataError(
                    f"{self.path} {verb} from {self.size} to {size} bytes after opening"
                )
            # A file that was only touched, or copied to this place, is still good.
            if status.st_mtime_ns != self.modified and _header_checksum(self.path) != self.header:
                raise DataError(f"{self.path} was rewritten after opening; make the source again")


def _header_checksum(path: str | os.PathLike[str]) -> int:
    with Path(path).open("rb", buffering=0) as stream:
        return zlib.crc32(stream.read(_PAGE))


@dataclass(frozen=True, eq=False)
class Part:
    """One array in one file. `dtype` is the stored record, in the stored byte order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def is_costly(self) -> bool:
        """Whether reading one row costs about as much as reading its whole row group."""
        return False

    @property
    def group_rows(self) -> int:
        """The rows in a row group: those that are read together."""
        return max(SLAB_BYTES // self.row_bytes, 1)

    @property
    def files(self) -> tuple[File, ...]:
        return ()

    def excerpts(self) -> Iterator[bytes]:
        """A little of the content, from places that depend on nothing else."""
        return iter(())


@dataclass(frozen=True, eq=False)
class MemoryPart(Part):
    array: Array

    @classmethod
    def of(cls, array: Array) -> "MemoryPart":
        return cls(array.shape, array.dtype, array)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # NumPy unpickles an array in native byte order, which `dtype` would then not describe.
        if self.dtype.isnative:
            return super().__reduce_ex__(protocol)
        return _viewed_as, (self.array.view(self.dtype.newbyteorder("=")), self.dtype)

    @property
    def has_dense_rows(self) -> bool:
        return bool(self.array[:1].flags.c_contiguous)

    def excerpts(self) -> Iterator[bytes]:
        for row in range(0, len(self.array), len(self.array) // 64 + 1):
            values = self.array[row : row + 1].flat[:_PAGE]
            if self.dtype.hasobject:
                yield "".join(value for value in values if isinstance(value, str)).encode()
            else:
                yield values.tobytes()


def _viewed_as(array: Array, dtype: np.dtype[Any]) -> MemoryPart:
    return MemoryPart.of(array.view(dtype))


@dataclass(frozen=True, eq=False)
class FilePart(Part):
    """Chunks at known offsets. A contiguous array is one chunk with no filters."""

    file: File
    chunk: tuple[int, ...]
    strides: tuple[int, ...]  # Inside a chunk, in bytes.
    chunks: Array  # (offset or UNWRITTEN, size, mask of skipped filters), in C order of the grid.
    filters: tuple[tuple[int, tuple[int, ...]], ...] = ()  # HDF5's ids and parameters, as written.
    fill: bytes = b""

    @classmethod
    def contiguous(
        cls, file: File, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> "FilePart":
        chunks = np.array([[offset, math.prod(shape) * dtype.itemsize, 0]], np.int64)
        chunk = tuple(max(length, 1) for length in shape)
        return cls(shape, dtype, file, chunk, dense_strides(shape, dtype.itemsize), chunks)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @property
    def is_costly(self) -> bool:
        return bool(self.filters)

    @property
    def has_dense_rows(self) -> bool:
        """Whether a chunk is whole rows, back to back, each in C order."""
        dense = dense_strides(self.shape, self.dtype.itemsize)
        return self.chunk[1:] == self.shape[1:] and self.strides == dense

    @property
    def is_mappable(self) -> bool:
        """Whether each row lies in the file as it is, in one chunk."""
        whole_rows = all(c >= n for c, n in zip(self.chunk[1:], self.shape[1:], strict=True))
        return whole_rows and not self.filters and bool((self.chunks[:, 0] != UNWRITTEN).all())

    @property
    def group_rows(self) -> int:
        return self.chunk[0] if self.filters else max(super().group_rows, _PAGE // self.strides[0])

    @property
    def files(self) -> tuple[File, ...]:
        return (self.file,)

    def excerpts(self) -> Iterator[bytes]:
        yield self.chunks[:, 1].astype("<i8").tobytes()
        written = self.chunks[self.chunks[:, 0] != UNWRITTEN]
        with naming_errors(self.file.path), Path(self.file.path).open("rb", 0) as stream:
            for quarter in range(5 if len(written) else 0):
                offset, size, _ = written[(len(written) - 1) * quarter // 4].tolist()
                stream.seek(offset + max(size - _PAGE, 0) * quarter // 4)
                yield stream.read(min(size, _PAGE))


@dataclass(frozen=True, eq=False)
class ForeignPart(Part):
    """An array that only its format's own library can read."""

    read: Callable[[Sequence[Box]], Iterator[Array | DataError]]
    chunk_rows: int | None
    dependencies: tuple[File, ...]

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def group_rows(self) -> int:
        return self.chunk_rows or super().group_rows

    @property
    def files(self) -> tuple[File, ...]:
        return self.dependencies

    def excerpts(self) -> Iterator[bytes]:
        corner = tuple(slice(0, min(length, 8)) for length in self.shape)
        for values in self.read([corner]):
            if not isinstance(values, DataError):
                yield from MemoryPart.of(values).excerpts()


@dataclass(frozen=True, eq=False)
class Column:
    """One stored array, continued through all the files."""

    name: str
    parts: tuple[Part, ...]
    storage: str = "contiguous"  # Its parts' layouts and codecs, in words.

    @functools.cached_property
    def shapes(self) -> Array:
        return np.array([part.shape for part in self.parts], np.int64)

    @functools.cached_property
    def starts(self) -> Array:
        """The first row of each part, then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.shapes[:, 0])])

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(int(n[0]) if (n == n[0]).all() else VARIES for n in self.shapes.T[1:])

    @functools.cached_property
    def row_bytes(self) -> Array:
        return np.array([part.row_bytes for part in self.parts], np.int64)

    @functools.cached_property
    def group_starts(self) -> Array:
        """The first row of each row group, then the number of rows."""
        return self.cut([part.group_rows for part in self.parts])

    @functools.cached_property
    def is_costly(self) -> bool:
        return any(part.is_costly for part in self.parts)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.parts[0], MemoryPart)

    @property
    def holds_objects(self) -> bool:
        return self.parts[0].dtype.hasobject

    def cut(self, rows_by_part: Sequence[int]) -> Array:
        """The starts of pieces of so many rows that never span parts, then the number of rows."""
        spans = zip(self.starts[:-1], self.starts[1:], rows_by_part, strict=True)
        return np.concatenate([*(np.arange(*span) for span in spans), self.starts[-1:]])

    def part_of(self, rows: Any) -> Any:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def name_group(self, row: int) -> str:
        """The rows, counted in their file, of the row group that holds `row`."""
        group = np.searchsorted(self.group_starts, row, side="right") - 1
        first, end = self.group_starts[group : group + 2] - self.starts[self.part_of(row)]
        return f"rows {first} to {end - 1}"


class Packing(NamedTuple):
    """A recipe that turns one file's stored numbers into real values of type `dtype`.

    The real value is `stored * scale + offset`. A missing one is NaN if the result is a float.
    """

    dtype: np.dtype[Any]
    scale: float = 1.0
    offset: float = 0.0
    fills: tuple[float, ...] = ()  # Stored values that are missing.
    # Stored values outside these limits are missing; if the first is larger, those between them.
    valid: tuple[float, float] = (-math.inf, math.inf)
    # Sorted (stored, new) pairs that bring codes into a table common to all files.
    codes: tuple[tuple[int, int], ...] = ()
    # (a, b, c): `(real * a + b) / c` brings times onto a scale common to all files.
    rescale: tuple[int, int, int] = (1, 0, 1)

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def marks_missing(self) -> bool:
        return bool(self.fills) or self.valid != (-math.inf, math.inf)

    @property
    def translates(self) -> bool:
        """Whether it brings codes or times into line with those of other files."""
        return bool(self.codes) or self.rescale != (1, 0, 1)

    def is_missing(self, stored: Array) -> Array:
        low, high = self.valid
        below, above = stored < low, stored > high
        outside = below | above if low <= high else below & above
        missing: Array = outside | np.isin(stored, np.array(self.fills, stored.dtype))
        return missing


class Pick(NamedTuple):
    """Where a member lies in one part's record, and how it is stored there."""

    offset: int
    dtype: np.dtype[Any]
    packing: Packing | None = None


@dataclass(frozen=True, eq=False)
class Member:
    """The values that a field takes from a column: its whole record, or one member of it."""

    name: str
    column: Column
    dtype: np.dtype[Any]
    picks: tuple[Pick, ...]
    inner_shape: tuple[int, ...] = ()  # Of a member that is itself an array.
    unpacked: bool = False
    encoding: Encoding | None = None  # Set if its values stand for images.

    @classmethod
    def whole(cls, column: Column) -> "Member":
        picks = tuple(Pick(0, part.dtype) for part in column.parts)
        return cls(column.name, column, picks[0].dtype.newbyteorder("="), picks)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.column.row_shape + self.inner_shape


@dataclass(frozen=True, eq=False)
class Store:
    """Columns that share their rows. `labels` name the parts: files, or groups in files."""

    labels: tuple[str, ...]
    columns: tuple[Column, ...]
    grouped: bool = False
    may_map: bool = True
    # Set for a user's own source: `read(ids, out)`, which fills every column by name.
    read: Callable[[Array, dict[str, Array]], None] | None = None
    # Set if each row is a file of its own.
    row_files: FileList | None = None
    # Beside `read`, for computed samples that a kernel can write: gives the `Reader` of a view.
    open_reader: Callable[[Any], Any] | None = None
    # Finds the rows whose time does not follow that of the row before, and says how for each.
    time_jumps: Callable[[], dict[int, str]] | None = None

    @property
    def starts(self) -> Array:
        return self.columns[0].starts

    @functools.cached_property
    def files(self) -> tuple[File, ...]:
        parts = (part for column in self.columns for part in column.parts)
        return tuple(dict.fromkeys(file for part in parts for file in part.files))

    @functools.cached_property
    def digest(self) -> str:
        """Tells data sets apart by layout and content, wherever their files lie."""
        digest = hashlib.blake2b(digest_size=16)
        for column in self.columns:
            for part in column.parts:
                digest.update(repr(part.shape).encode())
                for excerpt in part.excerpts():
                    digest.update(excerpt)
        return digest.hexdigest()

    def part_of(self, rows: Any) -> Any:
        return self.columns[0].part_of(rows)

    def name_row(self, row: int) -> str:
        if self.row_files:
            return str(self.row_files.path(row))
        part = self.part_of(row)
        return f"{self.labels[part]}, row {row - self.starts[part]}"


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def check_shape(shape: tuple[int, ...], what: str) -> None:
    if len(shape) > MAX_AXES:
        raise DataError(f"{what} has {len(shape)} axes; the limit is {MAX_AXES}")
    if 0 in shape[1:]:
        raise DataError(f"{what} has nothing to give: its rows have shape {shape[1:]}")
