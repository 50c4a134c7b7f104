"""Host kernels that move bytes between tensors and the tiles of a texture stack."""

from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.fields import Array
from stoker.native.compile import helper, jit
from stoker.native.memory import copy_bytes, pointer
from stoker.textures.tensors.layout import TileMap
from stoker.textures.tensors.transpose import block_mover

# Rows moved together. A tile's rows share cache lines, but more rows make too many streams.
_BAND = 2


def as_levels(values: Any, name: str) -> Array:
    """Bytes as they are, and floats in [0, 1] rounded to the nearest of the 256 levels."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise ConfigError(f"{name} must be an array on the host: {cause}") from cause
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind != "f":
        raise ConfigError(f"{name} must be uint8, or floats in [0, 1], not {array.dtype}")
    with np.errstate(over="ignore"):
        levels = np.rint(array * np.float32(255))
    if array.size and not (levels.min() >= 0 and levels.max() <= 255):
        raise DataError(
            f"floats must lie in [0, 1], but {name} runs from {array.min()} to {array.max()}"
        )
    return np.asarray(levels, np.uint8)


def pack(tensor: Array, stack: Array, tiles: TileMap) -> None:
    """Copy uint8 (height, width, depth) into the tiles."""
    _pack(np.ascontiguousarray(tensor), stack, tiles.offsets)


def unpack(stack: Array, tiles: TileMap) -> Array:
    """The tiles as a new uint8 (height, width, depth)."""
    tensor = np.empty(tiles.size.shape, np.uint8)
    _unpack(tensor, stack, tiles.offsets)
    return tensor


def pack_planes(images: Array, stacks: list[Array], tiles: TileMap) -> None:
    """Copy each of uint8 (count, channels, height, width), with any strides, into its stack.

    Channels that the last quad has beyond those of the images become zero.
    """
    addresses = np.array([stack.ctypes.data for stack in stacks], np.int64)
    pitch = tiles.texture_size[0]
    _pack_planes(images.ctypes.data, images.shape, images.strides, addresses, tiles.offsets, pitch)


def _row_movers(to_tiles: bool) -> tuple[Any, ...]:
    """Ways to move one row. A texel is a 32-bit word, so packing is a transposition of words."""

    @helper
    def move_texels(line: int, row: int, offsets: Array, width: int) -> None:
        tensor, quads = pointer(line, np.uint32), len(offsets)
        for quad in range(quads):
            tile = pointer(row + 4 * offsets[quad], np.uint32)
            for x in range(width):
                if to_tiles:
                    tile[x] = tensor[x * quads + quad]
                else:
                    tensor[x * quads + quad] = tile[x]

    def interleaved(quads: int) -> Any:
        """For two or three quads. With their number a constant, LLVM vectorises the loop."""

        def move_few(line: int, row: int, offsets: Array, width: int) -> None:
            tensor = pointer(line, np.uint32)
            first = pointer(row + 4 * offsets[0], np.uint32)
            second = pointer(row + 4 * offsets[1], np.uint32)
            last = pointer(row + 4 * offsets[quads - 1], np.uint32)
            for x in range(width):
                at = x * quads
                if to_tiles:
                    first[x], second[x] = tensor[at], tensor[at + 1]
                    if quads == 3:
                        last[x] = tensor[at + 2]
                else:
                    tensor[at], tensor[at + 1] = first[x], second[x]
                    if quads == 3:
                        tensor[at + 2] = last[x]

        return helper(move_few)

    return interleaved(2), interleaved(3), move_texels


def _in_blocks(positions: int, together: int, to_tiles: bool) -> Any:
    """For `together` quads or more. The last block on each axis overlaps the one before it."""
    move_block = block_mover(positions, together, to_tiles)

    def move_blocks(tensor: Array, stack: Array, offsets: Array) -> None:
        (height, width, depth), quads = tensor.shape, len(offsets)
        for top in range(0, height, _BAND):
            for next_quad in range(0, quads, together):
                quad = min(next_quad, quads - together)
                chosen = np.int64(offsets.ctypes.data) + 8 * quad
                for y in range(top, min(top + _BAND, height)):
                    line = np.int64(tensor.ctypes.data) + y * width * depth + 4 * quad
                    row = np.int64(stack.ctypes.data) + y * stack.strides[1]
                    for next_x in range(0, width, positions):
                        x = min(next_x, width - positions)
                        move_block(line + x * depth, depth, row + 4 * x, chosen)

    return helper(move_blocks)


def _in_rows(to_tiles: bool) -> Any:
    """For tensors too shallow or too narrow for a block."""
    pairs, triples, by_texels = _row_movers(to_tiles)

    def move_rows(tensor: Array, stack: Array, offsets: Array) -> None:
        height, width, depth = tensor.shape
        for y in range(height):
            line = np.int64(tensor.ctypes.data) + y * width * depth
            row = np.int64(stack.ctypes.data) + y * stack.strides[1]
            if depth == 4:
                tile = row + 4 * offsets[0]
                copy_bytes(tile if to_tiles else line, line if to_tiles else tile, 4 * width)
            elif depth == 8:
                pairs(line, row, offsets, width)
            elif depth == 12:
                triples(line, row, offsets, width)
            else:
                by_texels(line, row, offsets, width)

    return helper(move_rows)


def _mover(to_tiles: bool) -> Any:
    by_rows = _in_rows(to_tiles)
    by_16x16, by_8x8, by_8x4, by_4x4 = (
        _in_blocks(*block, to_tiles) for block in ((16, 16), (8, 8), (8, 4), (4, 4))
    )

    def move(tensor: Array, stack: Array, offsets: Array) -> None:
        _, width, depth = tensor.shape
        if width < 4 or depth < 16:
            by_rows(tensor, stack, offsets)
        elif width >= 16 and depth >= 64:
            by_16x16(tensor, stack, offsets)
        elif width >= 8 and depth >= 32:
            by_8x8(tensor, stack, offsets)
        elif width >= 8:
            by_8x4(tensor, stack, offsets)
        else:
            by_4x4(tensor, stack, offsets)

    return jit(move)


_pack = _mover(to_tiles=True)
_unpack = _mover(to_tiles=False)


@jit
def _pack_planes(
    images: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    stacks: Array,
    offsets: Array,
    pitch: int,
) -> None:
    count, channels, height, width = shape
    for image in range(count):
        for quad in range(len(offsets)):
            present = min(channels - 4 * quad, 4)
            planes = images + image * strides[0] + 4 * quad * strides[1]
            for y in range(height):
                line = pointer(planes + y * strides[2], np.uint8)
                tile = pointer(stacks[image] + 4 * (offsets[quad] + y * pitch), np.uint8)
                for x in range(width):
                    for c in range(4):
                        at = x * strides[3] + c * strides[1]
                        tile[4 * x + c] = line[at] if c < present else 0
