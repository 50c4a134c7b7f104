"""Deflate streams, bare or in the wrapper of gzip or zlib, by libdeflate."""

import functools
import zlib

import numpy as np

from stoker.codecs.chunks import symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, OUT_OF_MEMORY, TOO_LARGE
from stoker.codecs.chunks.state import DEFLATE
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, address_of, call, stack_words

_CREATE, _FREE, _DECOMPRESS, _HAS_MEMBERS = range(4)
_INSUFFICIENT_SPACE = 3
_WINDOW_BITS = {"deflate": -15, "zlib": 15, "gzip": 31}  # How Python's zlib is asked for each.


@functools.cache
def build(wrapper: str = "") -> Decoder:
    """`wrapper` is "gzip" or "zlib", whose checksums are verified, or nothing."""
    name = wrapper or "deflate"
    functions = ("alloc_decompressor", "free_decompressor", f"{name}_decompress_ex")
    addresses = symbols.addresses("deflate", *(f"libdeflate_{x}" for x in functions))
    decoder = Decoder(name, _decode, pack(*addresses, wrapper == "gzip"))
    symbols.self_test(decoder, zlib.compress(symbols.SAMPLE, wbits=_WINDOW_BITS[name]))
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
    used, written = stack_words(1), stack_words(1)
    read = done = 0
    while True:  # A gzip stream may be several members, one after the other.
        buffers = (source + read, size - read, target + done, capacity - done)
        arguments = (state[DEFLATE], *buffers, address_of(used), address_of(written))
        status = np.int32(call(parameters[_DECOMPRESS], arguments))
        if status:
            return TOO_LARGE if status == _INSUFFICIENT_SPACE else DAMAGED
        read, done = read + used[0], done + written[0]
        if read == size or not parameters[_HAS_MEMBERS]:
            return int(done)
