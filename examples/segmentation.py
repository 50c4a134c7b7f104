"""Learn from random 3D patches and predict a whole volume, on generated subjects."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import stoker
from stoker import transforms as T

SIDE = 96


def write_subjects(folder: Path) -> None:
    """Volumes of different shapes, each with a bright ball in noise."""
    random = np.random.default_rng(0)
    for number in range(4):
        shape = random.integers(SIDE, 128, 3)
        z, y, x = (axis - random.integers(40, 60) for axis in np.indices(shape, sparse=True))
        mask = (z**2 + y**2 + x**2 < 30**2).astype(np.uint8)
        image = random.integers(0, 100, (1, *shape), np.int16) + 98 * mask
        with h5py.File(folder / f"subject_{number}.h5", "w") as file:
            file.create_dataset("image", data=image, chunks=(1, 32, 32, 32), compression="lzf")
            file.create_dataset("mask", data=mask, chunks=(32, 32, 32), compression="lzf")


def learn_threshold(subjects: stoker.Source, normalise: list) -> float:
    """Halfway between the mean brightness outside and inside the masks."""
    flips = [T.RandomFlip(axis) for axis in (-3, -2, -1)]
    transform = {("image", "mask"): flips, "image": normalise}
    patches = subjects.patches(SIDE, per_sample=4)
    sums, counts = np.zeros((2, 2))
    for batch in stoker.Loader(patches, 2, shuffle=True, transform=transform):
        sums += np.bincount(batch["mask"].ravel(), batch["image"].ravel(), 2)
        counts += np.bincount(batch["mask"].ravel(), minlength=2)
    return (sums / counts).mean()


def predict(subject: stoker.Source, normalise: list, threshold: float) -> np.ndarray:
    """Stitch the predictions for a grid of patches that covers one subject."""
    grid = subject.select("image").patches((SIDE, SIDE, SIDE), stride=64)
    found = np.zeros(grid.column("_origin").max(axis=0) + SIDE, bool)
    for batch in stoker.Loader(grid, 2, transform={"image": normalise}):
        for image, (z, y, x) in zip(batch["image"], batch["_origin"], strict=True):
            found[z : z + SIDE, y : y + SIDE, x : x + SIDE] = image[0] > threshold
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_subjects(Path(folder))
        subjects = stoker.HDF5(folder, ["image", "mask"], sample_axis=None)
        train, test = subjects.split([0.75, 0.25], by="file")
        normalise = [T.ToFloat(), T.Normalize(*train.moments("image"))]
        found = predict(test, normalise, learn_threshold(train, normalise))
        mask = test[0]["mask"] > 0
    wrong, blank = np.mean(found != mask), mask.mean()
    print(f"wrong voxels in a held-out subject: {wrong:.3f}; marking none gives {blank:.3f}")


if __name__ == "__main__":
    main()
