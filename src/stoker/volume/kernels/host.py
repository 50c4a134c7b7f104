"""The kernels on the host. `device.cl` has the same kernels under the same names.

A kernel works on the packets of a block's pixels, or on its cells, from `first` up to `last`.
Images hold a few float64 for each pixel. A cell's sums are integers, so they do not depend on
the order of the rays.
"""

import math
from typing import Any

from stoker.native.compile import Kernel, inline_helper
from stoker.native.memory import Bytes, Float32s, Float64s, Int64s, call
from stoker.native.simd import vectors
from stoker.native.simd.vectors import Vector, any_below, splat, where_below
from stoker.volume.kernels import packets
from stoker.volume.kernels.optics import (
    HIDDEN,
    THIN,
    UNSEEN,
    UInt16s,
    accumulate,
    atomic_add,
    attenuation,
    decay,
    revised_alpha,
    rounded,
)
from stoker.volume.kernels.parameters import MAX_RATIO, SIDE, STEPS, UNIT
from stoker.volume.kernels.walk import State, walk
from stoker.volume.model import mixtures


@Kernel
def take_runs(taken: Int64s, count: int, length: int, kernel: int, arguments: Int64s) -> None:
    """Call `kernel` on runs of `length` items, until all `count` are done.

    Several threads do this at once. They share `taken`, the number of items handed out so far.
    """
    a, first = arguments, atomic_add(taken, 0, length)
    while first < count:
        call(kernel, (first, min(first + length, count), a[0], a[1], a[2], a[3], a[4], a[5]))
        first = atomic_add(taken, 0, length)


@inline_helper
def _scalar_decay(depth: float) -> float:
    return math.exp(-depth)


@inline_helper
def _stopping_moments(depth: Vector, through: Vector) -> tuple[Vector, Vector]:
    """The integrals of s and s² against the density of stopping at s, over s from 0 to 1."""
    one = depth * (1 / 2 - depth * (1 / 3 - depth * (1 / 8 - depth * (1 / 30 - depth * (1 / 144)))))
    two = depth * (
        1 / 3 - depth * (1 / 4 - depth * (1 / 10 - depth * (1 / 36 - depth * (1 / 168))))
    )
    if any_below(THIN, depth):
        one = where_below(THIN, depth, (1 - through) / depth - through, one)
        two = where_below(THIN, depth, 2 * one / depth - through, two)
    return one, two


# fmt: off
@Kernel
def clear(first: int, last: int, sums: Int64s) -> None:
    for at in range(2 * first, 2 * last):
        sums[at] = 0


@inline_helper
def _observe_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    grey, unit, sums = data
    length = rounded((far - near) * unit)
    accumulate(sums, 2 * cell, length)
    accumulate(sums, 2 * cell + 1, length * grey)
    return state


@Kernel
def observe(
    first: int, last: int, params: Float64s, trees: Bytes, photo: Float32s, sums: Int64s
) -> None:
    """Sum each cell's ray lengths, and those times the pixels. Negative pixels are masked."""
    for packet in range(first, last):
        grey = packets.read(params, packet, photo, 0, 1)
        vis = where_below(grey, 0.0, -1.0, 1.0)
        walk(params, trees, packet, _observe_cell, (grey, params[UNIT], sums), (vis,), 0.0)


@Kernel
def compare(
    first: int, last: int, sums: Int64s, records: UInt16s, seen: Float32s, fits: Float32s
) -> None:
    """Note what each cell has seen, and how well its appearance explains that."""
    for cell in range(first, last):
        seen[2 * cell], fits[cell] = sums[2 * cell], UNSEEN
        if sums[2 * cell]:
            seen[2 * cell + 1] = grey = sums[2 * cell + 1] / sums[2 * cell]
            fits[cell] = mixtures.density(records, cell, grey, _scalar_decay)


@inline_helper
def _pre_vis_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, pre), (side, alpha, fits) = state, data
    if fits[cell] < 0:
        return state
    opacity, through = attenuation(alpha[cell] * side * (far - near))
    return vis * through, pre + vis * opacity * fits[cell]


@Kernel
def pre_vis(
    first: int, last: int,
    params: Float64s, trees: Bytes, alpha: Float32s, fits: Float32s, image: Float64s,
) -> None:
    data = params[SIDE], alpha, fits
    for packet in range(first, last):
        vis, pre = walk(params, trees, packet, _pre_vis_cell, data, (splat(1), splat(0)), 0.0)
        packets.write(params, packet, image, (pre, vis))


