"""Patches of 96^3 from volumes in memory, each with an affine and an elastic warp.

The float32 image is blended, and its uint8 mask is not. `make peers ONLY=monai` installs MONAI.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import stoker
from benchmarks import measure
from benchmarks.peers import harness
from benchmarks.peers import workloads as w
from benchmarks.threads import epochs, on_all_cores
from stoker import transforms as T

VOLUMES, SIDE = 8, 160
SCIPY = "SciPy, on threads"


def run(folder: Path) -> None:
    write_volumes(folder)
    images, masks = volumes = w.read_volumes(folder)
    source = stoker.Arrays({"image": images, "mask": masks})
    warps = [
        T.RandomAffine3D(w.DEGREES, scale=w.ZOOM),
        T.RandomElastic3D(w.CONTROL_POINTS, w.DISPLACEMENT),
    ]
    loader = stoker.Loader(
        source.patches((w.PATCH_SIDE,) * 3, per_sample=w.PATCHES_EACH),
        w.PATCH_BATCH,
        shuffle=True,
        transform={("image", T.Mask("mask")): warps},
    )
    with (
        harness.contenders("warps", folder, harness.VOLUME_PEERS) as splines,
        harness.contenders("own_warps", folder, harness.VOLUME_PEERS) as own,
    ):
        peers = {f"{name}, the same spline": x for name, x in splines.items()}
        peers |= {f"{name}, Rand3DElasticd": x for name, x in own.items()}
        contenders = {"Stoker": epochs(loader, "mask"), SCIPY: with_scipy(volumes), **peers}
        rates = measure.race("Warped patches", contenders, rounds=3)
    measure.verdict("times SciPy", rates["Stoker"] / rates[SCIPY], at_least=5)
    if peers:
        measure.verdict("times MONAI", rates["Stoker"] / max(map(rates.get, peers)), at_least=1)


def with_scipy(volumes: Sequence[np.ndarray]) -> measure.Contender:
    """As nnU-Net did it: one array of coordinates for both warps, and for both fields."""
    middle = (w.PATCH_SIDE - 1) / 2
    places = np.indices((w.PATCH_SIDE,) * 3, np.float32) - np.float32(middle)

    def work(indices: Sequence[int]) -> int:
        random = np.random.default_rng()
        for index in indices:
            turn = Rotation.from_euler("xyz", random.uniform(-w.DEGREES, w.DEGREES, 3), True)
            matrix = (turn.as_matrix() / random.uniform(*w.ZOOM)).astype(np.float32)
            bent = places + w.random_displacements(random)
            coordinates = np.einsum("ij,j...->i...", matrix, bent) + np.float32(middle)
            for patch, order in zip(w.random_patches(volumes, index, random), (1, 0), strict=True):
                ndimage.map_coordinates(patch[0], coordinates, order=order)
        return len(indices)

    return on_all_cores(work, lambda: range(VOLUMES * w.PATCHES_EACH))


def write_volumes(folder: Path) -> None:
    images = np.random.default_rng(0).random((VOLUMES, 1, SIDE, SIDE, SIDE), np.float32)
    np.save(folder / "images.npy", images)
    np.save(folder / "masks.npy", (images * 3).astype(np.uint8))
