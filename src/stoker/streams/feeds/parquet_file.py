"""Parquet files, read a batch of rows at a time."""

import contextlib
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.errors import DataError
from stoker.streams.extras import library
from stoker.streams.feeds.ahead import Blocks
from stoker.streams.feeds.cells import decoded
from stoker.streams.feeds.columns import TableColumns, TableOptions
from stoker.streams.feeds.feed import COLUMNAR_BLOCK_VALUES
from stoker.streams.feeds.ids import SeriesIds, id_from_text
from stoker.streams.feeds.long_tables import SAMPLE_ROWS

# For the buffers of all columns together, and the least for each.
_READ_BYTES, _LEAST_READ_BYTES = 1 << 22, 1 << 16


class ParquetFile:
    """A Parquet file, which gives its rows in blocks.

    A folder below `root` with a name such as "store=7" stands for a column, as pandas writes them.
    """

    def __init__(self, path: Path, root: Path, options: TableOptions) -> None:
        self._path = path
        with self._opened() as file:
            stored = file.schema_arrow.names
            batch = next(file.iter_batches(SAMPLE_ROWS), None) or file.schema_arrow.empty_table()
        self._constants = {x: y for x, y in _partitions(path, root).items() if x not in stored}
        self._header = [*stored, *self._constants]
        self.sample = [*map(decoded, batch.columns)]
        self.sample += [self._column(batch, name) for name in self._constants]
        # pandas stores a row index without a name under one of its own.
        header = ["" if name.startswith("__index_level_") else name for name in self._header]
        self.columns = TableColumns(str(path), header, self.sample, options)

    def blocks(self, ids: SeriesIds, follow: bool, with_values: bool) -> Blocks:
        convert = self.columns.converter(ids, with_values)
        wanted = {index: self._header[index] for index in self.columns.selected(with_values)}
        stored = [name for name in wanted.values() if name not in self._constants]
        size, done = max(COLUMNAR_BLOCK_VALUES // len(wanted), 1), 0
        with self._opened(max(_READ_BYTES // len(wanted), _LEAST_READ_BYTES)) as file:
            for batch in file.iter_batches(size, columns=stored):
                arrays = {index: self._column(batch, name) for index, name in wanted.items()}
                yield convert(arrays, lambda row: f"row {done + row}")  # noqa: B023
                done += len(batch)

    def _column(self, batch: Any, name: str) -> Any:
        if name in self._constants:
            return library("pyarrow").repeat(self._constants[name], len(batch))
        return decoded(batch.column(name))

    @contextlib.contextmanager
    def _opened(self, buffer: int = _LEAST_READ_BYTES) -> Iterator[Any]:
        parquet = library("pyarrow.parquet")
        try:
            with parquet.ParquetFile(self._path, buffer_size=buffer, pre_buffer=False) as file:
                yield file
        except (library("pyarrow").ArrowException, OSError) as error:
            raise DataError(f"{self._path} cannot be read as Parquet: {error}") from None


def _partitions(path: Path, root: Path) -> dict[str, int | str]:
    below = [own for own in path.parent.parts if own not in root.parts and "=" in own]
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in below)
    return {name: id_from_text(text) for name, text in pairs}