@inline_helper
def _bayes_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, pre), (side, unit, alpha, fits, sums, per_norm) = state, data
    if fits[cell] < 0:
        return state
    length, density = rounded((far - near) * unit), fits[cell]
    ratio = vectors.minimum((pre + vis * density) * per_norm, MAX_RATIO)
    accumulate(sums, 2 * cell, length * vis)
    accumulate(sums, 2 * cell + 1, length * ratio)
    opacity, through = attenuation(alpha[cell] * side * (far - near))
    return vis * through, pre + vis * opacity * density


@Kernel
def bayes(
    first: int, last: int,
    params: Float64s, trees: Bytes, alpha: Float32s, fits: Float32s, start: Float64s, sums: Int64s,
) -> None:
    """Sum each cell's visibility, and how much likelier the pixel is if the cell is solid.

    `start` has the pre and vis in front of the block, and the norm, which is 0 to skip a pixel.
    """
    for packet in range(first, last):
        pre = packets.read(params, packet, start, 0, 3)
        norm = packets.read(params, packet, start, 2, 3)
        vis = where_below(0.0, norm, packets.read(params, packet, start, 1, 3), -1.0)
        data = params[SIDE], params[UNIT], alpha, fits, sums, where_below(0.0, norm, 1 / norm, 0.0)
        walk(params, trees, packet, _bayes_cell, data, (vis, pre), 0.0)


@Kernel
def revise(
    first: int, last: int,
    params: Float64s, sums: Int64s, seen: Float32s, alpha: Float32s, records: UInt16s,
    counts: UInt16s,
) -> None:
    """Give each cell that was seen its new density and appearance."""
    for cell in range(first, last):
        length = float(seen[2 * cell])
        if length > 0 and alpha[cell] > 0:
            alpha[cell] = revised_alpha(params, alpha[cell], sums[2 * cell + 1] / length)
            if sums[2 * cell] > 0:
                grey, weight = float(seen[2 * cell + 1]), sums[2 * cell] / length
                mixtures.learn(records, counts, cell, grey, weight, int(params[STEPS]))


@inline_helper
def _render_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, grey), (side, alpha, records) = state, data
    opacity, through = attenuation(alpha[cell] * side * (far - near))
    return vis * through, grey + vis * opacity * mixtures.mean(records, cell)


@Kernel
def render(
    first: int, last: int,
    params: Float64s, trees: Bytes, alpha: Float32s, records: UInt16s, image: Float64s,
) -> None:
    data = params[SIDE], alpha, records
    for packet in range(first, last):
        vis, grey = walk(params, trees, packet, _render_cell, data, (splat(1), splat(0)), HIDDEN)
        packets.write(params, packet, image, (grey, vis))


@inline_helper
def _explain_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, density), (side, alpha, records, grey) = state, data
    opacity, through = attenuation(alpha[cell] * side * (far - near))
    return vis * through, density + vis * opacity * mixtures.density(records, cell, grey, decay)


@Kernel
def explain(
    first: int, last: int,
    params: Float64s, trees: Bytes, alpha: Float32s, records: UInt16s, photo: Float32s,
    image: Float64s,
) -> None:
    """The density of each pixel's own value."""
    for packet in range(first, last):
        data = params[SIDE], alpha, records, packets.read(params, packet, photo, 0, 1)
        state = walk(params, trees, packet, _explain_cell, data, (splat(1), splat(0)), HIDDEN)
        packets.write(params, packet, image, (state[1], state[0]))


@inline_helper
def _depth_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, mean, square, leaving), (side, alpha) = state, data
    entry, span = side * near, side * (far - near)
    opacity, through = attenuation(alpha[cell] * span)
    one, two = _stopping_moments(alpha[cell] * span, through)
    return (
        vis * through,
        mean + vis * (entry * opacity + span * one),
        square + vis * (entry * entry * opacity + span * (2 * entry * one + span * two)),
        where_below(near, far, side * far, leaving),
    )


@Kernel
def depth(
    first: int, last: int, params: Float64s, trees: Bytes, alpha: Float32s, image: Float64s
) -> None:
    """The first two moments of where the ray stops, its visibility, and where it leaves."""
    data, start = (params[SIDE], alpha), (splat(1), splat(0), splat(0), splat(0))
    for packet in range(first, last):
        vis, mean, square, leaving = walk(params, trees, packet, _depth_cell, data, start, 0.0)
        packets.write(params, packet, image, (mean, vis, square, leaving))
# fmt: on
