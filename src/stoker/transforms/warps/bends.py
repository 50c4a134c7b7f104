"""Elastic displacements: uniform noise on a grid of knots, smoothed along one axis after another.

`warp.cl` has the twin for devices.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.fields import Array
from stoker.native.compile import Kernel, helper, inline_helper
from stoker.native.hashing import draw
from stoker.native.memory import (
    Address,
    Float32s,
    Int64s,
    UInt64s,
    address_of,
    nth_record,
    pointer,
    record,
)
from stoker.native.records import Record, struct
from stoker.transforms.warps.resample import LANES, MAP_FLOATS, multiply_add

_F32, _U64 = np.float32, np.uint64
# One draw has the noise of a knot along all three axes.
_NOISE_BITS = 21


class Smoothing(NamedTuple):
    """Along one axis, element `n` is a sum of the knots from `firsts[n]` on, by `weights[n]`."""

    knots: int
    firsts: Array
    weights: Array


@functools.lru_cache(64)  # Images of varying sizes ask for each of their sides.
def gaussian(sigma: float, length: int) -> Smoothing:
    """A knot at each element, blurred over four sigmas each way. The edges reflect."""
    radius, places = int(8 * sigma + 1) // 2, np.arange(length)[:, None]
    offsets, period = np.arange(-radius, radius + 1), max(2 * length - 2, 1)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2) if radius else np.ones(1)
    reflected = length - 1 - abs((places + offsets) % period - (length - 1))
    taps = min(len(offsets), length)
    firsts = np.clip(places - radius, 0, length - taps)
    slots = (places * taps + reflected - firsts).ravel()
    weights = np.bincount(slots, np.tile(bell / bell.sum(), length), length * taps)
    return Smoothing(length, firsts.ravel(), weights.reshape(length, taps).astype(_F32))


def spline(knots: int, length: int) -> Smoothing:
    """A cubic B-spline, whose second knot and last knot but one lie on the edges."""
    firsts, past = np.divmod((np.arange(length) + 0.5) * (knots - 3) / length, 1)
    distances = abs(past[:, None] + 1 - np.arange(4))
    weights = ((2 - distances) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6
    return Smoothing(knots, firsts.astype(np.int64), weights.astype(_F32))


class Bend(NamedTuple):
    """A random displacement. Each member but `salt` has an entry for z, y and x."""

    # The most that a knot is displaced, in elements.
    reaches: Sequence[float]
    # Gives the `Smoothing` for an axis of the target, from its length.
    smoothers: Sequence[Callable[[int], Smoothing]]
    salt: int

    def smoothings(self, lengths: Sequence[int]) -> list[Smoothing]:
        return [smooth(length) for smooth, length in zip(self.smoothers, lengths, strict=True)]


_SMOOTHING = struct("knots", "taps", "firsts", "weights", "length")
# The last three say where arrays of float32 lie in the scratch memory, which starts with the noise.
BEND = struct(
    "rank",
    "salt",
    "reaches",
    "smoothings",  # Three _SMOOTHING records.
    "row_floats",  # Of the displacements of one row, as `resample_row` takes them.
    "wide",  # Such a row for each knot along z and y.
    "plane",  # Such a row for each knot along y.
    "row",
)


def bend_record(bend: Bend, rank: int, lengths: Sequence[int]) -> tuple[Record, int]:
    """The BEND for a target of three `lengths`, and the bytes of scratch memory that it needs."""
    smoothings, records = bend.smoothings(lengths), Record(_SMOOTHING, 3)
    for k, (knots, firsts, weights) in enumerate(smoothings):
        length, taps = weights.shape
        records.set(k, knots=knots, taps=taps, firsts=firsts, weights=weights, length=length)
    z, y, x = (smoothing.knots for smoothing in smoothings)
    row_floats = rank * math.ceil(lengths[2] / LANES) * LANES
    noise_floats = math.ceil(rank * z * y * (x + 1) / LANES) * LANES
    sizes = [noise_floats, z * y * row_floats, y * row_floats, row_floats]
    wide, plane, row, end = (4 * np.cumsum(sizes)).tolist()
    made = Record(BEND, rank=rank, salt=bend.salt, smoothings=records, row_floats=row_floats)
    made.set(reaches=np.array(bend.reaches, _F32), wide=wide, plane=plane, row=row)
    return made, end


@helper
def _noise(key: Any, knot: int) -> tuple[Any, Any, Any]:
    """Three uniform numbers between -1 and 1."""
    bits = draw(key, knot)
    return _signed(bits), _signed(bits >> _U64(_NOISE_BITS)), _signed(bits >> _U64(2 * _NOISE_BITS))


@helper
def _signed(bits: Any) -> Any:
    whole = _F32(np.int32(bits & _U64(2**_NOISE_BITS - 1)))
    return multiply_add(whole, 2.0 ** (1 - _NOISE_BITS), 2.0**-_NOISE_BITS - 1)


@Kernel
def draw_bend(bend_at: Address, key: int, drawn: Float32s, scratch: Address) -> None:
    """Fill `wide` for one sample. The map at the bend, in `drawn`, turns it to the source's axes.

    The noise lies with x first, so that smoothing along x also works on long rows.
    """
    bend = record(bend_at, BEND)
    along_x, reaches = nth_record(bend.smoothings, _SMOOTHING, 2), pointer(bend.reaches, np.float32)
    rank, own_key = bend.rank, draw(key, bend.salt)
    rows = (bend.plane - bend.wide) // (4 * bend.row_floats)
    for axis in range(rank):
        at = MAP_FLOATS + 4 * (axis + 3 - rank)
        by_z, by_y, by_x = (
            drawn[at] * reaches[0],
            drawn[at + 1] * reaches[1],
            drawn[at + 2] * reaches[2],
        )
        for x in range(along_x.knots):
            noise = pointer(scratch + 4 * (x * rank + axis) * rows, np.float32)
            for row in range(rows):
                u, v, w = _noise(own_key, x * rows + row)
                noise[row] = multiply_add(by_z, u, multiply_add(by_y, v, by_x * w))
    column_at, pitch = scratch + 4 * along_x.knots * rank * rows, bend.row_floats // rank
    column, wide = pointer(column_at, np.float32), pointer(scratch + bend.wide, np.float32)
    for x in range(pitch):
        _smooth(column_at, scratch, rank * rows, address_of(along_x), min(x, along_x.length - 1))
        for axis in range(rank):
            for row in range(rows):
                wide[(row * rank + axis) * pitch + x] = column[axis * rows + row]


@Kernel
def bend_row(bend_at: Address, z: int, y: int, scratch: Address) -> int:
    """The address of a row's displacements, after `draw_bend`. Each plane starts with row 0."""
    bend = record(bend_at, BEND)
    plane, row = scratch + bend.plane, scratch + bend.row
    if y == 0:
        _smooth(plane, scratch + bend.wide, (row - plane) // 4, bend.smoothings, z)
    _smooth(row, plane, bend.row_floats, address_of(nth_record(bend.smoothings, _SMOOTHING, 1)), y)
    return int(row)


@helper
def _smooth(target_at: int, knots_at: int, count: int, smoothing_at: int, index: int) -> None:
    """Element `index` of a smoothing whose knots are rows of `count` floats."""
    smoothing, target = record(smoothing_at, _SMOOTHING), pointer(target_at, np.float32)
    first, taps = pointer(smoothing.firsts, np.int64)[index], smoothing.taps
    weights = pointer(smoothing.weights + 4 * index * taps, np.float32)
    knots = knots_at + 4 * first * count
    for tap in range(0, taps, 4):  # Four at a time save loads and stores of `target`.
        a, by_a = _tap(knots, count, weights, taps, tap)
        b, by_b = _tap(knots, count, weights, taps, tap + 1)
        c, by_c = _tap(knots, count, weights, taps, tap + 2)
        d, by_d = _tap(knots, count, weights, taps, tap + 3)
        for i in range(count):
            total = multiply_add(by_a, a[i], target[i] if tap else _F32(0))
            total = multiply_add(by_c, c[i], multiply_add(by_b, b[i], total))
            target[i] = multiply_add(by_d, d[i], total)


@inline_helper
def _tap(knots: int, count: int, weights: Any, taps: int, tap: int) -> tuple[Any, Any]:
    """A knot's row and its weight. One after the last has no weight."""
    row = pointer(knots + 4 * min(tap, taps - 1) * count, np.float32)
    return row, weights[tap] if tap < taps else _F32(0)


@Kernel
def displacements_at(
    found: Float32s, bend_at: Address, count: int, keys: UInt64s, xy: Int64s
) -> None:
    """The displacements along x and y at one pixel of each of `count` images."""
    bend = record(bend_at, BEND)
    down, across = (
        nth_record(bend.smoothings, _SMOOTHING, 1),
        nth_record(bend.smoothings, _SMOOTHING, 2),
    )
    reaches = pointer(bend.reaches, np.float32)
    for i in range(count):
        key, x, y = draw(keys[i], bend.salt), xy[2 * i], xy[2 * i + 1]
        left, top = pointer(across.firsts, np.int64)[x], pointer(down.firsts, np.int64)[y]
        by_x = pointer(across.weights + 4 * x * across.taps, np.float32)
        by_y = pointer(down.weights + 4 * y * down.taps, np.float32)
        along_x = along_y = _F32(0)
        for column in range(across.taps):
            for row in range(down.taps):
                _, v, w = _noise(key, (left + column) * down.knots + top + row)
                along_x += by_x[column] * by_y[row] * w
                along_y += by_x[column] * by_y[row] * v
        found[2 * i], found[2 * i + 1] = along_x * reaches[2], along_y * reaches[1]
