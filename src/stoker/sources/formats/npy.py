"""A .npy file, local or remote. NumPy parses its header, and nothing is ever unpickled."""

import io
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.io.file import File
from stoker.io.remote.file import RemoteFile
from stoker.io.remote.url import Url
from stoker.io.remote.whole import read_whole
from stoker.io.storage import Location
from stoker.sources.formats.fetched_part import FetchedPart
from stoker.sources.model.parts import Part, dense_strides

# NumPy takes headers of up to 10,000 characters.
_HEADER_BYTES = 40_012
_MAX_LOADED_BYTES = 4 * 10**9


class NpyFile(NamedTuple):
    """Where in its file an array lies, and how."""

    file: File | RemoteFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool

    @classmethod
    def at(cls, location: Location) -> "NpyFile":
        if isinstance(location, Url):
            start = location.read_start(_HEADER_BYTES)
            return _parse(location.file(), start)
        mapped = _map(file := File.at(location))
        return cls(file, mapped.offset, mapped.shape, mapped.dtype, not mapped.flags.c_contiguous)

    def part(self) -> Part:
        """For numbers, which kernels read where they lie."""
        if self.is_fortran and isinstance(self.file, RemoteFile):  # Each row spans the whole file.
            return FetchedPart(self._load(self.file), self.shape, self.dtype, self._strides)
        return Part.contiguous(self.file, self.offset, self.shape, self.dtype, self._strides)

    def array(self) -> Array:
        """For anything else. A local file is mapped, and a remote one loaded."""
        if isinstance(self.file, File):
            return _map(self.file)
        return np.ndarray(self.shape, self.dtype, self._load(self.file), strides=self._strides)

    @property
    def _strides(self) -> tuple[int, ...] | None:
        backwards = dense_strides(self.shape[::-1], self.dtype.itemsize)
        return backwards[::-1] if self.is_fortran else None

    def _load(self, file: RemoteFile) -> Array:
        if file.size > _MAX_LOADED_BYTES:
            kind = "is in Fortran order" if self.is_fortran else f"holds {self.dtype}"
            raise DataError(
                f"{file.path} {kind}, so from a URL it is loaded whole, and only up to 4 GB; "
                "download it, or save it as files of real numbers in C order"
            )
        return read_whole(file, self.offset)


def _map(file: File) -> np.memmap[Any, Any]:
    try:
        mapped: np.memmap[Any, Any] = np.lib.format.open_memmap(file.path, "r")
    except Exception as error:  # A damaged header fails in Python's parser, in many ways.
        raise _not_npy(file.path, error) from error
    return mapped


def _parse(file: RemoteFile, start: bytes) -> NpyFile:
    stream = io.BytesIO(start)
    try:
        shape, is_fortran, dtype = read_header(stream)
    except Exception as error:
        raise _not_npy(file.path, error) from error
    if dtype.hasobject:
        raise _not_npy(file.path, "it holds Python objects")
    needed = stream.tell() + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or needed > file.size:
        raise _not_npy(file.path, f"its {file.size:,} bytes cannot hold the shape {shape}")
    # With one axis longer than 1 at most, both orders are the same.
    is_fortran = is_fortran and sum(length > 1 for length in shape) > 1
    return NpyFile(file, stream.tell(), tuple(map(int, shape)), dtype, is_fortran)


def read_header(stream: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = np.lib.format.read_magic(stream)
    if version == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    if version == (2, 0):
        return np.lib.format.read_array_header_2_0(stream)
    if version != (3, 0):
        raise ValueError(f"its version {version} is unknown")
    # NumPy has no public reader for this one. It is version 2 in UTF-8, which escapes can spell.
    (length,) = struct.unpack("<I", stream.read(4))
    escaped = stream.read(length).decode().encode("latin-1", "backslashreplace")
    if stream.tell() != np.lib.format.MAGIC_LEN + 4 + length:
        raise ValueError("its header is cut off, or too long")
    header = io.BytesIO(struct.pack("<I", len(escaped)) + escaped)
    return np.lib.format.read_array_header_2_0(header, max_header_size=len(escaped))


def _not_npy(path: str, cause: object) -> DataError:
    return DataError(f"{path} is not a whole .npy file of plain values: {cause}")
