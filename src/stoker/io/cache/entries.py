"""The file of one entry: its bytes, and then their running CRC-32 at the start of each block.

Any run of blocks can thus be checked alone. The checksums are mixed with the file's name, which
says what the bytes are, so neither a wrong ledger nor a renamed file can make an entry lie.
"""

import contextlib
import functools
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MOST_ENTRY_BYTES = 8 << 20
SUBFOLDERS = "0123456789abcdef"

_BLOCK = 32 << 10
_CHECKSUM = np.dtype("<u4")
_NAME = re.compile(r"[0-9a-f]{32}(-[0-9a-f]+)+\.entry")


class CacheEntry(NamedTuple):
    """The bytes from `start` to `end` of one version of an object, which has `size` in all."""

    object: str  # 32 hexadecimal digits.
    start: int
    end: int
    version: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.object}-{self.version:x}-{self.size:x}-{self.start:x}-{self.end:x}.entry"

    @property
    def file_bytes(self) -> int:
        length = self.end - self.start
        return length + (-(-length // _BLOCK) + 1) * _CHECKSUM.itemsize


def write_entry(folder: Path, entry: CacheEntry, data: memoryview) -> None:
    """It writes in place, since whoever else writes this file writes the same bytes."""
    name, crc32, checksums = entry.name, _crc32(), [0]
    for start in range(0, len(data), _BLOCK):
        checksums.append(crc32(data[start : start + _BLOCK], checksums[-1]))
    table = np.array(checksums, _CHECKSUM) ^ _CHECKSUM.type(zlib.crc32(name.encode()))
    path, flags = _path(folder, name), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags, 0o666)
    except FileNotFoundError:
        Path(path).parent.mkdir(exist_ok=True)
        descriptor = os.open(path, flags, 0o666)
    try:
        if os.writev(descriptor, [data, table.tobytes()]) < entry.file_bytes:
            raise OSError("there is no room on its disk")
    finally:
        os.close(descriptor)


def read_entry(folder: Path, entry: CacheEntry, offset: int, target: memoryview) -> bool:
    """Fill `target` from an offset in the object. False if the file is gone or damaged."""
    name, length, start = entry.name, entry.end - entry.start, offset - entry.start
    end = start + len(target)
    first, last = start // _BLOCK, -(-end // _BLOCK)
    pieces = [bytearray(start % _BLOCK), target, bytearray(min(last * _BLOCK, length) - end)]
    width = _CHECKSUM.itemsize
    try:
        descriptor = os.open(_path(folder, name), os.O_RDONLY)
        try:
            count = os.preadv(descriptor, pieces, first * _BLOCK)  # type: ignore[arg-type]
            table = os.pread(descriptor, (last - first + 1) * width, length + first * width)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    crc32, salt = _crc32(), zlib.crc32(name.encode())
    checksum = int.from_bytes(table[:width], "little") ^ salt
    for piece in filter(None, pieces):
        checksum = crc32(piece, checksum)
    is_whole = count == sum(map(len, pieces)) and len(table) == (last - first + 1) * width
    return is_whole and checksum == int.from_bytes(table[-width:], "little") ^ salt


def remove_entry(folder: Path, name: str) -> None:
    """A name that no entry could have is someone else's."""
    if _NAME.fullmatch(name):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            Path(_path(folder, name)).unlink()


def remove_all_entries(folder: Path) -> None:
    for subfolder in SUBFOLDERS:
        for path in (folder / subfolder).glob("*.entry"):
            remove_entry(folder, path.name)


def _path(folder: Path, name: str) -> str:
    return f"{folder}/{name[0]}/{name}"


@functools.cache
def _crc32() -> Callable[[Any, int], int]:
    import imagecodecs  # Its CRC-32 is the same as zlib's, and several times as fast.

    return imagecodecs.deflate_crc32 if imagecodecs.DEFLATE.available else zlib.crc32
