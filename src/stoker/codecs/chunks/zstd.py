"""Zstandard frames."""

import functools

import imagecodecs

from stoker.codecs.chunks import symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import BAD_CHECKSUM, DAMAGED, OUT_OF_MEMORY, TOO_LARGE
from stoker.codecs.chunks.state import ZSTD
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, call

_FUNCTIONS = ("ZSTD_createDCtx", "ZSTD_freeDCtx", "ZSTD_decompressDCtx")
_CREATE, _FREE, _DECOMPRESS = range(len(_FUNCTIONS))
_CHECKSUM_WRONG = -22
_TARGET_TOO_SMALL = -70


def build() -> Decoder:
    return frame_decoder()


@functools.cache
def frame_decoder() -> Decoder:
    decoder = Decoder("zstd", _decode, pack(*symbols.addresses("zstd", *_FUNCTIONS)))
    symbols.self_test(decoder, imagecodecs.zstd_encode(symbols.SAMPLE))
    return decoder


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if not state[ZSTD]:
        state[ZSTD] = call(parameters[_CREATE], ())
        state[ZSTD + 1] = parameters[_FREE]
        if not state[ZSTD]:
            return OUT_OF_MEMORY
    decoded: int = call(parameters[_DECOMPRESS], (state[ZSTD], target, capacity, source, size))
    if decoded > 0:
        return decoded
    if decoded == _CHECKSUM_WRONG:
        return BAD_CHECKSUM
    return TOO_LARGE if decoded == _TARGET_TOO_SMALL else DAMAGED
