"""A fused pass as nested loops and constant arrays, which the host and devices both follow."""

import math
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.numbers import is_float
from stoker.transforms.compiler.constants import Constants
from stoker.transforms.compiler.fusion import Fusion, Move


class Loop(NamedTuple):
    """The loop over one output axis, or over neighbouring axes that were merged."""

    length: int
    stride: int  # In the source, in elements.
    moved: bool = False
    # If padded, the offset of int32s that map a position to a source index, or to -1 for the fill.
    # It points at position 0; those in the padding before it are negative.
    places: int = 0
    scaled: int = 0  # Its stride in the shifts and scales, or 0 if they do not vary along it.
    filled: bool = False  # Whether the fill varies along it.

    @property
    def is_plain(self) -> bool:
        return self == Loop(self.length, self.stride)


class FusedLoops(NamedTuple):
    """A `Fusion` as nested loops, outermost first.

    Here a move's `axis` is the number of its loop. The last four members are offsets in the
    `Constants`, or 0.
    """

    loops: tuple[Loop, ...]
    source_axes: tuple[int, ...]  # By loop.
    moves: tuple[Move, ...]
    shifts: int
    scales: int
    fills: int
    limits: int  # The lowest and highest value, where floats become integers.


def build_loops(fusion: Fusion, constants: Constants) -> FusedLoops:
    """At least one loop, with plain neighbours merged so that rows are long."""
    loops: list[Loop] = []
    source_axes: list[int] = []
    for axis, length in zip(fusion.axes, fusion.output.shape, strict=True):
        loop = _loop(fusion, axis, length, constants)
        joins = bool(loops) and loops[-1].is_plain and loops[-1].stride == loop.stride * length
        if loop.is_plain and length == 1:
            continue
        if loop.is_plain and joins:
            loops[-1] = Loop(loops[-1].length * length, loop.stride)
        else:
            loops.append(loop)
            source_axes.append(axis)
    moves = tuple(move._replace(axis=source_axes.index(move.axis)) for move in fusion.moves)
    shifts = scales = fills = limits = 0
    if scaling := fusion.scaling:
        tables = (x.transpose(fusion.axes) for x in (scaling.shift, scaling.scale))
        shifts, scales = (constants.add(x.astype(fusion.arithmetic_dtype)) for x in tables)
    if fusion.padding and fusion.padding.mode == "constant":
        dtype = fusion.arithmetic_dtype if fusion.changes_values else fusion.input.dtype
        fills = constants.add(fusion.padding.fill.astype(dtype))
    if fusion.changes_values and not is_float(fusion.output.dtype):
        limits = constants.add(_limits(fusion.output.dtype, fusion.arithmetic_dtype))
    offsets = (shifts, scales, fills, limits)
    return FusedLoops(tuple(loops or [Loop(1, 1)]), tuple(source_axes), moves, *offsets)


def padded_places(fusion: Fusion, axis: int) -> Array:
    """The source index that each element of a padded source axis shows, or -1 for the fill."""
    assert fusion.padding
    width, mode = fusion.padding.widths[axis], fusion.padding.mode
    counted = np.arange(1, fusion.input.shape[axis] + 1, dtype=np.int32)
    places: Array = np.pad(counted, width, mode) - 1  # type: ignore[call-overload]
    return places


def _loop(fusion: Fusion, axis: int, length: int, constants: Constants) -> Loop:
    padding, places = fusion.padding, 0
    if padding and padding.widths[axis]:
        places = constants.add(padded_places(fusion, axis)) + 4 * padding.widths[axis]
    return Loop(
        length,
        math.prod(fusion.input.shape[axis + 1 :]),
        moved=any(move.axis == axis for move in fusion.moves),
        places=places,
        scaled=_stride_in_scaling(fusion, axis),
        filled=padding is not None and padding.fill_axis == axis,
    )


def _stride_in_scaling(fusion: Fusion, axis: int) -> int:
    """The shifts and scales lie in the order of the output's axes."""
    if not fusion.scaling or axis not in fusion.scaled_axes:
        return 0
    return math.prod(
        fusion.scaling.shift.shape[k] for k in fusion.axes[fusion.axes.index(axis) + 1 :]
    )


def _limits(integers: np.dtype[Any], floats: np.dtype[Any]) -> Array:
    if integers.kind == "b":
        return np.array([0, 1], floats)
    bounds = np.iinfo(integers)
    # As a float, the largest 64-bit integer rounds up, and so out of range.
    return np.array([bounds.min, min(bounds.max, math.nextafter(bounds.max + 1, 0))], floats)
