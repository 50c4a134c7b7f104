"""What every contender is asked to do. This file needs NumPy alone.

cifar: shuffle, pad 4 and crop 32, flip, normalise to float32 NCHW.
jpeg: shuffle, RandomResizedCrop 224, flip, normalise to float32.
png: as jpeg. segmentation: as jpeg, with a mask that follows its photo.
scale_jitter: shuffle, scale jitter, crop 512, flip, normalise to float32, with a mask.
rand_augment, trivial_augment: as jpeg, but bicubic, with that policy, erasing and MixUp.
shards: as jpeg, from tar files.
panel: random windows of many series, z-scored, with their futures.
cells: shuffle, dense float32 rows and their labels.
warps: a random patch of an image and its mask, rotated, scaled and bent in one resampling.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

CIFAR_BATCH, CIFAR_SIDE, CIFAR_PADDING = 512, 32, 4
JPEG_BATCH, JPEG_SIDE = 64, 224
JITTER_BATCH, JITTER_SIDE, JITTER_SCALES, IGNORED = 16, 512, (0.5, 2.0), 255
ERASED, MIXUP_ALPHA, IMAGENET_CLASSES = 0.25, 0.2, 1000
SHUFFLE_BUFFER = 1000
PANEL_BATCH, PANEL_BATCHES, WINDOWS_EACH, DEPTH, HORIZON = 1024, 20, 32, 96, 24
CELLS_BATCH, GENES = 512, 20_000
PATCH_BATCH, PATCH_SIDE, PATCHES_EACH = 2, 96, 4
DEGREES, ZOOM, CONTROL_POINTS, DISPLACEMENT = 30, (0.7, 1.4), 7, 7.5
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BYTE_MEAN, BYTE_STD = [255 * value for value in MEAN], [255 * value for value in STD]

# Runs one epoch, and returns how many samples it delivered.
Epoch = Callable[[], int]


class Setting(NamedTuple):
    data: Path
    scratch: Path
    cores: int


def read_cifar(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """uint8 (N, 32, 32, 3) images and their labels."""
    files = sorted(folder.glob("data_batch_*.bin"))
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    images = records[:, 1:].reshape(-1, 3, CIFAR_SIDE, CIFAR_SIDE).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(images), records[:, 0].astype(np.int64)


def list_shards(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.tar")))


def list_pairs(folder: Path) -> list[list[str]]:
    """The images, and their masks."""
    return [sorted(map(str, (folder / name).iterdir())) for name in ("images", "masks")]


def list_photos(folder: Path) -> tuple[list[str], list[int]]:
    classes = sorted(folder.iterdir())
    pairs = [(str(file), n) for n, name in enumerate(classes) for file in sorted(name.iterdir())]
    return [file for file, _ in pairs], [label for _, label in pairs]


def read_volumes(folder: Path) -> list[np.ndarray]:
    return [np.load(folder / f"{name}.npy") for name in ("images", "masks")]


def random_patches(
    volumes: Sequence[np.ndarray], index: int, random: np.random.Generator
) -> list[np.ndarray]:
    origin = random.integers(np.subtract(volumes[0].shape[-3:], PATCH_SIDE - 1))
    box = index % len(volumes[0]), slice(None), *map(slice, origin, origin + PATCH_SIDE)
    return [np.ascontiguousarray(x[box]) for x in volumes]


def random_displacements(random: np.random.Generator) -> np.ndarray:
    """A cubic B-spline over a patch, as three small products of matrices."""
    places = (np.arange(PATCH_SIDE) + 0.5) * (CONTROL_POINTS - 3) / PATCH_SIDE + 1
    distances = abs(places[:, None] - np.arange(CONTROL_POINTS))
    outer, inner = (np.maximum(reach - distances, 0) ** 3 for reach in (2, 1))
    basis = ((outer - 4 * inner) / 6).astype(np.float32)
    field = random.uniform(-DISPLACEMENT, DISPLACEMENT, (3, *[CONTROL_POINTS] * 3)).astype("f4")
    field = basis @ (basis @ field @ basis.T).transpose(0, 2, 1, 3)
    return field.transpose(0, 2, 1, 3)
