"""A scene's solid leaves as a point cloud."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.fields import Array
from stoker.volume.arguments import parse_probability
from stoker.volume.scene import Scene, opacities_of

# Doubles, since a georeferenced scene lies far from the origin.
_PROPERTIES = {
    **dict.fromkeys(("x", "y", "z"), "double"),
    **dict.fromkeys(("red", "green", "blue"), "uchar"),
    **dict.fromkeys(("opacity", "side"), "float"),
}
_DTYPES = {"double": "<f8", "uchar": "u1", "float": "<f4"}
_VERTEX = np.dtype([(name, _DTYPES[kind]) for name, kind in _PROPERTIES.items()])


def write_ply(scene: Scene, path: Path, threshold: float) -> int:
    """Write a point for each leaf more opaque than `threshold`, and say how many there are."""
    threshold = parse_probability(threshold, "threshold")
    # The header needs the count, and the points of a large scene do not fit in memory.
    count = sum(map(len, _vertices(scene, threshold)))
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {count}",
        *(f"property {kind} {name}" for name, kind in _PROPERTIES.items()),
        "end_header\n",
    ]
    try:
        with path.open("wb") as file:
            file.write("\n".join(header).encode())
            file.writelines(vertices.tobytes() for vertices in _vertices(scene, threshold))
    except OSError as cause:
        raise DataError(f"cannot write {path}: {cause}") from cause
    return count


def _vertices(scene: Scene, threshold: float) -> Iterator[Array]:
    for block in scene.blocks:
        leaves = scene.leaves(block)
        opacity = opacities_of(leaves)
        columns = *leaves.centre.T, *np.rint(255 * leaves.colour).T, opacity, leaves.side
        yield np.rec.fromarrays([column[opacity > threshold] for column in columns], dtype=_VERTEX)
