"""What a member holds, going by its extension, and how its bytes become a value."""

import codecs
import enum
import functools
import io
import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.sources.formats.image_listing import SUFFIXES
from stoker.sources.formats.npy import read_header
from stoker.sources.text import decode_text

# No compressed member may inflate to more, and none that is parsed on opening may be larger.
MAX_MEMBER_BYTES = 256 << 20
TOO_LARGE = "it unpacks to more than the limit of 256 MiB"
# Enough for the header of any array of numbers.
NPY_HEADER_BYTES = 1024
_NPY_LENGTH_AT = np.lib.format.MAGIC_LEN


class Content(enum.Enum):
    """The kinds of member."""

    IMAGE = "images"
    CLASS = ".cls"
    ARRAY = ".npy"
    TEXT = ".txt"
    JSON = ".json"
    BYTES = "other files"

    @classmethod
    def of(cls, extension: str) -> "Content":
        """Only its last piece counts, so "seg.png" is an image."""
        return _CONTENTS.get("." + extension.rpartition(".")[2].lower(), cls.BYTES)


_CONTENTS = {x.value: x for x in Content} | dict.fromkeys(SUFFIXES, Content.IMAGE)


class NpyHeader(NamedTuple):
    """What a .npy member says of its array."""

    size: int  # Of the header itself.
    shape: tuple[int, ...]
    dtype: str
    is_fortran: bool

    @property
    def end(self) -> int:
        return self.size + math.prod(self.shape) * np.dtype(self.dtype).itemsize


def npy_header(start: bytes | memoryview) -> NpyHeader:
    length = int.from_bytes(start[_NPY_LENGTH_AT : _NPY_LENGTH_AT + 2], "little")
    is_version_1 = start[_NPY_LENGTH_AT - 2 : _NPY_LENGTH_AT - 1] == b"\1"
    return _parse_header(bytes(start[: _NPY_LENGTH_AT + (2 if is_version_1 else 4) + length]))


# NumPy parses a header slowly, and most members have the same few.
@functools.lru_cache(4096)
def _parse_header(header: bytes) -> NpyHeader:
    try:
        shape, is_fortran, dtype = read_header(io.BytesIO(header))
    except Exception as error:  # A damaged header fails in Python's parser, in many ways.
        raise DataError("it is not a .npy file of numbers") from error
    if dtype.kind not in "biufc" or min(shape, default=0) < 0:
        raise DataError(f"it holds {dtype}; only arrays of numbers are read, and none is unpickled")
    # With one axis longer than 1 at most, both orders are the same.
    return NpyHeader(len(header), shape, dtype.str, is_fortran and sum(n > 1 for n in shape) > 1)


def to_array(data: memoryview) -> Array:
    header = npy_header(data)
    if header.end > len(data):
        raise DataError("it is cut off")
    order: Any = "F" if header.is_fortran else "C"
    stored = np.ndarray(header.shape, header.dtype, data, header.size, order=order)
    return stored.astype(stored.dtype.newbyteorder("="), order="C", copy=False)


def to_class(data: bytes) -> int:
    try:
        return int(data.removeprefix(codecs.BOM_UTF8))
    except ValueError:
        raise DataError("it does not hold a whole number") from None


def to_text(data: memoryview) -> str:
    return decode_text(bytes(data), "it")


@dataclass(frozen=True)
class JsonValue:
    """Takes the value at `path` out of a JSON member. A number in the path may index a list."""

    path: tuple[str, ...]

    def __call__(self, data: bytes | memoryview) -> Any:
        try:
            value = json.loads(bytes(data))
        except (ValueError, RecursionError):
            raise DataError("it is not JSON") from None
        try:
            for step in self.path:
                value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            raise DataError(f"its JSON has no {'.'.join(self.path)!r}") from None
        if value is None and self.path:
            raise DataError(f"{'.'.join(self.path)!r} is null in its JSON")
        return value
