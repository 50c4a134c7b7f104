"""One Parquet file: its footer, and the decoding of one leaf in one row group."""

import contextlib
import functools
import hashlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.storage import Location, file_at
from stoker.native.records import struct
from stoker.sources.formats.parquet.leaves import SchemaLeaf, leaves_of, pyarrow
from stoker.sources.formats.parquet.paths import MAGIC
from stoker.sources.model.group_index import ReadBytes

# What the footer says of one leaf in one row group.
COLUMN_CHUNK = struct("offset", "size", "encoded_size", "values", "nulls", "has_repeats")

_TAIL_BYTES, _TRAILER_BYTES = 64 << 10, 8
# A larger column chunk is read through a buffer, and not whole.
_WHOLE_BYTES, _BUFFER_BYTES = 2 << 20, 1 << 20
# These store a value, or its start, only once however often it comes.
_REPEATING = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}


class _ReadReached(Exception):
    """pyarrow has accepted what the footer says of a leaf."""


class ParquetFile:
    """A file as its footer describes it. Row groups without rows are not counted."""

    def __init__(self, path: Location) -> None:
        pa, parquet = pyarrow(), pyarrow("pyarrow.parquet")
        self.label, self.objects = str(path), file_at(path)
        tail = self._read_tail()
        # The footer has the size and the extremes of every column chunk.
        self.digest = hashlib.blake2b(tail, digest_size=16).digest()
        with _naming(f"the footer of {path} is damaged"):
            self._metadata = parquet.read_metadata(pa.BufferReader(tail))
            self.leaves = leaves_of(self._reader(self._read).schema_arrow)
            counts = [
                self._metadata.row_group(k).num_rows for k in range(self._metadata.num_row_groups)
            ]
        self._groups = [number for number, count in enumerate(counts) if count > 0]
        self.starts = np.cumsum([0, *(counts[k] for k in self._groups)])
        self.codecs: dict[int, set[str]] = {}  # By leaf, once its chunks have been listed.

    @functools.cached_property
    def by_name(self) -> dict[str, list[SchemaLeaf]]:
        found: dict[str, list[SchemaLeaf]] = {}
        for leaf in self.leaves:
            found.setdefault(leaf.name, []).append(leaf)
        return found

    def chunks_of(self, leaf: SchemaLeaf) -> Array:
        """A `COLUMN_CHUNK` for each row group."""
        with _naming(f"the footer of {self.label} is damaged"):
            self._try_chunks(leaf)
            stored = [self._metadata.row_group(k).column(leaf.number) for k in self._groups]
            declared = self._metadata.schema.column(leaf.number).physical_type
            if any(x.physical_type != declared for x in stored):
                raise ValueError(f"it gives {leaf.name!r} two types")
            chunks = np.array([_describe(x, leaf) for x in stored], COLUMN_CHUNK)
            self.codecs[leaf.number] = {stored[0].compression.lower()}  # Only that was tried.
        if elsewhere := next((x.file_path for x in stored if x.file_path), None):
            raise DataError(f"{self.label} only sums up other files, such as {elsewhere!r}")
        ends = chunks["offset"] + chunks["size"]
        if ((chunks["offset"] < 0) | (chunks["size"] <= 0) | (ends > self.objects.size)).any():
            raise DataError(f"{self.label} is damaged: its footer puts {leaf.name!r} outside it")
        return chunks

    def decode(
        self, leaf: SchemaLeaf, group: int, rows: int, read: ReadBytes | None = None
    ) -> Iterator[Any]:
        """Arrow arrays of so many rows each. Without `read`, no more is read than they need."""
        first, end = self.starts[group : group + 2].tolist()
        number, count = self._groups[group], 0
        with _naming(f"the row group of rows {first} to {end - 1} is damaged"):
            size = self._metadata.row_group(number).column(leaf.number).total_compressed_size
            buffer_size = 0 if read and size <= _WHOLE_BYTES else _BUFFER_BYTES
            # `pre_buffer` would read on pyarrow's own threads.
            reader = self._reader(read or self._read, buffer_size=buffer_size, pre_buffer=False)
            for batch in reader.iter_batches(rows, [number], [leaf.number], use_threads=False):
                if (count := count + len(batch)) > end - first:
                    break
                yield batch.column(0)
            if count != end - first:
                raise ValueError("it has another number of rows")

    def _try_chunks(self, leaf: SchemaLeaf) -> None:
        """Have pyarrow plan to read a leaf, and stop it there.

        Its reader raises an error for damage at which its `metadata` ends the process.
        """

        def stop(offset: int, size: int) -> bytes:
            raise _ReadReached

        # With `pre_buffer` it gets to see every row group, and without it the first one's codec.
        for pre_buffer in (True, False):
            reader = self._reader(stop, buffer_size=1, pre_buffer=pre_buffer)
            with contextlib.suppress(_ReadReached):
                next(reader.iter_batches(1, self._groups, [leaf.number], use_threads=False), None)

    def _reader(self, read: ReadBytes, **options: Any) -> Any:
        reader = pyarrow("pyarrow.parquet").ParquetReader()
        reader.open(
            pyarrow().PythonFile(_ArrowStream(read, self.objects.size), "r"),
            metadata=self._metadata,
            page_checksum_verification=True,
            # In nanoseconds, Spark's times would wrap around outside the years 1677 to 2262.
            coerce_int96_timestamp_unit="us",
            **options,
        )
        return reader

    def _read(self, offset: int, size: int) -> bytes:
        return self.objects.read(0, offset, size)

    def _read_tail(self) -> bytes:
        """The file's end, with all of its footer."""
        size = self.objects.size
        tail = self._read(max(size - _TAIL_BYTES, 0), _TAIL_BYTES)
        if tail.endswith(b"PARE"):
            raise DataError(f"{self.label} is encrypted")
        if not tail.endswith(MAGIC) or size < len(MAGIC) + _TRAILER_BYTES:
            is_cut = self._read(0, len(MAGIC)) == MAGIC
            cause = "is cut off: its footer is missing" if is_cut else "is not a Parquet file"
            raise DataError(f"{self.label} {cause if size else 'is empty'}")
        needed = int.from_bytes(tail[-_TRAILER_BYTES : -len(MAGIC)], "little") + _TRAILER_BYTES
        if needed > size:
            raise DataError(f"the footer of {self.label} is damaged: it is longer than the file")
        return self._read(size - needed, needed - len(tail)) + tail if needed > len(tail) else tail


def _describe(chunk: Any, leaf: SchemaLeaf) -> tuple[int, ...]:
    pages = (chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    statistics = chunk.statistics if leaf.lengths else None
    return (
        min(pages),
        chunk.total_compressed_size,
        chunk.total_uncompressed_size,
        chunk.num_values,
        statistics.null_count if statistics is not None and statistics.has_null_count else 0,
        not _REPEATING.isdisjoint(chunk.encodings),
    )


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except (pyarrow().ArrowException, OSError, ValueError) as error:
        raise DataError(f"{what}: {' '.join(str(error).split())}") from None


class _ArrowStream(io.RawIOBase):
    """A file for pyarrow, which takes what `read` gives without a copy."""

    def __init__(self, read: ReadBytes, size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        data = self._read(self._position, size)
        self._position += len(data)
        return data
