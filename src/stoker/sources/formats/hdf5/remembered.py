"""Keeps all that opening finds out about many local files or groups in the source's `cache`."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import h5py
import numpy as np

from stoker import fields
from stoker.codecs.chunks import registry
from stoker.io import file, versions
from stoker.io.cache.file_set import FileSet
from stoker.io.cache.flattening import Flattener, NotFlat
from stoker.io.storage import Storage
from stoker.sources.formats.conventions import arranged, constants
from stoker.sources.formats.conventions import fields as wanted
from stoker.sources.formats.hdf5 import fallback, filters, heap, rows
from stoker.sources.formats.hdf5.joining import Joined
from stoker.sources.formats.hdf5.paths import FileName
from stoker.sources.model import alike, columns, packing, parts, picking
from stoker.sources.model.columns import Column


def file_set(files: Sequence[FileName], storage: Storage, arguments: object) -> FileSet | None:
    """None without a cache, with a URL among the files, or with one that opening will report."""
    names = [x for x in files if isinstance(x, str)]
    libraries = h5py.__version__, h5py.version.hdf5_version, np.__version__
    with contextlib.suppress(OSError):
        return storage.file_set(names, (arguments, libraries)) if names == files else None
    return None


def remembered(files: FileSet, join: Callable[[], Joined | None]) -> Joined | None:
    """What `join` gives, or gave for the same files."""
    with contextlib.suppress(NotFlat):
        if (flat := files.recall("HDF5")) is not None:
            found: Joined = _flattener().rebuild(flat)
            return found
    if (joined := join()) and joined.is_self_contained:
        _ = [column.alike for member in joined.members.values() for column in member.columns]
        with contextlib.suppress(NotFlat):
            files.note("HDF5", _flattener().flatten(joined))
    return joined


@dataclass(frozen=True, eq=False)
class RememberedDigests:
    """Keeps a table's digest, which takes reading a little of every part."""

    files: FileSet
    columns: tuple[Column, ...]  # As the files gave them.

    def __call__(self, columns: Sequence[Column], compute: Callable[[], str]) -> str:
        numbers = [self._number_of(column) for column in columns]
        if None in numbers:
            return compute()
        if (stored := self.files.recall(name := ("digest", numbers))) is not None:
            return stored.tobytes().decode()
        self.files.note(name, np.frombuffer((digest := compute()).encode(), np.uint8))
        return digest

    def _number_of(self, column: Column) -> int | None:
        for number, own in enumerate(self.columns if column.row_map is None else ()):
            if own.parts is column.parts and own.offsets is column.offsets:
                return number
        return None


@functools.cache
def _flattener() -> Flattener:
    modules = [alike, arranged, columns, constants, fallback, fields, file, filters, heap, packing]
    modules += [parts, picking, registry, rows, versions, wanted]
    return Flattener(modules, [Joined, np.frombuffer])
