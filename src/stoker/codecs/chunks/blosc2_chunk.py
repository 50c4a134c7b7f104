"""The chunks inside Blosc2 frames, by the library, once their headers have been checked."""

import functools
import platform

import imagecodecs
import numpy as np

from stoker.codecs.chunks import blosc2_bytedelta, symbols
from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import (
    DAMAGED,
    OUT_OF_MEMORY,
    TOO_LARGE,
    TRUNCATED,
    UNKNOWN_VARIANT,
)
from stoker.codecs.chunks.integers import INT_MAX, little_endian
from stoker.codecs.chunks.state import BLOSC2
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Address, Int64s, address_of, call, copy_bytes, pointer, stack_words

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
_FILTERS, _FILTER_OPTIONS, _RESERVED, _MORE_FLAGS = 16, 24, 30, 31
_HEADER, _FILTER_SLOTS = 32, 6

_EXTENDED, _UNCOMPRESSED = 0x05, 0x02
_BIG_ENDIAN = 0x02
_LAST_CODEC = 4
_SHUFFLE, DELTA, LAST_FILTER = 1, 3, 4  # The last truncates floats, and needs no undoing.
_BYTEDELTA, _TRUNCATE_INTEGERS = 35, 36  # Plug-ins, which the library must never be asked for.
# The kinds of chunk that repeat one value. Only a chunk of kind VALUE stores it.
ZEROS, NANS, VALUE, UNSET = range(1, 5)
_NAN32, _NAN64 = 0x7FC00000, 0x7FF8 << 48


@functools.cache
def decoder() -> Decoder:
    """Decodes a whole chunk. Its parameters also serve `decode_part`."""
    if platform.machine() not in _KNOWN_MACHINES:
        raise symbols.Unavailable(f"Stoker cannot call it on {platform.machine()}")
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
    return total if decode_whole(source, total, target, parameters, state) else DAMAGED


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
        or little_endian(source + _RESERVED, 1)
    ):
        return DAMAGED
    more_flags = little_endian(source + _MORE_FLAGS, 1) & 0x8F
    if flags >> 5 > _LAST_CODEC or more_flags & ~_BIG_ENDIAN or not _knows_filters(source):
        return UNKNOWN_VARIANT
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
def _knows_filters(source: int) -> bool:
    """Whether the filters are the library's own, or else bytedelta after at most a shuffle."""
    after_shuffle = after_other = after_bytedelta = False
    for slot in range(_FILTER_SLOTS):
        number = little_endian(source + _FILTERS + slot, 1)
        # Releases of the library disagree on what the first filters' options mean.
        has_option = little_endian(source + _FILTER_OPTIONS + slot, 1) != 0
        if number < LAST_FILTER and has_option:
            return False
        if number == 0 or number == LAST_FILTER or number == _TRUNCATE_INTEGERS:  # noqa: SIM109
            continue
        if after_bytedelta or (number > LAST_FILTER and (number != _BYTEDELTA or after_other)):
            return False
        after_other |= after_shuffle or number != _SHUFFLE
        after_shuffle, after_bytedelta = number == _SHUFFLE, number == _BYTEDELTA
    return True


@helper
def _slot_of(source: int, number: int) -> int:
    """The first slot that holds a filter, or -1."""
    for slot in range(_FILTER_SLOTS):
        if little_endian(source + _FILTERS + slot, 1) == number:
            return slot
    return -1


@helper
def _remove_filter(source: int, number: int) -> bool:
    """Take a filter out of the header, and say whether it was there."""
    slots, found = pointer(source + _FILTERS, np.uint8), False
    for slot in range(_FILTER_SLOTS):
        if slots[slot] == number:
            slots[slot], found = 0, True
    return found


@helper
def _repeated_kind(source: int) -> int:
    kind: int = little_endian(source + _MORE_FLAGS, 1) >> 4 & 7
    return kind


@helper
def has_separate_blocks(source: int) -> bool:
    """Whether `decode_part` can read a prepared chunk. Delta refers to the first block."""
    plugins = _slot_of(source, _BYTEDELTA) >= 0 or _slot_of(source, _TRUNCATE_INTEGERS) >= 0
    return not (plugins or _slot_of(source, DELTA) >= 0 or _repeated_kind(source))


@helper
def decode_whole(source: int, total: int, target: int, parameters: Int64s, state: Int64s) -> bool:
    """Decode the `total` bytes of a prepared chunk, and say whether that worked."""
    stored, kind = little_endian(source + _STORED, 4), _repeated_kind(source)
    width = little_endian(source + _WIDTH, 1)
    if kind == VALUE:
        is_one_item = stored - _HEADER == width or stored - _HEADER > 255
        return is_one_item and _repeat(target, total, source + _HEADER, stored - _HEADER)
    if kind:
        return stored == _HEADER and fill(target, total, kind, width)
    bytedelta, shuffled = _slot_of(source, _BYTEDELTA), False
    _remove_filter(source, _TRUNCATE_INTEGERS)
    if _remove_filter(source, _BYTEDELTA):
        shuffled = _remove_filter(source, _SHUFFLE)
    arguments = (state[BLOSC2], source, stored, target, total)
    if np.int32(call(parameters[_DECOMPRESS], arguments)) != total:
        return False
    if bytedelta < 0 or little_endian(source + _FLAGS, 1) & _UNCOMPRESSED:
        return True
    planes = little_endian(source + _FILTER_OPTIONS + bytedelta, 1) or width
    block = little_endian(source + _BLOCK, 4)
    return blosc2_bytedelta.undo(target, total, block, planes, width if shuffled else 0)


@helper
def decode_part(
    source: int, start: int, size: int, target: int, parameters: Int64s, state: Int64s
) -> bool:
    """Decode `size` bytes from `start` of a prepared chunk, and say whether that worked."""
    width = little_endian(source + _WIDTH, 1)
    if not width or size % width:
        return False
    stored = little_endian(source + _STORED, 4)
    arguments = (state[BLOSC2], source, stored, start // width, size // width, target, size)
    return bool(np.int32(call(parameters[_GET_ITEMS], arguments)) == size)


@helper
def fill(target: int, total: int, kind: int, width: int) -> bool:
    """Write a chunk of a kind that stores no value, and say whether there is such a kind."""
    if kind == ZEROS or kind == UNSET:  # noqa: SIM109
        call("memset", (target, 0, total))
        return True
    if kind != NANS or (width != 4 and width != 8):
        return False
    nan = stack_words(1)
    nan[0] = _NAN32 if width == 4 else _NAN64
    return _repeat(target, total, address_of(nan), width)


@helper
def _repeat(target: int, total: int, item: int, width: int) -> bool:
    if not 0 < width <= total or total % width:
        return False
    copy_bytes(target, item, width)
    done = width
    while done < total:
        more = done if done < total - done else total - done
        copy_bytes(target + done, target, more)
        done += more
    return True
