"""The host kernel of a fused pass, specialised for its shapes and types."""

import functools
import math
from typing import NamedTuple

import numpy as np

from stoker.native.compile import Kernel
from stoker.native.memory import Int32s, Int64s, copy_bytes, prefetch, stack_words
from stoker.native.numbers import number_code
from stoker.native.program import Meter, Program
from stoker.transforms.fusion import Fusion
from stoker.transforms.line import Line, write_line
from stoker.transforms.moves import Moves, draw_moves
from stoker.transforms.stage import Stage, Work
from stoker.transforms.tile import NO_TILE, Tile, TileSteps

_CACHE_LINE = 64
# The processor's own prefetcher keeps up inside a sample larger than this.
_LARGEST_PREFETCHED_SAMPLE = 32 * 1024


class _Loop(NamedTuple):
    """One output axis."""

    length: int
    stride: int  # In the source or its tile, in bytes.
    moved_axis: int  # The source axis whose draws apply, or -1.
    scaling_stride: int  # In bytes; 0 where the scaling does not vary.


class FusedStage(Stage):
    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.input, self.output = fusion.input, fusion.output
        self._moves = Moves(fusion)
        self._tile = Tile(fusion.input, fusion.padding) if fusion.padding else None
        self._scaling = np.zeros(0)
        if scaling := fusion.scaling:
            vectors = np.broadcast_arrays(scaling.shift, scaling.scale)
            self._scaling = np.stack(vectors).astype(fusion.arithmetic_dtype)
        loops = _plan_loops(fusion, self._tile.shape if self._tile else fusion.input.shape)
        self._kernel = _specialise(
            loops,
            _plan_line(fusion, loops[-1]),
            self._tile.steps if self._tile else NO_TILE,
            self._tile.origin if self._tile else 0,
            len(fusion.axes),
            fusion.input.nbytes,
            self._scaling.nbytes // 2,
        )

    def compile(self) -> None:
        _ = self._kernel.address, self.fusion.moves and draw_moves.address

    def add_to(self, program: Program, work: Work) -> None:
        walks = self._moves.add_to(program, work.keys, work.count) if self.fusion.moves else 0
        tile = self._tile
        program.add(
            Meter.TRANSFORM,
            self._kernel,
            work.count,
            work.source.base,
            work.source.offsets,
            work.target.base,
            work.target.offsets,
            walks,
            self._scaling,
            *((np.empty_like(tile.blank), tile.blank, tile.offsets) if tile else ()),
        )


def _plan_loops(fusion: Fusion, source_shape: tuple[int, ...]) -> tuple[_Loop, ...]:
    """At least three loops, with plain neighbours merged so that rows are long."""
    moved = {move.axis for move in fusion.moves}
    scaled = fusion.scaling.axis if fusion.scaling else None
    itemsize = fusion.input.dtype.itemsize
    loops: list[_Loop] = []
    for axis, length in zip(fusion.axes, fusion.output.shape, strict=True):
        loop = _Loop(
            length,
            math.prod(source_shape[axis + 1 :]) * itemsize,
            axis if axis in moved else -1,
            fusion.arithmetic_dtype.itemsize if axis == scaled else 0,
        )
        plain = bool(loops) and loops[-1][2:] == loop[2:] == (-1, 0)
        if plain and loops[-1].stride == loop.stride * length:
            loop = loop._replace(length=loops.pop().length * length)
        loops.append(loop)
    return (_Loop(1, itemsize, -1, 0),) * (3 - len(loops)) + tuple(loops)


def _plan_line(fusion: Fusion, loop: _Loop) -> Line:
    source = target = f"u{fusion.input.dtype.itemsize}"
    if fusion.changes_values:
        source, target = (str(number_code(f.dtype)) for f in (fusion.input, fusion.output))
    return Line(
        loop.length,
        loop.stride // fusion.input.dtype.itemsize,
        source,
        target,
        str(number_code(fusion.arithmetic_dtype)),
        fusion.divisor,
        fusion.scaling is not None,
        loop.scaling_stride != 0,
    )


@functools.cache
def _specialise(
    loops: tuple[_Loop, ...],
    line: Line,
    tile_steps: TileSteps,
    tile_origin: int,
    source_rank: int,
    source_bytes: int,
    scale_offset: int,
) -> Kernel:
    lengths, strides, moved_axes, scaling_strides = zip(*loops, strict=True)
    tile_bytes, tile_rows, tile_row_bytes, borders, itemsize = tile_steps
    rank = len(loops)
    planes, rows = math.prod(lengths[:-2]), lengths[-2]
    row_scaling_stride = scaling_strides[-2]
    line_literal, line_bytes = line.literal(), line.length * int(line.target[1:])
    # The next sample is fetched a little with each row, to hide its cache misses behind the work.
    ahead_bytes = 0
    if source_bytes <= _LARGEST_PREFETCHED_SAMPLE:
        ahead_bytes = -(-(source_bytes + _CACHE_LINE) // max(planes * rows, 1))

    def fused_pass(
        count: int,
        source_base: int,
        source_offsets: Int64s,
        target_base: int,
        target_offsets: Int64s,
        walks: Int32s,
        scaling: int,
        tile: int,
        blank_tile: int,
        tile_offsets: Int64s,
    ) -> None:
        steps = stack_words(rank)
        if tile_bytes:
            copy_bytes(tile, blank_tile, tile_bytes)
        for i in range(count):
            source = source_base + source_offsets[i]
            ahead = source_base + source_offsets[min(i + 1, count - 1)]
            target = target_base + target_offsets[i]
            if tile_bytes:
                for row in range(tile_rows):
                    at = source + row * tile_row_bytes
                    copy_bytes(tile + tile_offsets[row], at, tile_row_bytes)
                for pair in range(tile_rows, tile_rows + 2 * borders, 2):
                    copy_bytes(tile + tile_offsets[pair], tile + tile_offsets[pair + 1], itemsize)
                source = tile + tile_origin
            for k in range(rank):
                steps[k] = strides[k]
                if moved_axes[k] >= 0:
                    walk = 2 * (i * source_rank + moved_axes[k])
                    source += walks[walk] * strides[k]
                    steps[k] *= walks[walk + 1]
            row_step, backwards = steps[rank - 2], steps[rank - 1] < 0
            for plane in range(planes):
                at, shift, rest = source, scaling, plane
                for k in range(rank - 3, -1, -1):
                    index, rest = rest % lengths[k], rest // lengths[k]
                    at += index * steps[k]
                    shift += index * scaling_strides[k]
                for _ in range(rows):
                    for offset in range(0, ahead_bytes, _CACHE_LINE):
                        prefetch(ahead + offset)
                    write_line(line_literal, target, at, backwards, shift, shift + scale_offset)
                    ahead += ahead_bytes
                    target += line_bytes
                    at += row_step
                    shift += row_scaling_stride

    return Kernel(fused_pass)
