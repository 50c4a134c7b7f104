"""Which vertices of a mesh can be seen from a point, by a depth buffer. Lengths are in voxels."""

import numpy as np

from stoker.fields import Array

_PIXEL = 1.5  # At the median distance. Vertices lie closer together, so they leave no gaps.
_MOST_PIXELS = 4096  # Along each side.
_GRAZING = 0.2  # The cosine below which a surface faces away.


def in_sight(vertices: Array, normals: Array, eye: Array) -> Array:
    rays = vertices - eye
    distances = np.sqrt(np.einsum("ij,ij->i", rays, rays)).clip(min=1e-9)
    # The poles of the buffer lie across the way to the mesh.
    forward, right, up = np.linalg.qr(np.c_[rays.mean(axis=0), np.eye(3)])[0].T
    forward *= np.copysign(1, rays.mean(axis=0) @ forward)
    across, above = (
        np.arctan2(rays @ right, rays @ forward),
        np.arcsin((rays @ up / distances).clip(-1, 1)),
    )
    step = max(
        _PIXEL / np.median(distances), np.ptp(across) / _MOST_PIXELS, np.ptp(above) / _MOST_PIXELS
    )
    columns, rows = (((angles - angles.min()) / step).astype(int) for angles in (across, above))
    pixels = rows * (columns.max() + 1) + columns
    nearest = np.full(pixels.max() + 1, np.inf)
    np.minimum.at(nearest, pixels, distances)
    facing = -np.einsum("ij,ij->i", rays, normals) / distances
    slack = step * distances / facing.clip(min=_GRAZING)
    seen: Array = (facing > _GRAZING) & (distances < nearest[pixels] + slack)
    return seen
