"""The bit shuffle: in each block, all first bits of the elements are stored first, and so on.

Compressed blocks follow their stored sizes, behind a header of the total size and the block size.
Blocks hold whole groups of eight elements; the elements left over are stored as they are.
"""

import numpy as np

from stoker.codecs.chunks import lz4, shuffle, zstd
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, OUT_OF_MEMORY, TOO_LARGE, TRUNCATED
from stoker.codecs.chunks.integers import big_endian
from stoker.codecs.chunks.nesting import link, run_linked
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, Int64s, call, copy_bytes, pointer

_COMPRESSORS = {"lz4": lz4.block_decoder, "zstd": zstd.frame_decoder}
_HEADER = 12

# The parameters: two sizes in bytes, then three links.
_WIDTH, _BLOCK, _JOIN_BITS, _JOIN_BYTES, _DECOMPRESS = 0, 1, 2, 4, 6


def build(width: int, block_elements: int, compressor: str) -> Decoder:
    """For elements of `width` bytes. The `compressor` is "lz4", "zstd" or ""."""
    block_elements = block_elements or max(8192 // width // 8 * 8, 128)
    words = pack(
        width,
        width * block_elements,
        *link(shuffle.build(8)),
        *link(shuffle.build(width)),
        *(link(_COMPRESSORS[compressor]()) if compressor else (0, 0)),
    )
    return Decoder("bitshuffle", _decode, words)


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    total, block, read = size, parameters[_BLOCK], 0
    if parameters[_DECOMPRESS]:
        if size < _HEADER:
            return TRUNCATED
        total, block, read = big_endian(source, 8), big_endian(source + 8, 4) or block, _HEADER
    if not 0 <= total <= capacity:
        return TOO_LARGE
    group = 8 * parameters[_WIDTH]
    if block % group or total % parameters[_WIDTH]:
        return DAMAGED
    shuffled = total - total % group
    scratch = call("malloc", (block if block < total else total,))
    if not scratch:
        return OUT_OF_MEMORY

    result, done = total, 0
    while done < shuffled:
        if block > shuffled - done:
            block = shuffled - done
        bits, stored = source + read, block
        if parameters[_DECOMPRESS]:
            stored = 4 + big_endian(bits, 4) if read + 4 <= size else size
            if read + stored > size:
                result = TRUNCATED
                break
            start, bits = bits + 4, target + done
            if run_linked(parameters, _DECOMPRESS, start, stored - 4, bits, block, state) != block:
                result = DAMAGED
                break
        _unshuffle(bits, block, target + done, scratch, parameters, state)
        read += stored
        done += block
    call("free", (scratch,))

    if result < 0:
        return result
    if read + total - done > size:
        return TRUNCATED
    copy_bytes(target + done, source + read, total - done)
    return total


@helper
def _unshuffle(
    source: int, size: int, target: int, scratch: int, parameters: Int64s, state: Int64s
) -> None:
    """Planes of bits to planes of bytes, and those to elements. `source` may be `target`."""
    plane = size // parameters[_WIDTH]
    at = 0
    while at < size:
        run_linked(parameters, _JOIN_BITS, source + at, plane, scratch + at, plane, state)
        at += plane
    # Each word is now a matrix of 8 by 8 bits. Transpose it by swapping ever larger corners.
    words = pointer(scratch, np.int64)
    for i in range(size >> 3):
        word = words[i]
        swap = (word ^ (word >> 7)) & 0x00AA00AA00AA00AA
        word ^= swap ^ (swap << 7)
        swap = (word ^ (word >> 14)) & 0x0000CCCC0000CCCC
        word ^= swap ^ (swap << 14)
        swap = (word ^ (word >> 28)) & 0x00000000F0F0F0F0
        words[i] = word ^ swap ^ (swap << 28)
    run_linked(parameters, _JOIN_BYTES, scratch, size, target, size, state)
