"""A JPEG's orientation, found in a kernel: in its EXIF data, or else in its XMP."""

from typing import Any

import numpy as np

from stoker.codecs.images.orientation import TURNS
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Bytes

# EXIF data that breaks the rules. What Pillow makes of it counts, so it is left to Pillow.
ODD = -2
_ABSENT = -1

_APP1, _START_OF_SCAN = 0xE1, 0xDA
_ORIENTATION_TAG, _SHORT, _LONG, _ENTRY_BYTES = 0x0112, 3, 4, 12
# The bytes of one value, by an entry's type.
_TYPE_BYTES = (0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8)
# Arrays have one type whatever their length, so `_starts_with` is compiled once.
_EXIF, _LITTLE, _BIG, _XMP, _XMP_NAME = (
    np.frombuffer(text, np.uint8)
    for text in (
        b"Exif\0\0",
        b"II*\0",
        b"MM\0*",
        b"http://ns.adobe.com/xap/1.0/\0",
        b"tiff:Orientation",
    )
)


@Kernel
def find_turn(data: Bytes, size: int) -> int:
    """One of TURNS, or ODD."""
    at, from_exif, from_xmp, has_exif = 2, _ABSENT, _ABSENT, False
    while at + 4 <= size and not (data[at] == 0xFF and data[at + 1] == _START_OF_SCAN):
        if data[at] != 0xFF or not 0xC0 <= data[at + 1] < 0xFF:  # Stray bytes between segments.
            at += 1
            continue
        first, end = at + 4, min(at + 2 + _number(data, at + 2, 2, False), size)
        if data[at + 1] == _APP1 and _starts_with(data, first, end, _XMP):
            from_xmp = _xmp_orientation(data, first, end)
        elif data[at + 1] == _APP1 and _starts_with(data, first, end, _EXIF) and not has_exif:
            from_exif, has_exif = _exif_orientation(data, first + len(_EXIF), end), True
        at = end
    if from_exif == ODD:
        return ODD
    orientation = from_xmp if from_exif == _ABSENT else from_exif
    return TURNS[orientation - 1] if 1 <= orientation <= len(TURNS) else 0


@helper
def _exif_orientation(data: Bytes, tiff: int, end: int) -> int:
    little = _starts_with(data, tiff, end, _LITTLE)
    if tiff + 8 > end or not (little or _starts_with(data, tiff, end, _BIG)):
        return ODD
    directory = tiff + _number(data, tiff + 4, 4, little)
    if directory + 2 > end:
        return ODD
    after = directory + 2 + _number(data, directory, 2, little) * _ENTRY_BYTES
    if after > end:
        return ODD
    found, is_intact = _ABSENT, True
    for entry in range(directory + 2, after, _ENTRY_BYTES):
        kind, count = _number(data, entry + 2, 2, little), _number(data, entry + 4, 4, little)
        if _number(data, entry, 2, little) == _ORIENTATION_TAG:
            if found != _ABSENT or not is_intact or count != 1 or not _SHORT <= kind <= _LONG:
                return ODD
            found = _number(data, entry + 8, _TYPE_BYTES[kind], little)
        elif kind < len(_TYPE_BYTES):
            nbytes = count * _TYPE_BYTES[kind]  # More than 4 lie elsewhere.
            is_intact &= nbytes <= 4 or tiff + _number(data, entry + 8, 4, little) + nbytes <= end
    return found


@helper
def _xmp_orientation(data: Bytes, first: int, end: int) -> int:
    for at in range(first, end - len(_XMP_NAME) - 1):
        if data[at] == _XMP_NAME[0] and _starts_with(data, at, end, _XMP_NAME):
            after = at + len(_XMP_NAME)
            is_attribute = data[after] == ord("=") and data[after + 1] == ord('"')
            digit = after + (2 if is_attribute else 1)
            is_value = digit < end and (is_attribute or data[after] == ord(">"))
            if is_value and ord("0") <= data[digit] <= ord("9"):
                return int(data[digit]) - ord("0")
    return _ABSENT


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
