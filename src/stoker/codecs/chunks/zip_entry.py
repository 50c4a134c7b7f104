"""One entry of a zip file, from its local header on: stored or deflated, with a CRC-32.

Only that header says where an entry's data starts. Reading it with the data saves a request for
each entry.
"""

import functools
import io
import zipfile

import numpy as np

from stoker.codecs.chunks import deflate, symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import (
    BAD_CHECKSUM,
    DAMAGED,
    TOO_LARGE,
    TRUNCATED,
    UNKNOWN_VARIANT,
)
from stoker.codecs.chunks.integers import little_endian
from stoker.codecs.chunks.nesting import link, run_linked
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, Int64s, call, copy_bytes

_SIGNATURE, _HEADER = 0x04034B50, 30
# Where the header has its members.
_FLAGS, _METHOD, _CRC, _STORED_SIZE, _NAME_LENGTH, _EXTRA_LENGTH = 6, 8, 14, 18, 26, 28
_ENCRYPTED, _HAS_DESCRIPTOR = 1, 8
_STORED, _DEFLATED = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
_IN_ZIP64_FIELD, _ZIP64_FIELD = 0xFFFFFFFF, 1
_DESCRIPTOR_SIGNATURE = 0x08074B50
_CRC32, _INFLATE = 0, 1


@functools.cache
def build() -> Decoder:
    crc32 = symbols.addresses("deflate", "libdeflate_crc32")
    decoder = Decoder("zip", _decode, pack(*crc32, *link(deflate.build())))
    with zipfile.ZipFile(sample := io.BytesIO(), "w", _DEFLATED) as archive:
        archive.writestr("sample", symbols.SAMPLE)
    symbols.self_test(decoder, sample.getvalue())
    return decoder


@helper
def _size_in_header(header: int, start: int) -> int:
    """The stored size of an entry whose data is at `start`, or a negative number."""
    size: int = little_endian(header + _STORED_SIZE, 4)
    if size != _IN_ZIP64_FIELD:
        return size
    field = start - little_endian(header + _EXTRA_LENGTH, 2)
    while field + 20 <= start:
        if little_endian(field, 2) == _ZIP64_FIELD:
            return int(little_endian(field + 12, 8))
        field += 4 + little_endian(field + 2, 2)
    return -1


@helper
def _find_descriptor(start: int, end: int) -> tuple[int, int]:
    """The stored size and the address of the CRC, where they come after the data, up to `end`.

    The descriptor may have a signature or not, and sizes of four bytes or of eight.
    """
    for width in (8, 4):  # The other way round, a decoded size could pass for the stored one.
        crc_at = end - 2 * width - 4
        if crc_at >= start:
            size = little_endian(crc_at + 4, 4) if width == 4 else little_endian(crc_at + 4, 8)
            is_signed = little_endian(crc_at - 4, 4) == _DESCRIPTOR_SIGNATURE
            if size == crc_at - start or (is_signed and size == crc_at - 4 - start):
                return size, crc_at
    return -1, 0


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if size < _HEADER:
        return TRUNCATED
    if little_endian(source, 4) != _SIGNATURE:
        return DAMAGED
    flags, method = little_endian(source + _FLAGS, 2), little_endian(source + _METHOD, 2)
    if flags & _ENCRYPTED or method not in (_STORED, _DEFLATED):
        return UNKNOWN_VARIANT
    start, end = source + _HEADER + little_endian(source + _NAME_LENGTH, 2), source + size
    start += little_endian(source + _EXTRA_LENGTH, 2)
    if start > end:
        return TRUNCATED
    if flags & _HAS_DESCRIPTOR:
        stored, crc_at = _find_descriptor(start, end)
    else:
        stored, crc_at = _size_in_header(source, start), source + _CRC
    if not 0 <= stored <= end - start:
        return TRUNCATED
    expected = little_endian(crc_at, 4)

    if method == _DEFLATED:
        size = run_linked(parameters, _INFLATE, start, stored, target, capacity, state)
        if size < 0:
            return size
    elif stored > capacity:
        return TOO_LARGE
    else:
        size = stored
        copy_bytes(target, start, size)
    found = np.uint32(call(parameters[_CRC32], (0, target, size)))
    return size if found == expected else BAD_CHECKSUM
