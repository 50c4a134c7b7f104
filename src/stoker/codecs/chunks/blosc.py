"""Blosc 1 buffers, by the library's entry point that takes no lock and starts no threads."""

import functools

import imagecodecs
import numpy as np

from stoker.codecs.chunks import symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, TOO_LARGE
from stoker.codecs.chunks.integers import INT_MAX
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, address_of, call, stack_words

_FUNCTIONS = ("blosc_cbuffer_validate", "blosc_decompress_ctx")
_VALIDATE, _DECOMPRESS = range(len(_FUNCTIONS))
_THREADS = 1


@functools.cache
def build(compressor: str) -> Decoder:
    """`compressor` is the one inside the buffers, such as "lz4"."""
    decoder = Decoder("blosc", _decode, pack(*symbols.addresses("blosc", *_FUNCTIONS)))
    try:
        encoded = imagecodecs.blosc_encode(symbols.SAMPLE, compressor=compressor, numthreads=1)
    except imagecodecs.BloscError as error:
        raise symbols.Unavailable(f"it was built without {compressor}") from error
    symbols.self_test(decoder, encoded)
    return decoder


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    declared = stack_words(1)
    if np.int32(call(parameters[_VALIDATE], (source, size, address_of(declared)))):
        return DAMAGED
    if declared[0] > capacity:
        return TOO_LARGE
    room = capacity if capacity < INT_MAX else INT_MAX
    decoded = int(np.int32(call(parameters[_DECOMPRESS], (source, target, room, _THREADS))))
    return decoded if decoded == declared[0] else DAMAGED
