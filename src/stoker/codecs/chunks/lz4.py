"""LZ4 blocks, each after its stored size, behind a header of the total size and the block size."""

import functools

import imagecodecs
import numpy as np

from stoker.codecs.chunks import symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, TOO_LARGE, TRUNCATED
from stoker.codecs.chunks.integers import INT_MAX, big_endian
from stoker.codecs.chunks.nesting import link, run_linked
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, call, copy_bytes

_HEADER = 12


def build() -> Decoder:
    return Decoder("lz4", _decode, pack(*link(block_decoder())))


@functools.cache
def block_decoder() -> Decoder:
    """Decodes one bare block."""
    decoder = Decoder("lz4", _decode_block, pack(*symbols.addresses("lz4", "LZ4_decompress_safe")))
    symbols.self_test(decoder, imagecodecs.lz4_encode(symbols.SAMPLE, header=False))
    return decoder


@Kernel
def _decode_block(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if size > INT_MAX or capacity > INT_MAX:
        return DAMAGED
    decoded = int(np.int32(call(parameters[0], (source, target, size, capacity))))
    return DAMAGED if decoded < 0 else decoded


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if size < _HEADER:
        return TRUNCATED
    total: int = big_endian(source, 8)
    block = big_endian(source + 8, 4)
    if not 0 <= total <= capacity:
        return TOO_LARGE
    read, done = _HEADER, 0
    while done < total:
        if read + 4 > size:
            return TRUNCATED
        stored = big_endian(source + read, 4)
        read += 4
        if read + stored > size:
            return TRUNCATED
        if block > total - done:
            block = total - done
        if stored == block:  # It did not compress.
            copy_bytes(target + done, source + read, block)
        elif run_linked(parameters, 0, source + read, stored, target + done, block, state) != block:
            return DAMAGED
        read += stored
        done += block
    return total
