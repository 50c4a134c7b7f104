"""A JPEG's orientation, found as Pillow finds it: in its EXIF data, or else in its XMP."""

from typing import Any

import numpy as np

from stoker.native.compile import Kernel, helper
from stoker.native.memory import Bytes

# How to get from the upright image to the stored one: swap the axes, then reverse stored ones.
SWAPPED, Y_REVERSED, X_REVERSED = 1, 2, 4
# By EXIF orientation, from 1.
_TURNS = (0, 4, 6, 2, 1, 3, 7, 5)

_APP1, _START_OF_SCAN = 0xE1, 0xDA
_ORIENTATION_TAG, _SHORT, _ENTRY_BYTES = 0x0112, 3, 12
_EXIF = tuple(b"Exif\0\0")
_XMP_NAME = tuple(b"tiff:Orientation")


@Kernel
def find_turn(data: Bytes, size: int) -> int:
    """A sum of SWAPPED, Y_REVERSED and X_REVERSED."""
    at, from_exif, from_xmp = 2, -1, -1
    while at + 4 <= size and not (data[at] == 0xFF and data[at + 1] == _START_OF_SCAN):
        if data[at] != 0xFF or not 0xC0 <= data[at + 1] < 0xFF:  # Stray bytes between segments.
            at += 1
            continue
        first, end = at + 4, min(at + 2 + _number(data, at + 2, 2, False), size)
        if data[at + 1] == _APP1:
            if not _starts_with(data, first, end, _EXIF):
                from_xmp = max(from_xmp, _xmp_orientation(data, first, end))
            elif from_exif < 0:
                from_exif = _exif_orientation(data, first + len(_EXIF), end)
        at = end
    orientation = from_exif if from_exif >= 0 else from_xmp
    return _TURNS[orientation - 1] if 1 <= orientation <= len(_TURNS) else 0


@helper
def _exif_orientation(data: Bytes, tiff: int, end: int) -> int:
    if tiff + 8 > end:
        return -1
    little = data[tiff] == ord("I")
    directory = tiff + _number(data, tiff + 4, 4, little)
    if directory + 2 > end:
        return -1
    count = min(_number(data, directory, 2, little), (end - directory - 2) // _ENTRY_BYTES)
    for index in range(count):
        entry = directory + 2 + index * _ENTRY_BYTES
        if _number(data, entry, 2, little) == _ORIENTATION_TAG:
            is_short = _number(data, entry + 2, 2, little) == _SHORT
            return _number(data, entry + 8, 2 if is_short else 4, little)
    return -1


@helper
def _xmp_orientation(data: Bytes, first: int, end: int) -> int:
    for at in range(first, end - len(_XMP_NAME) - 2):
        if data[at] == _XMP_NAME[0] and _starts_with(data, at, end, _XMP_NAME):
            after = at + len(_XMP_NAME)  # An element, or else an attribute with its quote.
            return int(data[after + (1 if data[after] == ord(">") else 2)]) - ord("0")
    return -1


@helper
def _starts_with(data: Bytes, at: int, end: int, text: Any) -> bool:
    matched = 0
    while matched < len(text) and at + matched < end and data[at + matched] == text[matched]:
        matched += 1
    return matched == len(text)


@helper
def _number(data: Bytes, at: int, length: int, little: bool) -> int:
    value = 0
    for k in range(length):
        value = value << 8 | int(np.int64(data[at + (length - 1 - k if little else k)]))
    return value
