"""A store that is a local folder."""

import array
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.failures import naming_errors
from stoker.io.file import read_file
from stoker.io.objects import ABSENT
from stoker.io.watched_files import WatchedFiles, summary
from stoker.sources.formats.zarr.keys import ChunkKeys
from stoker.sources.formats.zarr.places import MAX_DOCUMENT_BYTES, Entries, Place

# Of more chunk files than this, reading excerpts would make opening slow.
_MOST_CHECKSUMS = 128


class Folder(Place):
    """The files under `root`, also behind links."""

    is_local = True

    def __init__(self, root: Path) -> None:
        self.label, self._root = str(root), root.absolute()

    def document(self, key: str) -> bytes | None:
        path = self._root / key
        with naming_errors(path):
            try:
                status = path.stat()
            except (FileNotFoundError, NotADirectoryError):
                _refuse_broken_link(path)
                return None
        _require_file(status, path)
        return read_file(path, 0, min(status.st_size, MAX_DOCUMENT_BYTES))

    def folders(self, path: str) -> list[str]:
        folder = self._root / path
        with naming_errors(folder):
            if not folder.is_dir():
                return []
            with os.scandir(folder) as found:
                return [x.name for x in found if x.is_dir()]

    def entries(self, path: str, keys: ChunkKeys, *, are_shards: bool) -> Entries:
        with naming_errors(self._root / path):
            return _FileEntries(self._root / path, keys, are_shards)


class _FileEntries(Entries):
    """The files of an array, as they were on opening."""

    objects: WatchedFiles

    def __init__(self, folder: Path, keys: ChunkKeys, are_shards: bool) -> None:
        self.keys, self._folder = keys, folder
        names, words, since = [], array.array("q"), time.time_ns()
        prefix = f"{folder}/"
        for cell, key in _candidates(prefix, keys):
            try:
                status = os.stat(prefix + key)  # noqa: PTH116
            except FileNotFoundError:
                _refuse_broken_link(folder / key)
                continue
            _require_file(status, prefix + key)
            names.append(key)
            words.extend((cell, *summary(status)))
        found = np.frombuffer(words, np.int64).reshape(-1, 5)
        self._cells, summaries = found[:, 0].copy(), found[:, 1:]
        checksums = are_shards or len(names) <= _MOST_CHECKSUMS
        self.objects = WatchedFiles(folder, names, summaries, since, checksums=checksums)
        self.sizes = np.full(len(keys), ABSENT)
        self.sizes[self._cells] = summaries[:, 0]
        if len(names) < len(keys):
            self.stray = keys.find_stray(_names_in(prefix))

    def name(self, cell: int) -> str:
        return str(self._folder / self.keys[cell])

    def read(self, cell: int, offset: int, size: int) -> bytes:
        return self.objects.read(int(self._cells.searchsorted(cell)), offset, size)

    def locate(self, cells: Array) -> tuple[Array, int]:
        return self._cells.searchsorted(cells), 0

    def check(self, cell: int) -> int:
        return self.objects.check_file(int(self._cells.searchsorted(cell)))


def _candidates(prefix: str, keys: ChunkKeys) -> Iterator[tuple[int, str]]:
    """The cells that may have a file, in order and with their keys."""
    if keys.separator == "/" and keys.grid:
        return _nested(prefix, "".join(f"{x}/" for x in keys.start), 0, keys.grid)
    listed = ((keys.cell_of(name), name) for name in _names_in(prefix))
    return iter(sorted((cell, name) for cell, name in listed if cell is not None))


def _nested(prefix: str, key: str, cell: int, grid: tuple[int, ...]) -> Iterator[tuple[int, str]]:
    """The candidates in the folder `key`. One that can hold only "0" is not listed."""
    length, *rest = grid
    numbers = [0]
    if length != 1:
        names = (x for x in _names_in(prefix + key) if x.isdecimal() and x == str(int(x)))
        numbers = sorted(number for number in map(int, names) if number < length)
    if all(x == 1 for x in rest):
        end = "/0" * len(rest)
        yield from [(cell * length + x, f"{key}{x}{end}") for x in numbers]
    else:
        for number in numbers:
            yield from _nested(prefix, f"{key}{number}/", cell * length + number, grid[1:])


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except FileNotFoundError:
        _refuse_broken_link(Path(folder))
        return []


def _refuse_broken_link(missing: Path) -> None:
    """Tools such as git-annex leave such links in place of the data that they have not fetched."""
    last = next(x for x in (missing, *missing.parents) if os.path.lexists(x))
    if not last.exists():
        raise DataError(f"{last} is a link to something that does not exist")


def _require_file(status: os.stat_result, path: object) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path} should be a file of a Zarr store, but is no regular file")
