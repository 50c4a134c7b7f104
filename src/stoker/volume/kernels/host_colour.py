"""The kernels that take the place of `host.py`'s in a scene in colour.

Pixels are YUV, and are masked where Y is negative. A packet's channels stay in registers as a
tuple, which Numba cannot build in a loop, so these cannot share their text as `device.cl`'s do.
"""

from typing import Any

from stoker.native.compile import Kernel, inline_helper
from stoker.native.memory import Bytes, Float32s, Float64s, Int64s
from stoker.native.simd.vectors import Vector, splat, where_below
from stoker.volume.kernels import packets
from stoker.volume.kernels.optics import (
    HIDDEN,
    UNSEEN,
    UInt16s,
    accumulate,
    attenuation,
    revised_alpha,
    rounded,
)
from stoker.volume.kernels.parameters import SIDE, STEPS, UNIT
from stoker.volume.kernels.walk import State, walk
from stoker.volume.model import colours
from stoker.volume.model.mixtures import FULL


@inline_helper
def _pixels(params: Any, packet: int, photo: Any) -> tuple[Vector, Vector, Vector]:
    return (
        packets.read(params, packet, photo, 0, 3),
        packets.read(params, packet, photo, 1, 3),
        packets.read(params, packet, photo, 2, 3),
    )


# fmt: off
@inline_helper
def _observe_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (y, u, v), unit, sums = data
    length = rounded((far - near) * unit)
    accumulate(sums, 4 * cell, length)
    accumulate(sums, 4 * cell + 1, length * y)
    accumulate(sums, 4 * cell + 2, length * u)
    accumulate(sums, 4 * cell + 3, length * v)
    return state


@Kernel
def observe(
    first: int, last: int, params: Float64s, trees: Bytes, photo: Float32s, sums: Int64s
) -> None:
    for packet in range(first, last):
        pixels = _pixels(params, packet, photo)
        vis = where_below(pixels[0], 0.0, -1.0, 1.0)
        walk(params, trees, packet, _observe_cell, (pixels, params[UNIT], sums), (vis,), 0.0)


@Kernel
def compare(
    first: int, last: int, sums: Int64s, records: UInt16s, seen: Float32s, fits: Float32s
) -> None:
    for cell in range(first, last):
        at = 4 * cell
        seen[at], fits[cell] = sums[at], UNSEEN
        if sums[at]:
            y, u, v = sums[at + 1] / sums[at], sums[at + 2] / sums[at], sums[at + 3] / sums[at]
            seen[at + 1], seen[at + 2], seen[at + 3] = y, u, v
            fits[cell] = colours.density(records, cell, y, u, v)


@Kernel
def revise(
    first: int, last: int,
    params: Float64s, sums: Int64s, seen: Float32s, alpha: Float32s, records: UInt16s,
    counts: UInt16s,
) -> None:
    for cell in range(first, last):
        at = 4 * cell
        length = float(seen[at])
        if length > 0 and alpha[cell] > 0:
            alpha[cell] = revised_alpha(params, alpha[cell], sums[2 * cell + 1] / length)
            if sums[2 * cell] > 0:
                colour = float(seen[at + 1]), float(seen[at + 2]), float(seen[at + 3])
                weight = sums[2 * cell] / length
                colours.learn(records, counts, cell, colour, weight, int(params[STEPS]))


@inline_helper
def _render_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, y, u, v), (side, alpha, records) = state, data
    opacity, through = attenuation(alpha[cell] * side * (far - near))
    share, at = vis * opacity * (1 / FULL), 8 * cell
    return (
        vis * through,
        y + share * records[at], u + share * records[at + 1], v + share * records[at + 2],
    )


@Kernel
def render(
    first: int, last: int,
    params: Float64s, trees: Bytes, alpha: Float32s, records: UInt16s, image: Float64s,
) -> None:
    data, start = (params[SIDE], alpha, records), (splat(1), splat(0), splat(0), splat(0))
    for packet in range(first, last):
        vis, y, u, v = walk(params, trees, packet, _render_cell, data, start, HIDDEN)
        packets.write(params, packet, image, (y, vis, u, v))


@inline_helper
def _explain_cell(state: State, data: Any, cell: int, near: Vector, far: Vector) -> State:
    (vis, density), (side, alpha, records, (y, u, v)) = state, data
    opacity, through = attenuation(alpha[cell] * side * (far - near))
    return vis * through, density + vis * opacity * colours.density(records, cell, y, u, v)


@Kernel
def explain(
    first: int, last: int,
    params: Float64s, trees: Bytes, alpha: Float32s, records: UInt16s, photo: Float32s,
    image: Float64s,
) -> None:
    for packet in range(first, last):
        data = params[SIDE], alpha, records, _pixels(params, packet, photo)
        state = walk(params, trees, packet, _explain_cell, data, (splat(1), splat(0)), HIDDEN)
        packets.write(params, packet, image, (state[1], state[0]))
# fmt: on
