"""The exact paths of a packet of rays through a block's leaves, on the host.

Each axis is mirrored if need be, so that the rays run upwards along all three. Cells in the order
of their mirrored places are then front to back for every ray, and each cell is visited once, with
the distances at which each ray enters and leaves it. `walk.cl` does the same for single rays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stoker.native.compile import inline_helper
from stoker.native.memory import address_of, pointer
from stoker.native.simd import vectors
from stoker.native.simd.vectors import Vector, any_below, maximum, minimum, where_below
from stoker.volume.kernels import packets
from stoker.volume.kernels.parameters import AXES, EYE, LISTED, RAYS, SHAPE, STRIDES, TABLE
from stoker.volume.model.octrees import count_bits

# A smaller component of a direction is rounding noise, and counts as this much upwards. As a
# power of two, it keeps `_distance` exact for rays that run along a face.
LEAST_SLOPE = 2.0**-46

# What the rays have gathered so far. The first vector is their visibility.
State: TypeAlias = tuple[Vector, ...]
# The next state, from the state, the kernel's data, a cell, and where the rays enter and leave it.
Visit: TypeAlias = Callable[[Any, Any, int, Vector, Vector], Any]


class _Axis(NamedTuple):
    """A packet's rays and the grid of trees along one axis, mirrored so that the rays run up."""

    eye: Vector
    slope: Vector
    slowness: Vector  # How far a ray goes to advance by one tree.
    lead: Vector  # How far it would have gone since the plane 0.
    trees: int
    offset: int  # In bytes, of the first tree, and from each to the next.
    step: int
    bit: int  # This axis's bit in a child's number.


@inline_helper
def walk(
    params: Any, trees: Any, packet: int, visit: Visit, data: Any, state: State, hidden: float
) -> State:
    """Visit the leaves that the rays meet. A ray ends once its visibility is below `hidden`."""
    columns, rows = packets.pixel_centres(params, packet)
    outer, middle, inner = int(params[AXES]), int(params[AXES + 1]), int(params[AXES + 2])
    eye_x, dx = _rays(params, packet, outer, columns, rows)
    eye_y, dy = _rays(params, packet, middle, columns, rows)
    eye_z, dz = _rays(params, packet, inner, columns, rows)
    scale = 1 / vectors.sqrt(dx * dx + dy * dy + dz * dz)
    dx, dy, dz = dx * scale, dy * scale, dz * scale
    octants = _bit_if_down(dx, outer) + _bit_if_down(dy, middle) + _bit_if_down(dz, inner)
    # Nearly always, all the rays point into the same octant.
    while any_below(octants, 8):
        mirror = int(vectors.least(octants))
        x = _axis(params, outer, eye_x, dx, mirror)
        y = _axis(params, middle, eye_y, dy, mirror)
        z = _axis(params, inner, eye_z, dz, mirror)
        near, far = vectors.splat(0.0), where_below(mirror, octants, 0.0, np.inf)
        octants = where_below(mirror, octants, octants, 8.0)
        near, far = _clip(x, 0, x.trees, near, far)
        near, far = _clip(y, 0, y.trees, near, far)
        near, far = _clip(z, 0, z.trees, near, far)
        state = _walk_grid(trees, (x, y, z), mirror, near, far, visit, data, state, hidden)
    return state


@inline_helper
def _rays(
    params: Any, packet: int, index: int, columns: Vector, rows: Vector
) -> tuple[Vector, Vector]:
    """Along one axis, where the rays start and their directions."""
    if params[LISTED]:
        starts = packets.read(params, packet, params, TABLE + index, 6)
        return starts, packets.read(params, packet, params, TABLE + 3 + index, 6)
    at = RAYS + 3 * index
    directions = params[at] * columns + params[at + 1] * rows + params[at + 2]
    return vectors.splat(params[EYE + index]), directions


@inline_helper
def _bit_if_down(direction: Vector, index: int) -> Vector:
    return where_below(direction, -LEAST_SLOPE, 1 << index, 0.0)


@inline_helper
def _axis(params: Any, index: int, eye: Vector, direction: Vector, mirror: int) -> _Axis:
    trees, step = int(params[SHAPE + index]), int(params[STRIDES + index])
    slope = maximum(maximum(direction, 0 - direction), LEAST_SLOPE)
    slowness, offset = 1 / slope, 0
    if mirror >> index & 1:
        eye, offset, step = trees - eye, (trees - 1) * step, -step
    return _Axis(eye, slope, slowness, eye * slowness, trees, offset, step, 1 << index)


@inline_helper
def _distance(axis: _Axis, plane: float) -> Vector:
    return plane * axis.slowness - axis.lead


@inline_helper
def _clip(axis: _Axis, low: float, high: float, near: Vector, far: Vector) -> tuple[Vector, Vector]:
    return maximum(_distance(axis, low), near), minimum(_distance(axis, high), far)


@inline_helper
def _first_place(axis: _Axis, near: Vector, far: Vector) -> int:
    """The lowest tree that any ray is in, or the number of trees if no ray has any length."""
    entries = minimum(maximum(axis.eye + near * axis.slope, 0.0), axis.trees - 1)
    return int(vectors.least(where_below(near, far, entries, axis.trees)))


@inline_helper
def _unless_hidden(far: Vector, state: State, hidden: float) -> Vector:
    return where_below(state[0], hidden, 0.0, far)


