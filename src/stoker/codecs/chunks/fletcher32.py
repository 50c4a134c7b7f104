"""A Fletcher checksum over 16-bit words, stored in the four bytes after the data."""

import numpy as np

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import BAD_CHECKSUM, TOO_LARGE, TRUNCATED
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, copy_bytes, pointer

_MODULUS = 65535
_BLOCK = 256  # Words whose weighted sum still fits 32 bits, which vectorises twice as wide.


def build() -> Decoder:
    return _DECODER


@Kernel
def _verify(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    size -= 4
    if size < 0:
        return TRUNCATED
    if size > capacity:
        return TOO_LARGE
    copy_bytes(target, source, size)
    data, words = pointer(source, np.uint8), pointer(source, np.uint16)
    low = high = np.int64(0)
    for start in range(0, size // 2, _BLOCK):
        count = min(_BLOCK, size // 2 - start)
        plain = weighted = np.uint32(0)
        for i in range(count):
            plain = np.uint32(plain + words[start + i])
            weighted = np.uint32(weighted + np.uint32(count - i) * words[start + i])
        high += count * (low % _MODULUS) + weighted
        low += plain
    if size % 2:
        low += data[size - 1]
        high += low
    if low:  # The sums are in ones' complement: only data that is all zeros gives 0.
        low, high = (low - 1) % _MODULUS + 1, (high - 1) % _MODULUS + 1

    # Swapping the bytes of every word swaps those of both sums. HDF5 sums big-endian words, but
    # also accepts the little-endian sums that it wrote before version 1.6.3.
    a, b, c, d = data[size], data[size + 1], data[size + 2], data[size + 3]
    current = low == a * 256 + b and high == c * 256 + d
    legacy = low == b * 256 + a and high == d * 256 + c
    return size if current or legacy else BAD_CHECKSUM


_DECODER = Decoder("fletcher32", _verify, pack(0))
