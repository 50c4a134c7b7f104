"""Parquet files, read a batch of rows at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import DataError
from stoker.streams.extras import library
from stoker.streams.feeds.ahead import Blocks
from stoker.streams.feeds.columns import TableColumns, TableOptions
from stoker.streams.feeds.feed import BLOCK_VALUES

_SAMPLE_ROWS = 1000
_READ_BYTES = 1 << 16


class ParquetFile:
    """A Parquet file, which gives its rows in blocks."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self._path = path
        with self._opened() as file:
            self._header = file.schema_arrow.names
            batch = next(file.iter_batches(_SAMPLE_ROWS), None)
            sample = (batch or file.schema_arrow.empty_table()).columns
        # pandas stores a row index without a name under one of its own.
        header = ["" if name.startswith("__index_level_") else name for name in self._header]
        self.columns = TableColumns(str(path), header, sample, options)

    def blocks(self, live: bool) -> Blocks:
        convert = self.columns.converter()
        wanted = {index: self._header[index] for index in self.columns.time + self.columns.values}
        size, done = max(BLOCK_VALUES // len(wanted), 1), 0
        with self._opened() as file:
            for batch in file.iter_batches(size, columns=list(wanted.values()), use_threads=False):
                arrays = {index: _decoded(batch.column(name)) for index, name in wanted.items()}
                yield convert(arrays, lambda row: f"row {done + row}")  # noqa: B023
                done += len(batch)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        parquet = library("pyarrow.parquet")
        try:
            with parquet.ParquetFile(self._path, buffer_size=_READ_BYTES, pre_buffer=False) as file:
                yield file
        except (library("pyarrow").ArrowException, OSError) as error:
            raise DataError(f"{self._path} cannot be read as Parquet: {error}") from None


def _decoded(column: Any) -> Any:
    is_dictionary = library("pyarrow").types.is_dictionary(column.type)
    return column.dictionary_decode() if is_dictionary else column
