"""Castagnoli's CRC, stored little-endian in the four bytes after the data."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stoker.codecs.chunks.decoder import Decoder, pack
from stoker.codecs.chunks.failures import BAD_CHECKSUM, TOO_LARGE, TRUNCATED
from stoker.codecs.chunks.integers import little_endian
from stoker.fields import Array
from stoker.native.compile import Kernel, helper
from stoker.native.memory import WORD, Address, Int64s, copy_bytes, intrinsic
from stoker.native.simd import emit
from stoker.native.simd.processor import crc32c_step

_POLYNOMIAL, _ALL_BITS = 0x82F63B78, 0xFFFFFFFF
_INSTRUCTION = crc32c_step()


def build() -> Decoder:
    return Decoder("crc32c", _verify, crc_tables())


def checksum(data: bytes) -> int:
    return _checksum_of(np.frombuffer(data, np.uint8), len(data), crc_tables())


@functools.cache
def crc_tables() -> Array:
    """Eight tables: what a byte adds to the CRC when 0 to 7 more bytes follow it."""
    crc, tables = np.arange(256), []
    for _ in range(8):
        for _ in range(8):
            crc = (crc >> 1) ^ (_POLYNOMIAL * (crc & 1))
        tables += crc.tolist()
    return pack(*tables)


@intrinsic
def _add_word(typing: Any, crc: Any, word: Any, tables: Any) -> Any:
    """The CRC after eight more bytes, by the processor's instruction if it has one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        crc, word, tables = args
        if _INSTRUCTION:
            name, bits = _INSTRUCTION
            crc = builder.trunc(crc, ir.IntType(bits))
            return builder.zext(emit.call_llvm(builder, name, crc.type, [crc, word]), WORD)
        word, crc = builder.xor(word, crc), WORD(0)
        for k in range(8):
            byte = builder.and_(builder.lshr(word, WORD(8 * k)), WORD(0xFF))
            entry = builder.gep(tables, [builder.add(byte, WORD(256 * (7 - k)))])
            crc = builder.xor(crc, builder.load(entry))
        return crc

    return types.int64(types.int64, types.int64, tables), generate


@helper
def checksum_at(data: int, size: int, tables: Int64s) -> int:
    crc, whole = _ALL_BITS, size - size % 8
    for at in range(data, data + whole, 8):
        crc = _add_word(crc, little_endian(at, 8), tables)
    for at in range(data + whole, data + size):
        crc = tables[(crc ^ little_endian(at, 1)) & 0xFF] ^ (crc >> 8)
    return crc ^ _ALL_BITS


@Kernel
def _checksum_of(data: Address, size: int, tables: Int64s) -> int:
    return checksum_at(data, size, tables)


@Kernel
def _verify(
    source: Address, size: int, target: Address, capacity: int, parameters: Int64s, state: Int64s
) -> int:
    size -= 4
    if size < 0:
        return TRUNCATED
    if size > capacity:
        return TOO_LARGE
    if checksum_at(source, size, parameters) != little_endian(source + size, 4):
        return BAD_CHECKSUM
    copy_bytes(target, source, size)
    return size
