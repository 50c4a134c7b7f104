"""Generated data for the loader's workloads."""

from pathlib import Path

import h5py
import numpy as np
from PIL import Image

CLASSES = 10


def photo_like(count: int, seed: int = 0) -> np.ndarray:
    """uint8 (count, 3, 32, 32): smooth shading with grain, which gzip packs as it does photos."""
    random = np.random.default_rng(seed)
    grey = random.normal(120, 32, (count * 8, 8, 1))
    coarse = (grey + random.normal(0, 12, (count * 8, 8, 3))).clip(0, 255).astype(np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((32, count * 32), Image.Resampling.BICUBIC))
    grainy = smooth + random.integers(-3, 4, (count * 32, 32, 1), np.int16)
    images = grainy.clip(0, 255).astype(np.uint8).reshape(count, 32, 32, 3)
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def write_cifar(folder: Path, count: int = 50_000) -> Path:
    folder.mkdir()
    for number in range(1, 6):
        images = photo_like(count // 5, number).reshape(count // 5, -1)
        labels = np.random.default_rng(number).integers(CLASSES, size=(count // 5, 1), dtype="u1")
        np.hstack([labels, images]).tofile(folder / f"data_batch_{number}.bin")
    return folder


def write_hdf5(folder: Path, data: np.ndarray, files: int = 4, **storage: object) -> list[Path]:
    """Datasets `data`, stored as `storage` says, and `label`."""
    folder.mkdir(exist_ok=True)
    labels = np.random.default_rng(0).integers(CLASSES, size=len(data))
    paths = [folder / f"part_{number}.h5" for number in range(files)]
    for path, rows in zip(paths, np.array_split(np.arange(len(data)), files), strict=True):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=data[rows], **storage)
            file["label"] = labels[rows]
    return paths
