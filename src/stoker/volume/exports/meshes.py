"""A scene's surfaces as triangles, with colours and normals."""

from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, import_extra, warn
from stoker.fields import Array
from stoker.volume import viewpoints
from stoker.volume.arguments import parse_probability
from stoker.volume.exports.sightings import in_sight
from stoker.volume.exports.surfaces import surface
from stoker.volume.model.blocks import Block, optical_depth
from stoker.volume.scene import Leaves, Scene, opacities_of

SUFFIXES = (".ply", ".obj", ".glb")

_FAINT = 0.2  # Leaves under this share of the threshold are left out.
# As shares of the threshold: the most that a leaf counts, and where the surface lies. Smoothing
# halves a wall that is one leaf thick, and that must stay above the level.
_FULLEST, _LEVEL = 1.04, 0.51
_SMOOTHING = 4  # Rounds in which each vertex moves to the middle of its triangles.
_MOST_VIEWPOINTS = 48
_WITNESSES = 2
_DEPTHS = np.array([0.25, 0.75, 1.25, 2])  # In leaves under a vertex, where its colour comes from.


def mesh(scene: Scene, *, threshold: float = 0.3) -> Any:
    """The surfaces of a scene, with a colour and a normal at each vertex.

    It needs the extra `meshes`. The mesh is open where fewer than two photographs have seen the
    surface, or only edge-on. It must fit in memory, but the scene need not.

    Args:
        scene: The scene.
        threshold: The surface lies around the leaves that are more opaque than this.

    Returns:
        A `trimesh.Trimesh`, which is empty if the scene has no such surface.
    """
    if not isinstance(scene, Scene):
        raise ConfigError(f"a Scene is needed here, not a {type(scene).__name__}")
    threshold = parse_probability(threshold, "threshold")
    trimesh = import_extra("trimesh", "meshes")
    centres, sides, densities = _dense_leaves(scene, _FAINT * threshold)
    solid = densities * sides > optical_depth(threshold)
    if not solid.any():
        return trimesh.Trimesh()
    voxel = sides[solid].min()
    corners = np.rint((centres - sides[:, None] / 2 - scene.lower) / voxel).astype(int)
    # A coarse leaf is a thinner fog than a fine one of the same opacity, so it counts for less.
    shares = (densities * np.sqrt(sides * voxel) / optical_depth(threshold)).clip(max=_FULLEST)
    vertices, faces = surface(corners, np.rint(sides / voxel).astype(int), shares, _LEVEL)
    if not len(faces):
        return trimesh.Trimesh()
    vertices = _smoothed(vertices, faces)
    normals = trimesh.Trimesh(vertices, faces, process=False).vertex_normals

    eyes = (viewpoints.of(scene) - scene.lower) / voxel
    eyes = eyes[:: -(-len(eyes) // _MOST_VIEWPOINTS)]
    sightings = sum(in_sight(vertices, normals, eye).astype(int) for eye in eyes)
    is_seen = np.asarray(sightings >= min(_WITNESSES, len(eyes)))
    used, places = np.unique(faces[is_seen[faces].any(axis=1)], return_inverse=True)
    vertices, normals = scene.lower + voxel * vertices[used], normals[used]
    colours = _colours(scene, vertices - voxel * _DEPTHS[:, None, None] * normals)
    return trimesh.Trimesh(
        vertices,
        places.reshape(-1, 3),
        vertex_normals=normals,
        vertex_colors=np.rint(255 * colours).astype(np.uint8),
        process=False,
    )


def write_mesh(scene: Scene, path: Path, threshold: float) -> int:
    """Write the mesh in the format of the path's extension, and say how many triangles it has."""
    found, suffix = mesh(scene, threshold=threshold), path.suffix.lower()
    if not len(found.faces):
        raise DataError(f"the scene has no surface that is more opaque than {threshold}")
    rounding = np.spacing(np.float32(abs(found.bounds).max()))
    if suffix != ".obj" and rounding > np.median(found.edges_unique_length) / 10:
        warn(f"so far from zero, a {suffix} file rounds positions to {rounding:.2g}; use .obj")
    options = {"vertex_normal": True} if suffix == ".ply" else {"include_normals": True}
    data = found.export(file_type=suffix[1:], **options)
    try:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    except OSError as cause:
        raise DataError(f"cannot write {path}: {cause}") from cause
    return len(found.faces)


def _dense_leaves(scene: Scene, opacity: float) -> tuple[Array, Array, Array]:
    found = []
    for leaves in map(scene.leaves, scene.blocks):
        dense = opacities_of(leaves) > opacity
        found.append((leaves.centre[dense], leaves.side[dense], leaves.density[dense]))
    centres, sides, densities = map(np.concatenate, zip(*found, strict=True))
    return centres, sides, densities


def _smoothed(vertices: Array, faces: Array) -> Array:
    corners = faces.ravel()
    counts = np.bincount(corners, minlength=len(vertices)).clip(min=1)
    for _ in range(_SMOOTHING):
        moves = (vertices[faces].mean(axis=1, keepdims=True) - vertices[faces]).reshape(-1, 3)
        sums = [np.bincount(corners, along, len(vertices)) for along in moves.T]
        vertices = vertices + np.transpose(sums / counts)
    return vertices


def _colours(scene: Scene, points: Array) -> Array:
    """What shows of each column of points, of which the first row is in front."""
    opacity, colour = np.zeros(points.shape[:2]), np.zeros(points.shape)
    for block in scene.blocks:
        inside = ((points >= block.lower) & (points < block.upper)).all(axis=-1)
        if inside.any():
            leaves = scene.leaves(block)
            rows = _rows(block, leaves, points[inside])
            opacity[inside], colour[inside] = opacities_of(leaves)[rows], leaves.colour[rows]
    shares = opacity * np.cumprod([np.ones(points.shape[1]), *(1 - opacity[:-1])], axis=0) + 1e-9
    return np.asarray((shares[..., None] * colour).sum(axis=0) / shares.sum(axis=0)[:, None])


def _rows(block: Block, leaves: Leaves, points: Array) -> Array:
    """The leaf that holds each point."""

    def keys(places: Array, side: float) -> Array:
        shape = np.multiply(block.shape, round(block.side / side))
        cells = ((places - block.lower) / side).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(cells.T), tuple(shape), mode="clip"))

    rows = np.zeros(len(points), int)
    for side in np.unique(leaves.side):
        members = np.flatnonzero(leaves.side == side)
        known, wanted = keys(leaves.centre[members], side), keys(points, side)
        order = known.argsort()
        nearest = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(order) - 1)]
        rows = np.where(known[nearest] == wanted, members[nearest], rows)
    return rows
