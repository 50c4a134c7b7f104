"""Randomness computed from position, in integers alone, so that it is the same everywhere.

Stored checkpoints replay these functions: their results must never change.
"""

import hashlib
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import Int64s, UInt64s, stack_words

_U32, _U64 = np.uint32, np.uint64
_AT_ONCE = 256


def make_key(*parts: int | str) -> int:
    """A signed 64-bit key. The parts are hashed together, so (1, 1) and (2, 0) are unrelated."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@helper
def draw(key: Any, number: Any) -> Any:
    """Draw `number` of the SplitMix64 stream that `key` seeds, as a uint64."""
    bits = _U64(key) + _U64(number) * _U64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> _U64(30))) * _U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> _U64(27))) * _U64(0x94D049BB133111EB)
    return bits ^ (bits >> _U64(31))


def draws(keys: Array, salt: int) -> Array:
    """One uint64 draw from each key."""
    with np.errstate(over="ignore"):
        drawn: Array = draw(keys, salt % 2**64)
    return drawn


def sample_keys(seed: int, epoch: int, ids: Array) -> Array:
    """The key from which all of a sample's random draws in one epoch derive."""
    keys = np.empty(len(ids), _U64)
    _draw_each(keys, ids, len(ids), make_key("sample", seed, epoch))
    return keys


def permute(values: Array, size: int, key: int) -> Array:
    """Replace int64 `values` by their places in the permutation of range(size) that `key` picks."""
    shuffle_values(values, len(values), size, key)
    return values


@Kernel
def _draw_each(keys: UInt64s, ids: Int64s, count: int, key: int) -> None:
    for i in range(count):
        keys[i] = draw(key, ids[i])


@helper
def _scramble(value: Any, bits: int, key: Any) -> Any:
    """A six-round Feistel network: a bijection on numbers of `bits` bits."""
    low_bits = _U64(bits >> 1)
    high_bits = _U64(bits) - low_bits
    high, low = _U64(value) >> low_bits, _U64(value) & ((_U64(1) << low_bits) - _U64(1))
    for number in range(6):
        mixed = _U64(_U32(_U32(low ^ (key >> _U64(6 * number))) * _U32(0x7FEB352D)))
        mixed = _U64(_U32(_U32(mixed ^ (mixed >> _U64(15))) * _U32(0x846CA68B)))
        high, low = low, high ^ (mixed >> (_U64(32) - high_bits))
        high_bits, low_bits = low_bits, high_bits
    return np.int64((high << low_bits) | low)


@Kernel
def shuffle_values(values: Int64s, count: int, size: int, key: int) -> None:
    # A network of fewer bits mixes poorly.
    bits = 6
    while (1 << bits) < size:
        bits += 1
    for i in range(count):
        values[i] = _scramble(values[i], bits, _U64(key))
    # Following a value's cycle until it is back in range keeps the mapping one to one. The values
    # that have strayed are listed, so that they take each step together, in vectors.
    places, strays = stack_words(_AT_ONCE), stack_words(_AT_ONCE)
    for first in range(0, count, _AT_ONCE):
        left = 0
        for i in range(first, min(first + _AT_ONCE, count)):
            places[left], strays[left] = i, values[i]
            left += values[i] >= size
        while left:
            for k in range(left):
                strays[k] = _scramble(strays[k], bits, _U64(key))
            walked, left = left, 0
            for k in range(walked):
                place, value = places[k], strays[k]
                values[place] = value
                places[left], strays[left] = place, value
                left += value >= size
