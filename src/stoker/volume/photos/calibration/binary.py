"""COLMAP's binary files: a count, and then that many little-endian records."""

import math
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from stoker.errors import DataError

Entry = TypeVar("Entry")

_CUT_SHORT = "the file ends too early; it is damaged or cut off"


class Unpacker:
    """A place in a file's bytes, which each method moves on from."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def left(self) -> int:
        return len(self._data) - self._at

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(
            f"<{layout}", self._data, self._skip(struct.calcsize(f"<{layout}"))
        )

    def numbers(self, count: int) -> tuple[float, ...]:
        values = self.take(f"{count}d")
        if not all(map(math.isfinite, values)):
            raise ValueError(f"{values} are not all finite; the file is damaged")
        return values

    def name(self) -> str:
        end = self._data.find(0, self._at)
        if end < 0:
            raise ValueError(_CUT_SHORT)
        return os.fsdecode(self._data[self._skip(end + 1 - self._at) : end])

    def skip_list(self, item_bytes: int) -> None:
        self._skip(item_bytes * self.take("Q")[0])

    def _skip(self, nbytes: int) -> int:
        if nbytes > self.left:
            raise ValueError(_CUT_SHORT)
        self._at += nbytes
        return self._at - nbytes


def records(path: Path, read: Callable[[Unpacker], Entry]) -> Iterator[Entry]:
    number = 0
    try:
        unpacker = Unpacker(path.read_bytes())
        (count,) = unpacker.take("Q")
        while number < count:
            yield read(unpacker)
            number += 1
    except OSError as cause:
        raise DataError(f"cannot read {path}: {cause}") from cause
    except ValueError as cause:
        raise DataError(f"{path}, record {number + 1}: {cause}") from cause
    if unpacker.left:
        raise DataError(f"{path} is damaged: {unpacker.left} bytes follow its {count} records")
