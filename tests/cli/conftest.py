"""One small data set of each kind that the commands take."""

import h5py
import numpy as np
import pytest
from PIL import Image

from benchmarks.datasets import photo_like, write_cifar, write_hdf5

RED = (200, 0, 0)


@pytest.fixture(scope="session")
def data_sets(tmp_path_factory):
    """A folder that holds hdf5, cifar, images and volumes."""
    root = tmp_path_factory.mktemp("data_sets")
    write_hdf5(root / "hdf5", photo_like(100), chunks=(8, 3, 32, 32), compression="gzip")
    write_cifar(root / "cifar", 100)
    for number in range(6):
        folder = root / "images" / ("cat", "dog")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40 + number, 50 - number), RED).save(folder / f"{number}.png")
    (root / "volumes").mkdir()
    for number in range(3):
        volume = np.random.default_rng(number).random((10 + number, 90 - number, 12), np.float32)
        with h5py.File(root / "volumes" / f"{number}.h5", "w") as file:
            file["scan"], file["mask"] = volume, (volume > 0.5).astype(np.uint8)
    return root
