"""Blosc2 frames: a header, one chunk, and an index that says where that chunk lies."""

import math

from stoker.codecs.chunks import b2nd, blosc2_chunk
from stoker.codecs.chunks.blosc2_chunk import fill
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import DAMAGED, TOO_LARGE, TRUNCATED, UNKNOWN_VARIANT
from stoker.codecs.chunks.integers import big_endian
from stoker.codecs.chunks.nesting import link, run_linked
from stoker.native.compile import Kernel
from stoker.native.memory import Address, Int64s, address_of, call, stack_words

_COMPRESSORS = (0, 1, 2, 4, 5)  # BloscLZ, LZ4, LZ4HC, zlib and zstd.
# Some writers scramble wider items in the N-dimensional layout, and nothing shows which did.
_WIDEST_BOXED_ITEM = 255

# Offsets in a frame's header.
_HEADER_SIZE, _FRAME_SIZE, _TOTAL, _CHUNKS_SIZE, _METALAYERS = 0x0B, 0x10, 0x1E, 0x27, 0x5C
_SHORTEST_HEADER = 0x61
_MAGIC = int.from_bytes(b"b2frame\0")
# The index has this and a kind in the top byte of an offset, for a chunk that is not stored.
_NOT_STORED = -0x80

# The parameters: a link, then what only the N-dimensional layout needs.
_CHUNK, _LIBRARY, _B2ND, _ARRAY_SIZE, _WIDTH, _RANK, _SHAPE = range(7)


def supports(width: int, shape: tuple[int, ...], transform: int, compressor: int) -> bool:
    """Whether frames with these settings can be decoded. The last two are Blosc2's numbers."""
    if compressor not in _COMPRESSORS or transform > blosc2_chunk.LAST_FILTER:
        return False
    if len(shape) > b2nd.MAX_RANK or not 0 < width * math.prod(shape) < 2**31:
        return False
    # With deltas, boxes cannot be decoded one by one.
    return not shape or (transform != blosc2_chunk.DELTA and width <= _WIDEST_BOXED_ITEM)


def build(width: int, shape: tuple[int, ...], size: int) -> Decoder:
    """For chunks of `size` bytes in items of `width`. `shape` is empty unless they are N-D."""
    # A line of values has no shape here, but python-blosc2 writes it in boxes all the same.
    if not shape and width <= _WIDEST_BOXED_ITEM and 0 < size < 2**31 and size % width == 0:
        shape = (size // width,)
    rank, array_size = len(shape), width * math.prod(shape)
    layout = b2nd.decode.address if rank else 0
    words = pack(*link(blosc2_chunk.decoder()), layout, array_size, width, rank, *shape)
    return Decoder("blosc2", _decode, words)


@Kernel
def _decode(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    if size < _SHORTEST_HEADER:
        return TRUNCATED
    if big_endian(source + 2, 8) != _MAGIC:
        return DAMAGED
    if big_endian(source + _FRAME_SIZE, 8) > size:
        return TRUNCATED
    header_size = big_endian(source + _HEADER_SIZE, 4)
    chunks_size = big_endian(source + _CHUNKS_SIZE, 8)
    if not 0 <= chunks_size <= size - header_size:
        return DAMAGED
    boxed = big_endian(source + _METALAYERS, 2) != 0
    total: int = parameters[_ARRAY_SIZE] if boxed else big_endian(source + _TOTAL, 8)
    if not 0 <= total <= capacity:
        return TOO_LARGE

    index, offset = header_size + chunks_size, stack_words(1)
    found = run_linked(
        parameters, _CHUNK, source + index, size - index, address_of(offset), 8, state
    )
    if found == TOO_LARGE or (boxed and not parameters[_B2ND]):  # The first means several chunks.
        return UNKNOWN_VARIANT
    if found != 8:
        return DAMAGED
    if offset[0] < 0 and not offset[0] << 8:
        kind = (offset[0] >> 56) - _NOT_STORED
        return total if fill(target, total, kind, parameters[_WIDTH]) else DAMAGED
    if not 0 <= offset[0] < chunks_size:
        return DAMAGED

    chunk, stored = source + header_size + offset[0], chunks_size - offset[0]
    if not boxed:
        decoded = run_linked(parameters, _CHUNK, chunk, stored, target, total, state)
        return decoded if decoded < 0 or decoded == total else DAMAGED
    array = (parameters[_WIDTH], parameters[_RANK], address_of(parameters) + 8 * _SHAPE)
    contexts = (parameters[_LIBRARY], address_of(state))
    failure: int = call(parameters[_B2ND], (source, chunk, stored, target, *array, *contexts))
    return failure if failure else total
