"""What lies beyond a scene, by direction alone: the sky and the far ground.

It is a grid of nodes on each face of a cube. A node holds the weight of the pixels that it has
seen, their weighted sums, and those of their squares. Pixels are grey, or YUV.
"""

import math
from typing import Any

import numpy as np

from stoker.fields import Array
from stoker.native.compile import helper, jit

NODES = 65  # Along a face's side, so they lie at most 1.8 degrees apart.

_MEMORY = 6.0  # In photographs. A node thus forgets what the scene has taken over.
# A node also learns a little from those around it: how far in nodes, and how much.
_NEIGHBOURHOODS = ((1.0, 0.3), (4.0, 0.01), (16.0, 1e-4))
_EVERYWHERE = 1e-7
_DOUBT = 0.3  # The weight of a node's first guess at its deviation.
_FIRST_DEVIATION = (0.1, 0.04, 0.04)
_LEAST_DEVIATION = (0.03, 0.015, 0.015)


def layout(channels: int) -> tuple[int, ...]:
    return 6, NODES, NODES, 1 + 2 * channels


def blank(channels: int) -> Array:
    return np.zeros(layout(channels), np.float32)


def learn(sums: Array, directions: Array, pixels: Array, weights: Array) -> None:
    """Take in one photograph, which gives each node a weight of at most 1."""
    added, cover = np.zeros(sums.shape), np.zeros(sums.shape[:-1])
    flat = pixels.reshape(weights.size, -1).astype(float)
    _spread(directions.reshape(-1, 3), flat, weights.reshape(-1), added, cover)
    sums *= 1 - cover.clip(max=1)[..., None] / _MEMORY
    sums += added / cover.clip(min=1)[..., None]


def expect(sums: Array, directions: Array) -> tuple[Array, Array, Array]:
    """For each direction: the mean pixel, its deviation, and from 0 to 1 how well it is known."""
    channels = sums.shape[-1] // 2
    planes = np.moveaxis(sums, -1, 0).astype(float)
    guess = np.array([1] + [0.5] * channels + [0.25] * channels)
    overall = planes.sum(axis=(1, 2, 3)) + _EVERYWHERE * guess
    total = planes + (_EVERYWHERE * overall / overall[0])[:, None, None, None]
    for reach, share in _NEIGHBOURHOODS:
        blur = np.exp(-0.5 * (np.subtract.outer(*[np.arange(NODES)] * 2) / reach) ** 2)
        blur /= blur.sum(axis=1, keepdims=True)
        total += share * (blur @ planes @ blur.T)
    weight, first, second = np.split(np.moveaxis(total, 0, -1), [1, 1 + channels], axis=-1)
    mean = first / weight
    scatter = (second - first * mean).clip(min=0) + _DOUBT * np.square(_FIRST_DEVIATION[:channels])
    deviation = np.sqrt(scatter / (weight + _DOUBT)).clip(min=_LEAST_DEVIATION[:channels])
    nodes = np.concatenate([mean, deviation, weight / (weight + _DOUBT)], axis=-1)
    found = np.zeros((*directions.shape[:-1], nodes.shape[-1]))
    _gather(directions.reshape(-1, 3), np.ascontiguousarray(nodes), found.reshape(-1, len(guess)))
    return found[..., :channels], found[..., channels:-1], found[..., -1]


@helper
def _place(directions: Any, ray: int) -> tuple[int, float, float]:
    """The face that a ray points at, and where among its nodes."""
    axis = 0
    for other in range(1, 3):
        if abs(directions[ray, other]) > abs(directions[ray, axis]):
            axis = other
    scale = (1 - 1e-12) / abs(directions[ray, axis])
    row = (1 + scale * directions[ray, (axis + 1) % 3]) * (NODES - 1) / 2
    column = (1 + scale * directions[ray, (axis + 2) % 3]) * (NODES - 1) / 2
    return 2 * axis + (directions[ray, axis] < 0), row, column


@helper
def _corner(row: float, column: float, corner: int) -> tuple[int, int, float]:
    """One of the four nodes around a place, and its share."""
    i, j = math.floor(row) + corner // 2, math.floor(column) + corner % 2
    return i, j, (1 - abs(row - i)) * (1 - abs(column - j))


@jit
def _spread(directions: Array, pixels: Array, weights: Array, sums: Array, cover: Array) -> None:
    channels = pixels.shape[1]
    for ray in range(len(directions)):
        face, row, column = _place(directions, ray)
        for corner in range(4):
            i, j, share = _corner(row, column, corner)
            weight = share * weights[ray]
            cover[face, i, j] += share
            sums[face, i, j, 0] += weight
            for at in range(channels):
                sums[face, i, j, 1 + at] += weight * pixels[ray, at]
                sums[face, i, j, 1 + channels + at] += weight * pixels[ray, at] * pixels[ray, at]


@jit
def _gather(directions: Array, nodes: Array, found: Array) -> None:
    for ray in range(len(directions)):
        face, row, column = _place(directions, ray)
        for corner in range(4):
            i, j, share = _corner(row, column, corner)
            for at in range(found.shape[1]):
                found[ray, at] += share * nodes[face, i, j, at]
