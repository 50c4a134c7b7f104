"""The chunks inside Blosc2 frames, by the library, once their headers have been checked."""

import functools
import platform

import imagecodecs
import numpy as np

from stoker.codecs.chunks import symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, OUT_OF_MEMORY, TOO_LARGE, TRUNCATED
from stoker.codecs.chunks.integers import INT_MAX, little_endian
from stoker.codecs.chunks.state import BLOSC2
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, Int64s, address_of, call, stack_words

_FUNCTIONS = (
    "blosc2_create_dctx",
    "blosc2_free_ctx",
    "blosc2_decompress_ctx",
    "blosc2_getitem_ctx",
)
_CREATE, _FREE, _DECOMPRESS, _GET_ITEMS = range(len(_FUNCTIONS))
_KNOWN_MACHINES = ("x86_64", "aarch64", "arm64")

# Offsets in a chunk's header.
_FLAGS, _WIDTH, _TOTAL, _BLOCK, _STORED = 2, 3, 4, 8, 12
_EARLY_FILTERS, _FILTER, _EXTRAS = 16, 21, 24
_HEADER = 32

_EXTENDED, _UNCOMPRESSED = 0x05, 0x02
_BIG_ENDIAN = 0x02 << 56
_LAST_CODEC = 4
DELTA, LAST_FILTER = 3, 4


@functools.cache
def decoder() -> Decoder:
    """Decodes a whole chunk. Its parameters also serve `decode_part`."""
    if platform.machine() not in _KNOWN_MACHINES:
        raise symbols.Unavailable("blosc2")
    whole = Decoder("blosc2", _decode, pack(*symbols.addresses("blosc2", *_FUNCTIONS)))
    symbols.self_test(whole, imagecodecs.blosc2_encode(symbols.SAMPLE, numthreads=1))
    return whole


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    total = prepare(source, size, parameters, state)
    if total < 0:
        return total
    if total > capacity:
        return TOO_LARGE
    arguments = (state[BLOSC2], source, little_endian(source + _STORED, 4), target, total)
    return total if np.int32(call(parameters[_DECOMPRESS], arguments)) == total else DAMAGED


@helper
def prepare(source: int, size: int, parameters: Int64s, state: Int64s) -> int:
    """Check a chunk's header and make a context. Returns the decoded size, or a failure."""
    if size < _HEADER:
        return TRUNCATED
    stored = little_endian(source + _STORED, 4)
    if stored > size:
        return TRUNCATED
    total: int = little_endian(source + _TOTAL, 4)
    flags = little_endian(source + _FLAGS, 1)
    # Beyond these bounds a header makes the library load plug-ins, read files or trust sizes.
    if (
        not 0 < little_endian(source + _BLOCK, 4) <= total <= INT_MAX
        or not _HEADER <= stored <= INT_MAX
        or (flags & _UNCOMPRESSED and stored != _HEADER + total)
        or flags & _EXTENDED != _EXTENDED
        or flags >> 5 > _LAST_CODEC
        or little_endian(source + _EARLY_FILTERS, 5)
        or little_endian(source + _FILTER, 1) > LAST_FILTER
        or little_endian(source + _EXTRAS, 8) & ~_BIG_ENDIAN
    ):
        return DAMAGED
    if not state[BLOSC2]:
        # The function takes a struct by value: one thread, and zeros for the rest. ARM passes a
        # pointer to it; x86-64 passes it on the stack, as it does arguments after the sixth.
        options = stack_words(8)
        options[0] = 1
        options[1] = options[2] = options[3] = options[4] = options[5] = options[6] = options[7] = 0
        arguments = (address_of(options), 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0)
        state[BLOSC2] = call(parameters[_CREATE], arguments)
        state[BLOSC2 + 1] = parameters[_FREE]
    return total if state[BLOSC2] else OUT_OF_MEMORY


@helper
def decode_part(
    source: int, start: int, size: int, target: int, parameters: Int64s, state: Int64s
) -> bool:
    """Decode `size` bytes from `start` of a prepared chunk, and say whether that worked."""
    width = little_endian(source + _WIDTH, 1)
    if not width or size % width or little_endian(source + _FILTER, 1) == DELTA:
        return False
    stored = little_endian(source + _STORED, 4)
    arguments = (state[BLOSC2], source, stored, start // width, size // width, target, size)
    return bool(np.int32(call(parameters[_GET_ITEMS], arguments)) == size)
