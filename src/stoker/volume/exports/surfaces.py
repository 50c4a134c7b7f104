"""The surface around a set of cubes, by marching cubes on one tile of a fine grid at a time."""

import itertools
from collections.abc import Iterator

import numpy as np

from stoker.errors import import_extra
from stoker.fields import Array

_TILE = 64  # In voxels. Neighbouring tiles share a layer.
_MARGIN = 3  # What smoothing, dilating and eroding take off each side of a tile.


def surface(corners: Array, sizes: Array, values: Array, level: float) -> tuple[Array, Array]:
    """Vertices and faces around where the cubes' smoothed values exceed `level`.

    All is in voxels, and voxel 0 reaches from 0 to 1. Faces turn anticlockwise, seen from outside.
    """
    measure = import_extra("skimage.measure", "meshes")
    all_vertices, all_faces, count = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    for tile, members in _tiles(corners, sizes):
        field = _field(corners[members] - tile, sizes[members], values[members])
        if field.min() < level < field.max():
            vertices, faces, _, _ = measure.marching_cubes(
                field, level, gradient_direction="ascent"
            )
            all_vertices.append(vertices + tile + 0.5)
            all_faces.append(faces + count)
            count += len(vertices)
    vertices, places = np.unique(np.vstack(all_vertices), axis=0, return_inverse=True)
    faces = places.reshape(-1)[np.vstack(all_faces)]
    return vertices, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _tiles(corners: Array, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """Each tile's first voxel, and the cubes that reach into it or its margin."""
    first, last = (
        (corners - 1 - _MARGIN) // _TILE,
        (corners + sizes[:, None] - 1 + _MARGIN) // _TILE,
    )
    rows = []
    for step in itertools.product(range(int((last - first).max(initial=0)) + 1), repeat=3):
        members = np.flatnonzero((first + step <= last).all(axis=1))
        rows.append(np.column_stack([first[members] + step, members]))
    pairs = np.vstack(rows)
    pairs = pairs[np.lexsort(pairs[:, :3].T)]
    for group in np.split(pairs, 1 + np.flatnonzero(np.diff(pairs[:, :3], axis=0).any(axis=1))):
        if len(group):
            yield _TILE * group[0, :3], group[:, 3]


def _field(corners: Array, sizes: Array, values: Array) -> Array:
    field = np.zeros([_TILE + 1 + 2 * _MARGIN] * 3, np.float32)
    for size in np.unique(sizes):
        cubes = sizes == size
        voxels = corners[cubes, None] + _MARGIN + np.indices([size] * 3).reshape(3, -1).T
        inside = ((voxels >= 0) & (voxels < len(field))).all(axis=-1)
        field[tuple(voxels[inside].T)] = np.broadcast_to(values[cubes, None], inside.shape)[inside]
    # Dilating and then eroding fills the pits where a surface has little texture.
    for blend in _smooth, _greatest, _least:
        for _ in range(3):
            field = np.moveaxis(blend(field[:-2], field[1:-1], field[2:]), 0, -1)
    return np.ascontiguousarray(field)


def _smooth(before: Array, here: Array, after: Array) -> Array:
    return np.asarray((before + 2 * here + after) / 4)


def _greatest(before: Array, here: Array, after: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(before, here), after))


def _least(before: Array, here: Array, after: Array) -> Array:
    return np.asarray(np.minimum(np.minimum(before, here), after))
