"""A store that is a zip file, on a local disk or at a URL."""

import bisect
import io
import zipfile
from typing import Any

import numpy as np

from stoker.codecs.chunks import Codec
from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.file import File
from stoker.io.objects import ABSENT
from stoker.io.remote.file import RemoteFile
from stoker.sources.formats.zarr.keys import ChunkKeys
from stoker.sources.formats.zarr.places import MAX_DOCUMENT_BYTES, Entries, Place, each, unwritten
from stoker.sources.formats.zip_directory import (
    ENTRY,
    LOCAL_HEADER,
    ZIP_ERRORS,
    ZIP_START,
    common_folder,
    read_directory,
)

_MAC_FOLDER = "__MACOSX/"


class Zip(Place):
    """Of entries with the same name, the last counts. Folders around all entries are left out."""

    def __init__(self, file: File | RemoteFile, label: str) -> None:
        self.label, self.is_local, self._file = label, file.is_local, file
        listed, self._entries = read_directory(file, label)
        numbers = {x.filename: k for k, x in enumerate(listed) if not x.filename.endswith("/")}
        names = sorted(x for x in numbers if not x.startswith(_MAC_FOLDER))
        self._entries = self._entries[[numbers[name] for name in names]]
        parents = len(common_folder(names))
        self.names = [name[parents:] for name in names]

    def document(self, key: str) -> bytes | None:
        at = bisect.bisect_left(self.names, key)
        if self.names[at : at + 1] != [key]:
            return None
        return _read(self._file, self._entries[at], MAX_DOCUMENT_BYTES, f"{self.label}/{key}")

    def folders(self, path: str) -> list[str]:
        pieces = (key.partition("/") for _, key in self._under(path))
        return list(dict.fromkeys(name for name, slash, _ in pieces if slash))

    def entries(self, path: str, keys: ChunkKeys, *, are_shards: bool) -> Entries:
        found, under = np.zeros(len(keys), ENTRY), self._under(path)
        found["size"] = ABSENT
        pairs = [(cell, at) for at, key in under if (cell := keys.cell_of(key)) is not None]
        cells, places = np.array(pairs, np.int64).reshape(-1, 2).T
        found[cells] = self._entries[places]
        entries = _ZipEntries(keys, self._file, found, f"{self.label}/{path}".rstrip("/"))
        if len(cells) < len(keys):
            entries.stray = keys.find_stray(key for _, key in under)
        return entries

    def _under(self, path: str) -> list[tuple[int, str]]:
        """The place of each name in a folder, at any depth, and the rest of that name."""
        if not path:
            return list(enumerate(self.names))
        first, end = (bisect.bisect_left(self.names, path + x) for x in "/0")  # "0" follows "/".
        return [(at, self.names[at][len(path) + 1 :]) for at in range(first, end)]


class _ZipEntries(Entries):
    """The entries of an array. `found` has an `ENTRY` for each cell."""

    objects: File | RemoteFile

    def __init__(self, keys: ChunkKeys, file: File | RemoteFile, found: Array, label: str) -> None:
        self.keys, self.objects, self._found, self._label = keys, file, found, label
        self.can_seek = bool((found["method"] == zipfile.ZIP_STORED).all())
        self.can_index = bool(np.isin(found["method"], (0, zipfile.ZIP_DEFLATED)).all())
        self.sizes = found["size"].copy()

    def name(self, cell: int) -> str:
        return f"{self._label}/{self.keys[cell]}"

    def read(self, cell: int, offset: int, size: int) -> bytes:
        entry = self._found[cell]
        size = max(min(size, int(entry["size"]) - offset), 0)
        if entry["method"] == zipfile.ZIP_STORED and size < entry["size"]:
            return self.objects.read(0, self._start(cell) + offset, size)
        return _read(self.objects, entry, offset + size, self.name(cell))[offset:]

    def locate(self, cells: Array) -> tuple[Array, Array]:
        starts = self._found["start"]
        each(self._start, cells[starts[cells] == 0].tolist(), self.objects.is_local)
        return np.zeros_like(cells), starts[cells]

    def as_chunks(self, plain_bytes: int) -> tuple[Array, tuple[Codec, ...]]:
        if self.can_seek and plain_bytes:
            return super().as_chunks(plain_bytes)
        chunks, cells = unwritten(len(self.keys)), np.flatnonzero(self.sizes != ABSENT)
        chunks["offset"][cells] = self._found["header"][cells]
        chunks["size"] = self._found["end"] - self._found["header"]
        return chunks, (Codec("zip-entry"),)

    def _start(self, cell: int) -> int:
        """Where the data of a stored entry starts."""
        entry = self._found[cell]
        if not entry["start"]:
            header = self.objects.read(0, int(entry["header"]), LOCAL_HEADER.size)
            entry["start"] = entry["header"] + _header_size(header, entry, self.name(cell))
        return int(entry["start"])


def _header_size(data: bytes, entry: Any, name: str) -> int:
    """Of the local header with which `data` starts."""
    if len(data) >= LOCAL_HEADER.size:
        signature, *lengths = LOCAL_HEADER.unpack_from(data)
        size = LOCAL_HEADER.size + int(sum(lengths))
        if signature == ZIP_START and size + entry["stored_size"] <= entry["end"] - entry["header"]:
            return size
    raise DataError(f"{name} is damaged: its header in the zip file is wrong")


def _read(file: File | RemoteFile, entry: Any, size: int, name: str) -> bytes:
    """The first `size` bytes of an entry. Its CRC is verified if those are all."""
    header, _, end, *sizes_and_method = entry.item()
    data = file.read(0, header, end - header)
    stream, listed = io.BytesIO(data), zipfile.ZipInfo(name)
    stream.seek(_header_size(data, entry, name))
    listed.compress_size, listed.file_size, listed.CRC, listed.compress_type = sizes_and_method
    try:
        with zipfile.ZipExtFile(stream, "r", listed) as unpacked:
            return unpacked.read(min(size, listed.file_size + 1))
    except ZIP_ERRORS as error:
        raise DataError(f"{name} cannot be unpacked: {error}") from error