# fmt: off
@inline_helper
def _walk_grid(
    trees: Any, axes: tuple[_Axis, _Axis, _Axis], mirror: int, near: Vector, far: Vector,
    visit: Visit, data: Any, state: State, hidden: float,
) -> State:
    x, y, z = axes
    far = _unless_hidden(far, state, hidden)
    for i in range(_first_place(x, near, far), x.trees):
        near_x, far_x = _clip(x, i, i + 1, near, far)
        for j in range(_first_place(y, near_x, far_x), y.trees):
            near_y, far_y = _clip(y, j, j + 1, near_x, far_x)
            column = address_of(trees) + x.offset + i * x.step + y.offset + j * y.step + z.offset
            for k in range(_first_place(z, near_y, far_y), z.trees):
                tree = column + k * z.step
                start, end = _clip(z, k, k + 1, near_y, far_y)
                if pointer(tree, np.uint8)[0]:
                    corner = 8 * i, 8 * j, 8 * k
                    state = _walk_tree(
                        tree, corner, axes, mirror, start, end, visit, data, state, hidden
                    )
                    far_y = _unless_hidden(far_y, state, hidden)
                else:
                    state = visit(state, data, _first_cell(tree), start, maximum(start, end))
                if not any_below(maximum(end, near_y), far_y):
                    break
            far_x = _unless_hidden(far_x, state, hidden)
            if not any_below(maximum(_distance(y, j + 1), near_x), far_x):
                break
        far = _unless_hidden(far, state, hidden)
        if not any_below(maximum(_distance(x, i + 1), near), far):
            break
    return state


@inline_helper
def _walk_tree(
    tree: int, corner: tuple[int, int, int], axes: tuple[_Axis, _Axis, _Axis], mirror: int,
    near: Vector, far: Vector, visit: Visit, data: Any, state: State, hidden: float,
) -> State:
    """Visit the leaves of a split tree. Places and sizes count eighths of its side."""
    x, y, z = axes
    i, j, k = corner
    # The children of `node` have `size`. Each byte of `pending` has a bit for each child of one
    # node, on the way down from the root, that is still to be visited.
    node, size = 0, 4
    pending = _children_met(axes, (i, j, k), size, near, far)
    while pending:
        while not pending & 255:
            pending, node, size = pending >> 8, (node - 1) >> 3, 2 * size
            i, j, k = i & -2 * size, j & -2 * size, k & -2 * size
        place = count_bits(~pending & (pending - 1))
        pending &= pending - 1
        up_x, up_y, up_z = place >> 2, place >> 1 & 1, place & 1
        child = (up_x * x.bit | up_y * y.bit | up_z * z.bit) ^ mirror
        a, b, c = i + up_x * size, j + up_y * size, k + up_z * size
        start, end = _clip(x, a / 8, (a + size) / 8, near, far)
        start, end = _clip(y, b / 8, (b + size) / 8, start, end)
        start, end = _clip(z, c / 8, (c + size) / 8, start, end)
        if size > 1 and pointer(tree, np.uint8)[1 + node] >> child & 1:
            node, size, i, j, k = 8 * node + 1 + child, size >> 1, a, b, c
            end = _unless_hidden(end, state, hidden)
            pending = pending << 8 | _children_met(axes, (i, j, k), size, start, end)
        else:
            cell = _first_cell(tree) + 1 + 8 * _splits_before(tree, node) + child
            state = visit(state, data, cell, start, maximum(start, end))
    return state
# fmt: on


@inline_helper
def _children_met(
    axes: tuple[_Axis, _Axis, _Axis],
    corner: tuple[int, int, int],
    size: int,
    near: Vector,
    far: Vector,
) -> int:
    """A bit for each child of a node that any ray passes through."""
    middle_x = _distance(axes[0], (corner[0] + size) / 8)
    middle_y = _distance(axes[1], (corner[1] + size) / 8)
    middle_z = _distance(axes[2], (corner[2] + size) / 8)
    lower = _quarters_met(middle_y, middle_z, near, minimum(middle_x, far))
    return lower | _quarters_met(middle_y, middle_z, maximum(middle_x, near), far) << 4


@inline_helper
def _quarters_met(middle_y: Vector, middle_z: Vector, near: Vector, far: Vector) -> int:
    lower = _halves_met(middle_z, near, minimum(middle_y, far))
    return lower | _halves_met(middle_z, maximum(middle_y, near), far) << 2


@inline_helper
def _halves_met(middle: Vector, near: Vector, far: Vector) -> int:
    lower = int(any_below(near, minimum(middle, far)))
    return lower | int(any_below(maximum(middle, near), far)) << 1


@inline_helper
def _first_cell(tree: int) -> int:
    return int(np.int64(pointer(tree + 10, np.int32)[0]))


@inline_helper
def _splits_before(tree: int, node: int) -> int:
    """How many of the nodes numbered below a split `node` are split."""
    splits: int = 0
    upper = np.int64(pointer(tree, np.uint8)[1])
    if node > 8:
        lower = pointer(tree + 2, np.int64)[0]
        splits = 1 + count_bits(upper) + count_bits(lower & (1 << node - 9) - 1)
    elif node:
        splits = 1 + count_bits(upper & (1 << node - 1) - 1)
    return splits
