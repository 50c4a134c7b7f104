"""Deflate in a zlib wrapper, by libdeflate, which verifies the wrapper's checksum."""

import functools
import zlib

import numpy as np

from stoker.codecs.chunks import symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, OUT_OF_MEMORY, TOO_LARGE
from stoker.codecs.chunks.state import DEFLATE
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, address_of, call, stack_words

_FUNCTIONS = (
    "libdeflate_alloc_decompressor",
    "libdeflate_free_decompressor",
    "libdeflate_zlib_decompress",
)
_CREATE, _FREE, _DECOMPRESS = range(len(_FUNCTIONS))
_INSUFFICIENT_SPACE = 3


def build() -> Decoder:
    return _decoder()


@functools.cache
def _decoder() -> Decoder:
    decoder = Decoder("zlib", _decode, pack(*symbols.addresses("deflate", *_FUNCTIONS)))
    symbols.self_test(decoder, zlib.compress(symbols.SAMPLE))
    return decoder


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if not state[DEFLATE]:
        state[DEFLATE] = call(parameters[_CREATE], ())
        state[DEFLATE + 1] = parameters[_FREE]
        if not state[DEFLATE]:
            return OUT_OF_MEMORY
    written = stack_words(1)
    arguments = (state[DEFLATE], source, size, target, capacity, address_of(written))
    status = np.int32(call(parameters[_DECOMPRESS], arguments))
    if status:
        return TOO_LARGE if status == _INSUFFICIENT_SPACE else DAMAGED
    decoded: int = written[0]
    return decoded
